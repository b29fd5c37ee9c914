"""Holding figures to their gates. Each command says what its figures are."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from beamcli.errors import UsageError
from beamcli.options import flag_name


@dataclass(frozen=True, kw_only=True)
class Figure:
    """Its values are rounded as in the report, so a gate judges what a reader sees."""

    label: str
    value: float | None
    before: float | None = None  # the baseline's, if it is to be compared
    lower_is_better: bool = False
    is_share: bool = False  # from 0 to 1, so --max-drop counts its percentage points
    evidence: Callable[[bool], list[str]]  # given whether it is too low, for a person


@dataclass(frozen=True)
class Check:
    subject: str  # a cell or a file
    name: str
    failure: str | None = None
    details: tuple[str, ...] = ()


@dataclass(frozen=True)
class Gates:
    limits: Mapping[str, float]  # by option: "min_bleu" is the least of the figure "bleu"
    max_drop: float | None  # None without a baseline

    def __post_init__(self) -> None:
        for option, bound in {**self.limits, "max_drop": self.max_drop or 0}.items():
            if not 0 <= bound < math.inf:
                raise UsageError(f"{flag_name(option)} must be a number from 0 up, not {bound}")
            if option.startswith("min_") and bound > self.limits.get(f"max{option[3:]}", bound):
                raise UsageError(f"{flag_name(option)} is above its maximum")

    def __bool__(self) -> bool:
        return bool(self.limits) or self.max_drop is not None

    def judge(self, subject: str, figures: Mapping[str, Figure]) -> Iterator[Check]:
        for option, bound in self.limits.items():
            yield _against_limit(subject, option, bound, figures[option[4:]])
        if self.max_drop is not None:
            for figure in figures.values():
                if figure.before is not None:
                    yield _against_baseline(subject, self.max_drop, figure)


def _against_limit(subject: str, option: str, bound: float, figure: Figure) -> Check:
    name, is_minimum = flag_name(option), option.startswith("min_")
    if figure.value is None:
        return Check(subject, name, f"there is no {figure.label} to hold to {name}")
    miss = round(bound - figure.value if is_minimum else figure.value - bound, 9)
    if miss <= 0:
        return Check(subject, name)
    side = "below" if is_minimum else "above"
    failure = f"{figure.label} is {figure.value:g}, {miss:g} {side} {name} {bound:g}"
    return Check(subject, name, failure, tuple(figure.evidence(is_minimum)))


def _against_baseline(subject: str, max_drop: float, figure: Figure) -> Check:
    assert figure.before is not None
    name = f"{figure.label} against the baseline"
    if figure.value is None:
        return Check(subject, name, f"there is no {figure.label}, but the baseline has one")
    change = round((figure.value - figure.before) * (100 if figure.is_share else 1), 9)
    if (change if figure.lower_is_better else -change) <= max_drop:
        return Check(subject, name)
    failure = (
        f"{figure.label} {'fell' if change < 0 else 'rose'} by {abs(change):g}"
        f"{' points' if figure.is_share else ''}, from {figure.before:g} to {figure.value:g}; "
        f"--max-drop is {max_drop:g}"
    )
    return Check(subject, name, failure, tuple(figure.evidence(change < 0)))
