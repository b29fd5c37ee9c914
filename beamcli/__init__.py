"""Beam search for sequence-to-sequence models. Importing this package does not import torch."""

from beamcli._version import __version__
from beamcli.calibration.run import Calibration, calibrate
from beamcli.decoder import Decoder, export, load
from beamcli.errors import BeamcliError, InputError, ModelError, RunError, UsageError
from beamcli.lists.report import DiversityReport
from beamcli.lists.stats import diversity_stats
from beamcli.options import DecodeInput, DecodeOptions, ScoreOptions
from beamcli.results import Hypothesis, Result
from beamcli.scoring.summary import ScoreSummary
from beamcli.sweep.grid import Grid
from beamcli.sweep.run import SweepReport, sweep_beam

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
