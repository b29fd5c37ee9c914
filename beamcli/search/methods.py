"""How finished hypotheses rank (Yang, Huang and Ma, 2018).

A method's dataclass fields are filled from the options of the same names. This module uses tensors
only through their operators, so the command line can list the methods without importing torch.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, is_dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from beamcli.declaration import check_choice
from beamcli.errors import UsageError
from beamcli.options import StopRule
from beamcli.plugins import is_plugin, resolve
from beamcli.search.bonuses import Bonus, Coverage, StepRewards

if TYPE_CHECKING:
    from torch import Tensor

    from beamcli.search.state import Beams, Sentences


class Formula(NamedTuple):
    """A built-in method's score as numbers, for C and for code that has no tensors."""

    is_bounded: bool = False  # the reward stops at the expected length
    has_brevity: bool = False
    base: float = 0.0
    alpha: float = 0.0
    reward: float = 0.0

    def score(self, logprob: float, length: float, expected: float) -> float:
        divisor = ((self.base + length) / (self.base + 1)) ** self.alpha
        reward = self.reward * (min(length, expected) if self.is_bounded else length)
        return logprob / divisor + reward + self.has_brevity * min(1 - expected / length, 0)


class Method(ABC):
    default_stop: ClassVar[StopRule] = "beam"
    uses_expected_length: ClassVar[bool] = False
    needs_a_beam: ClassVar[bool] = False  # its score depends on the other hypotheses

    @classmethod
    def parameters(cls) -> list[str]:
        return [parameter.name for parameter in fields(cls)] if is_dataclass(cls) else []

    @abstractmethod
    def score(self, logprob: Tensor, length: Tensor, expected: Tensor) -> Tensor:
        """The score of hypotheses with these summed log-probabilities and lengths."""

    def _formula(self) -> Formula:
        """Of a built-in method. A user's own runs on tensors, whatever it inherits."""
        return Formula()

    def bound(self, logprob: Tensor, shortest: Tensor, longest: Tensor, expected: Tensor) -> Tensor:
        """The best score that a live hypothesis can reach by ending between these lengths.

        This holds for any score that only rises or only falls with length: at best the remaining
        tokens cost nothing.
        """
        ending_soon = self.score(logprob, shortest, expected)
        return ending_soon.maximum(self.score(logprob, longest, expected))

    @property
    def coverage_weight(self) -> float:
        return 0.0

    def start_bonus(self, sentences: Sentences, live: Beams) -> Bonus:
        """The part of the score that depends on the course of one search."""
        return Coverage(self.coverage_weight, sentences, live) if self.coverage_weight else Bonus()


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

    def _formula(self) -> Formula:
        return Formula(alpha=self.alpha)


@dataclass(frozen=True)
class Gnmt(Method):
    """A softer length normalisation, and a penalty for source tokens that got no attention."""

    default_stop = "beam"
    alpha: float = 0.3
    beta: float = 0.3

    def score(self, logprob: Tensor, length: Tensor, expected: Tensor) -> Tensor:
        return logprob / ((5 + length) / 6) ** self.alpha

    def _formula(self) -> Formula:
        return Formula(base=5, alpha=self.alpha)

    @property
    def coverage_weight(self) -> float:
        return self.beta


@dataclass(frozen=True)
class WordReward(Method):
    default_stop = "beam"
    reward: float = 1.0

    def score(self, logprob: Tensor, length: Tensor, expected: Tensor) -> Tensor:
        return logprob + self.reward * length

    def _formula(self) -> Formula:
        return Formula(reward=self.reward)


@dataclass(frozen=True)
class BoundedReward(Method):
    default_stop = "exact"
    uses_expected_length = True
    reward: float = 1.0

    def score(self, logprob: Tensor, length: Tensor, expected: Tensor) -> Tensor:
        return logprob + self.reward * length.minimum(expected)

    def _formula(self) -> Formula:
        return Formula(is_bounded=True, reward=self.reward)


@dataclass(frozen=True)
class AdaptiveReward(Raw):
    """A bounded reward that needs no tuning: each step gives back what it cost on average."""

    uses_expected_length = True
    needs_a_beam = True

    def start_bonus(self, sentences: Sentences, live: Beams) -> Bonus:
        return StepRewards(sentences)


@dataclass(frozen=True)
class BrevityPenaltyNorm(Method):
    """The mean log-probability plus the logarithm of BLEU's brevity penalty."""

    default_stop = "predicted"
    uses_expected_length = True

    def score(self, logprob: Tensor, length: Tensor, expected: Tensor) -> Tensor:
        return logprob / length + (1 - expected / length).clamp(max=0)

    def _formula(self) -> Formula:
        return Formula(has_brevity=True, alpha=1)


METHODS: dict[str, type[Method]] = {
    "raw": Raw,
    "length-norm": LengthNorm,
    "gnmt": Gnmt,
    "word-reward": WordReward,
    "bounded-reward": BoundedReward,
    "adaptive-reward": AdaptiveReward,
    "bp-norm": BrevityPenaltyNorm,
}


def formula_of(method: Method) -> Formula | None:
    """None if the score needs more than a hypothesis's total and length, or is a user's own."""
    is_simple = not (method.needs_a_beam or method.coverage_weight)
    return method._formula() if is_simple and type(method) in METHODS.values() else None


def find_method(name: Any, flag: str = "--method") -> type[Method]:
    if is_plugin(name):
        found = resolve(name, flag, Method)
        return found if isinstance(found, type) else type(found)
    if name == "dbs":
        raise UsageError("diverse beam search is not a method; use --strategy diverse")
    check_choice(flag, name, tuple(METHODS))
    return METHODS[name]
