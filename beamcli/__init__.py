"""Beam search for sequence-to-sequence models. Each name is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from beamcli._version import __version__

if TYPE_CHECKING:
    from beamcli.api import Decoder, export, info, load
    from beamcli.errors import BeamcliError, InputError, ModelError, RunError, UsageError
    from beamcli.evaluation.calibration.run import Calibration, calibrate
    from beamcli.evaluation.diversity.report import DiversityReport
    from beamcli.evaluation.diversity.stats import diversity_stats
    from beamcli.evaluation.gate import Check, Gates, judge
    from beamcli.evaluation.perplexity import ScoreSummary
    from beamcli.evaluation.report import Report
    from beamcli.evaluation.sweep.grid import Grid
    from beamcli.evaluation.sweep.report import SweepReport
    from beamcli.evaluation.sweep.run import sweep_beam
    from beamcli.explanation.report import Explanation
    from beamcli.explanation.run import explain
    from beamcli.jobs.decode import decode_file
    from beamcli.jobs.diagnosis import Diagnosis
    from beamcli.jobs.options import DecodeJob, ScoreJob
    from beamcli.jobs.score import score_file, scored_lines
    from beamcli.options import DecodeInput, DecodeOptions, ScoreOptions
    from beamcli.progress import Progress
    from beamcli.results import Hypothesis, Match, Result
    from beamcli.search.methods import Method
    from beamcli.search.rules import NO_TOKEN, HardRule, RuleStep, SoftRule
    from beamcli.server.options import ServerOptions
    from beamcli.server.run import serve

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

__all__ = [
    "NO_TOKEN",
    "BeamcliError",
    "Calibration",
    "Check",
    "DecodeInput",
    "DecodeJob",
    "DecodeOptions",
    "Decoder",
    "Diagnosis",
    "DiversityReport",
    "Explanation",
    "Gates",
    "Grid",
    "HardRule",
    "Hypothesis",
    "InputError",
    "Match",
    "Method",
    "ModelError",
    "Progress",
    "Report",
    "Result",
    "RuleStep",
    "RunError",
    "ScoreJob",
    "ScoreOptions",
    "ScoreSummary",
    "ServerOptions",
    "SoftRule",
    "SweepReport",
    "UsageError",
    "__version__",
    "calibrate",
    "decode_file",
    "diversity_stats",
    "explain",
    "export",
    "info",
    "judge",
    "load",
    "score_file",
    "scored_lines",
    "serve",
    "sweep_beam",
]


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names.split():
            return getattr(import_module(f"beamcli.{module}"), name)
    raise AttributeError(f"module 'beamcli' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
