"""Beam search for sequence-to-sequence models. Importing this package does not import torch."""

from beamcli.decoder import Decoder, export, load
from beamcli.errors import BeamcliError, InputError, ModelError, RunError, UsageError
from beamcli.options import DecodeOptions
from beamcli.results import Hypothesis, Result

__version__ = "0.1.0"
__all__ = [
    "BeamcliError",
    "DecodeOptions",
    "Decoder",
    "Hypothesis",
    "InputError",
    "ModelError",
    "Result",
    "RunError",
    "UsageError",
    "export",
    "load",
]
