"""What a comparison's answers say."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

from beamcli._version import __version__
from beamcli.evaluation.diversity.comparison import Comparison
from beamcli.evaluation.report import FORMAT_VERSION, Report, printable_row
from beamcli.io.tables import Rows
from beamcli.text.tidying import printable

_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Preference(Report):
    command = "diversity-stats --compare"

    comparison: Comparison
    a_preferred: int
    b_preferred: int
    ties: int

    @classmethod
    def of(cls, comparison: Comparison, preferred: Mapping[int, str | None]) -> "Preference":
        votes = Counter(preferred.values())
        a, b = comparison.systems
        return cls(comparison, votes[a.hash], votes[b.hash], votes[None])

    @property
    def decided(self) -> int:
        return self.a_preferred + self.b_preferred

    @property
    def verdict(self) -> str:
        if not self.decided:
            return "No answer prefers either system yet."
        a, b = (system.name for system in self.comparison.systems)
        wins = max(self.a_preferred, self.b_preferred)
        low, high = wilson_interval(wins, self.decided)
        return (
            f"{a if wins == self.a_preferred else b} was preferred in {wins} of {self.decided} "
            f"answers, ties apart: {wins / self.decided:.0%} "
            f"(95% interval {low:.0%} to {high:.0%})."
            + (" The interval includes 50%, so that could be chance." if low <= 0.5 else "")
        )

    def row(self) -> dict[str, Any]:
        a, b = self.comparison.systems
        share = low = high = None
        if self.decided:
            share = round(self.a_preferred / self.decided, 4)
            low, high = (round(end, 4) for end in wilson_interval(self.a_preferred, self.decided))
        return {
            "a": a.name,
            "b": b.name,
            "a_preferred": self.a_preferred,
            "b_preferred": self.b_preferred,
            "ties": self.ties,
            "unanswered": len(self.comparison.questions) - self.decided - self.ties,
            "identical": self.comparison.identical,
            "a_share": share,
            "a_share_low": low,
            "a_share_high": high,
        }

    def record(self) -> dict[str, Any]:
        a, b = self.comparison.systems
        return {
            "format_version": FORMAT_VERSION,
            "signature": {"beamcli": __version__, "a": a.hash, "b": b.hash},
            **self.row(),
            "verdict": self.verdict,
        }

    def flat_rows(self) -> Rows:
        return [self.row()]

    def table(self, is_terminal: bool) -> str:
        row = printable_row(self.row())
        labels = {"a_preferred": f"for {row['a']}", "b_preferred": f"for {row['b']}"}
        labels |= {
            "ties": "tied",
            "unanswered": "unanswered",
            "identical": "identical, so not shown",
        }
        counts = "".join(f"{row[name]:6} {label}\n" for name, label in labels.items())
        return f"{counts}\n{printable(self.verdict)}\n"


def wilson_interval(wins: int, trials: int) -> tuple[float, float]:
    """At 95%. Unlike the normal approximation, it holds for few or one-sided answers."""
    centre = wins + _Z**2 / 2
    spread = _Z * math.sqrt(wins * (trials - wins) / trials + _Z**2 / 4)
    scale = trials + _Z**2
    return max(0.0, (centre - spread) / scale), min(1.0, (centre + spread) / scale)
