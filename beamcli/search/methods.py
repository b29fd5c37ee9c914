"""How finished hypotheses rank (Yang, Huang and Ma, 2018).

A method's dataclass fields are filled from the options of the same names. This module uses tensors
only through their operators, so the command line can list the methods without importing torch.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from beamcli.errors import UsageError
from beamcli.options import StopRule, check_choice

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Method(ABC):
    default_stop: ClassVar[StopRule]
    uses_expected_length: ClassVar[bool] = False

    @abstractmethod
    def score(self, logprob: Tensor, length: Tensor, expected: Tensor) -> Tensor:
        """The score of hypotheses with these summed log-probabilities and lengths."""

    def bound(self, logprob: Tensor, horizon: Tensor, expected: Tensor) -> Tensor:
        """The best score that a live hypothesis can reach within `horizon` tokens.

        This holds for any score that never falls with length: the remaining tokens cost nothing.
        """
        return self.score(logprob, horizon, expected)


@dataclass(frozen=True)
class Raw(Method):
    default_stop = "exact"

    def score(self, logprob: Tensor, length: Tensor, expected: Tensor) -> Tensor:
        return logprob


@dataclass(frozen=True)
class LengthNorm(Method):
    default_stop = "beam"
    alpha: float = 1.0

    def score(self, logprob: Tensor, length: Tensor, expected: Tensor) -> Tensor:
        return logprob / length**self.alpha


@dataclass(frozen=True)
class BrevityPenaltyNorm(Method):
    """The mean log-probability plus the logarithm of BLEU's brevity penalty."""

    default_stop = "predicted"
    uses_expected_length = True

    def score(self, logprob: Tensor, length: Tensor, expected: Tensor) -> Tensor:
        return logprob / length + (1 - expected / length).clamp(max=0)


METHODS: dict[str, type[Method]] = {
    "raw": Raw,
    "length-norm": LengthNorm,
    "bp-norm": BrevityPenaltyNorm,
}


def find_method(name: str) -> type[Method]:
    if name == "dbs":
        raise UsageError(
            "diverse beam search is not a --method but a strategy, --strategy diverse, "
            "which this version does not have"
        )
    check_choice("--method", name, tuple(METHODS))
    return METHODS[name]
