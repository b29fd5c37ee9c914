"""The seam between a kind of input and the engine, which knows only token ids."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from beamcli.declaration import flag_name
from beamcli.engine.interface import Outcome, Plan
from beamcli.errors import BeamcliError, InputError, RunError, UsageError
from beamcli.messages import read_messages
from beamcli.options import DecodeInput, DecodeOptions, ScoreOptions
from beamcli.pipeline.variants import SCORING_ROWS
from beamcli.results import Result
from beamcli.search.settings import RAW
from beamcli.text.sources import Source
from beamcli.text.tidying import NOT_TEXT

Ranked = Sequence[Outcome | RunError]
_TOKENISED = ("prompt", "template", "system", "prefix", "term", "terms", "ban", "boost", "messages")


def check_texts(given: DecodeOptions | ScoreOptions | DecodeInput) -> None:
    """Of all that steers a search. A source or a target is checked by its encoder."""
    for name in _TOKENISED:
        if not (value := getattr(given, name, None)):
            continue
        texts = [text for _, text in read_messages(value)] if name == "messages" else value
        if NOT_TEXT.search("".join(texts)):
            if isinstance(given, DecodeInput):
                raise InputError(f'has a NUL, or half of a surrogate pair, in its "{name}"')
            raise UsageError(f"{flag_name(name)} is not valid text; check your terminal's encoding")


@dataclass
class Line:
    """An item of the input, on its way to a result."""

    number: int  # for messages
    result: Result  # as far as it is known
    sources: list[Source] = field(default_factory=list)  # none if blank, several if split
    searched: list[Source] = field(default_factory=list)  # those that were answered last
    error: BeamcliError | None = None
    heard: float | None = None  # the share of a recording that is done
    rounds: Any = None  # the `Rounds` that ask for those sources, and return the result


class FrontEnd(ABC):
    """Making one checks its options against the model."""

    plan: Plan

    @property
    def stops_at_error(self) -> bool:
        return self.plan.options.on_error == "stop"

    def plan_of(self, source: Source) -> Plan:
        """Sources with the same plan share their batches."""
        return self.plan if source.shown_heads is None else self._attending

    @cached_property
    def _attending(self) -> Plan:
        return replace(self.plan, ranking=RAW, rows=SCORING_ROWS)

    @abstractmethod
    def read(self, item: Any, line_id: int) -> Line:
        """A bad item gives a line with an error."""

    def rank(self, sources: Sequence[Source], outcomes: Sequence[Outcome]) -> Ranked:
        """One batch's lists, as the user is to get them."""
        return outcomes

    def complete(self, line: Line, outcomes: list[Outcome] | None) -> None:
        """Given an outcome for each source, set the line's result, or give it further sources.

        None starts the line's rounds.
        """
        try:
            line.sources = line.rounds.send(outcomes)
        except StopIteration as finished:
            line.result = finished.value
