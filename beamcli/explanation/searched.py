"""The recorded searches of a line."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from beamcli.engine.interface import Outcome, Plan
from beamcli.options import DecodeOptions
from beamcli.pipeline.front_end import FrontEnd, Line, Ranked
from beamcli.search.trace import Spellings, Trace
from beamcli.text.sources import Source


class Searched(NamedTuple):
    source: Source
    outcome: Outcome

    @property
    def trace(self) -> Trace:
        assert self.outcome.trace is not None
        return self.outcome.trace

    def ranked(self, options: DecodeOptions) -> list[int]:
        """The nodes that ended, in the method's order. A stop rule may have fixed the winner."""
        trace, winner = self.trace, self.outcome.hypotheses[0]

        def place(at: int) -> tuple[bool, float]:
            has_won = options.select == "best" and trace.ids(at)[: winner.length] == winner.ids
            return not has_won, -(trace.nodes[at].score or 0)

        return sorted((at for at, n in enumerate(trace.nodes) if n.fate == "ended"), key=place)

    def best_score(self, options: DecodeOptions) -> float:
        return self.trace.nodes[self.ranked(options)[0]].score or 0


class Traced(FrontEnd):
    """Another front end, whose searches are recorded. Each follows what `wanted` gives for it."""

    def __init__(self, inner: FrontEnd, wanted: Callable[[Source], Spellings | None]) -> None:
        self._inner, self._wanted, self.plan = inner, wanted, _traced(inner.plan, None)
        self.searched: list[Searched] = []

    def plan_of(self, source: Source) -> Plan:
        return self.plan_following(source, self._wanted(source))

    def plan_following(self, source: Source, wanted: Spellings | None) -> Plan:
        return _traced(self._inner.plan_of(source), wanted)

    def read(self, item: Any, line_id: int) -> Line:
        return self._inner.read(item, line_id)

    def rank(self, sources: Sequence[Source], outcomes: Sequence[Outcome]) -> Ranked:
        return self._inner.rank(sources, outcomes)

    def complete(self, line: Line, outcomes: list[Outcome] | None) -> None:
        pairs = zip(line.searched, outcomes or (), strict=True)
        self.searched += (
            Searched(source, found)
            for source, found in pairs
            if found.trace and not source.is_probe
        )
        self._inner.complete(line, outcomes)


def _traced(plan: Plan, wanted: Spellings | None) -> Plan:
    options = replace(plan.options, batch_size=1, on_error="stop")
    return replace(plan, options=options, traced=wanted or Spellings())
