"""Beam search for sequence-to-sequence models. Importing this package does not import torch."""

from beamcli._version import __version__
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
