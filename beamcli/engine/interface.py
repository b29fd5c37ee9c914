"""What the pipeline and an engine hand each other. All of it pickles, and none of it is torch's."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, as_completed
from dataclasses import dataclass
from threading import Event
from typing import Any, NamedTuple, Protocol

from beamcli.errors import RunError
from beamcli.options import DecodeOptions, LengthSource
from beamcli.results import Hypothesis
from beamcli.search.settings import Ranking, SearchSettings
from beamcli.search.trace import Trace
from beamcli.text.sources import Source


class ExpectedLength(NamedTuple):
    """L is `factor` times a length: the predicted one, the source's, or the greedy output's."""

    source: LengthSource
    factor: float


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan:
    """A user's options and a model's defaults, settled into what the engine will do."""

    options: DecodeOptions
    search: SearchSettings
    ranking: Ranking
    expected_length: ExpectedLength | None
    model_limit: int  # on an output's tokens
    rows: int  # how many a source typically gives the model
    has_plugins: bool = False  # a user's code, which a CUDA graph might not repeat faithfully
    vectors: Any = None  # the array of --embeddings
    context_limit: int = 0  # on a language model's prompt and output together
    usual_cap: int = 0  # if it does not depend on the source's length
    traced: tuple[int, ...] | None = None  # record the search, and follow these tokens, if any

    def cap(self, source: Source) -> int:
        usual = (self.usual_cap or 3 * source.length + 10) + source.required_length
        usual = max(usual, self.options.min_length + 10 if self.options.min_length else 0)
        cap = self.options.max_length or min(usual, self.model_limit)
        return min(cap, self.context_limit + 1 - len(source.ids)) if self.context_limit else cap


class Outcome(NamedTuple):
    """What the engine made of one source. Its hypotheses have no text yet."""

    hypotheses: Sequence[Hypothesis]
    expected_length: float | None
    end_steps: Sequence[int] = ()
    trace: Trace | None = None


class Capabilities(NamedTuple):
    device: str
    dtype: str
    on_cpu: bool
    window_size: int  # how many lines keep it busy
    methods: frozenset[str]  # the model's optional ones


# Each batch's answers to come, with the places of its sources among those submitted
Batches = dict[Future[Sequence[Outcome | RunError]], Sequence[int]]


class Scheduler(Protocol):
    capabilities: Capabilities

    def submit(self, plan: Plan, lines: Sequence[Sequence[Source]], abandoned: Event) -> Batches:
        """Start on each line's sources: to score their targets, or else to decode them.

        Setting `abandoned` ends the work within a step.
        """

    def close(self) -> None:
        """Stop its threads or processes."""


def gather(batches: Batches, finish: Callable[..., Sequence[Any]]) -> list[Any]:
    """Each source's answer, in order. `finish` gets a batch's places and answers when done."""
    answers: dict[int, Any] = {}
    for future in as_completed(batches):
        answers.update(zip(batches[future], finish(batches[future], future.result()), strict=True))
    return [answers[index] for index in range(len(answers))]
