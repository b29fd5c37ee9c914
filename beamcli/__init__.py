"""Beam search for sequence-to-sequence models. Each name is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from beamcli._version import __version__ as __version__

_NAMES_BY_MODULE = {
    "api": "Decoder export info load",
    "errors": "BeamcliError InputError ModelError RunError UsageError",
    "evaluation.calibration.run": "Calibration calibrate",
    "evaluation.diversity.report": "DiversityReport",
    "evaluation.diversity.stats": "diversity_stats",
    "evaluation.gate": "Check Gates judge",
    "evaluation.perplexity": "ScoreSummary",
    "evaluation.report": "Report",
    "evaluation.sweep.grid": "Grid",
    "evaluation.sweep.report": "SweepReport",
    "evaluation.sweep.run": "sweep_beam",
    "explanation.report": "Explanation",
    "explanation.run": "explain",
    "jobs.decode": "decode_file",
    "jobs.diagnosis": "Diagnosis",
    "jobs.options": "DecodeJob ScoreJob",
    "jobs.score": "score_file scored_lines",
    "options": "DecodeInput DecodeOptions ScoreOptions",
    "progress": "Progress",
    "results": "Hypothesis Match Result",
    "search.methods": "Method",
    "search.rules": "NO_TOKEN HardRule RuleStep SoftRule",
    "server.options": "ServerOptions",
    "server.run": "serve",
}

if TYPE_CHECKING:  # `as` tells a type checker that the name is public
    from beamcli.api import Decoder as Decoder
    from beamcli.api import export as export
    from beamcli.api import info as info
    from beamcli.api import load as load
    from beamcli.errors import BeamcliError as BeamcliError
    from beamcli.errors import InputError as InputError
    from beamcli.errors import ModelError as ModelError
    from beamcli.errors import RunError as RunError
    from beamcli.errors import UsageError as UsageError
    from beamcli.evaluation.calibration.run import Calibration as Calibration
    from beamcli.evaluation.calibration.run import calibrate as calibrate
    from beamcli.evaluation.diversity.report import DiversityReport as DiversityReport
    from beamcli.evaluation.diversity.stats import diversity_stats as diversity_stats
    from beamcli.evaluation.gate import Check as Check
    from beamcli.evaluation.gate import Gates as Gates
    from beamcli.evaluation.gate import judge as judge
    from beamcli.evaluation.perplexity import ScoreSummary as ScoreSummary
    from beamcli.evaluation.report import Report as Report
    from beamcli.evaluation.sweep.grid import Grid as Grid
    from beamcli.evaluation.sweep.report import SweepReport as SweepReport
    from beamcli.evaluation.sweep.run import sweep_beam as sweep_beam
    from beamcli.explanation.report import Explanation as Explanation
    from beamcli.explanation.run import explain as explain
    from beamcli.jobs.decode import decode_file as decode_file
    from beamcli.jobs.diagnosis import Diagnosis as Diagnosis
    from beamcli.jobs.options import DecodeJob as DecodeJob
    from beamcli.jobs.options import ScoreJob as ScoreJob
    from beamcli.jobs.score import score_file as score_file
    from beamcli.jobs.score import scored_lines as scored_lines
    from beamcli.options import DecodeInput as DecodeInput
    from beamcli.options import DecodeOptions as DecodeOptions
    from beamcli.options import ScoreOptions as ScoreOptions
    from beamcli.progress import Progress as Progress
    from beamcli.results import Hypothesis as Hypothesis
    from beamcli.results import Match as Match
    from beamcli.results import Result as Result
    from beamcli.search.methods import Method as Method
    from beamcli.search.rules import NO_TOKEN as NO_TOKEN
    from beamcli.search.rules import HardRule as HardRule
    from beamcli.search.rules import RuleStep as RuleStep
    from beamcli.search.rules import SoftRule as SoftRule
    from beamcli.server.options import ServerOptions as ServerOptions
    from beamcli.server.run import serve as serve
else:
    __all__ = ["__version__", *" ".join(_NAMES_BY_MODULE.values()).split()]


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names.split():
            return getattr(import_module(f"beamcli.{module}"), name)
    raise AttributeError(f"module 'beamcli' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *globals()["__all__"]})
