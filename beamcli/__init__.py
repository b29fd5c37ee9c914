"""Beam search for sequence-to-sequence models. Importing this package does not import torch."""

from beamcli._version import __version__
from beamcli.api import Decoder, export, load
from beamcli.errors import BeamcliError, InputError, ModelError, RunError, UsageError
from beamcli.evaluation.calibration.run import Calibration, calibrate
from beamcli.evaluation.diversity.report import DiversityReport
from beamcli.evaluation.diversity.stats import diversity_stats
from beamcli.evaluation.perplexity import ScoreSummary
from beamcli.evaluation.sweep.grid import Grid
from beamcli.evaluation.sweep.run import SweepReport, sweep_beam
from beamcli.options import DecodeInput, DecodeOptions, ScoreOptions
from beamcli.results import Hypothesis, Result

__all__ = [
    "BeamcliError",
    "Calibration",
    "DecodeInput",
    "DecodeOptions",
    "Decoder",
    "DiversityReport",
    "Grid",
    "Hypothesis",
    "InputError",
    "ModelError",
    "Result",
    "RunError",
    "ScoreOptions",
    "ScoreSummary",
    "SweepReport",
    "UsageError",
    "__version__",
    "calibrate",
    "diversity_stats",
    "export",
    "load",
    "sweep_beam",
]
