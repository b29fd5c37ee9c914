"""What the pipeline and an engine hand each other. All of it pickles, and none of it is torch's."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from threading import Event
from typing import Any, NamedTuple, Protocol

from beamcli.errors import RunError
from beamcli.options import DEFAULT_STRENGTH, DecodeOptions, LengthSource, as_schedule
from beamcli.results import Hypothesis
from beamcli.search.settings import RAW, Ranking, SearchSettings
from beamcli.search.trace import Spellings, Trace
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
    traced: Spellings | None = None  # record the search, and follow this text, if any
    may_estimate: bool = False  # unlikely tokens' probabilities, where the model has a preview

    @property
    def strengths(self) -> tuple[float, ...]:
        """Of the diversity penalty, by step."""
        given = self.options.diversity_strength
        return as_schedule(DEFAULT_STRENGTH if given is None else given)

    @cached_property
    def draft(self) -> "Plan":
        """The greedy search whose output's length is the expected one."""
        limits = {name: getattr(self.options, name) for name in ("min_length", "max_length")}
        search = replace(self.search, beam=1, groups=1, margin=None, spelling=None)
        return replace(
            self, options=DecodeOptions(**limits), search=search, ranking=RAW, traced=None
        )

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
    language: str | None = None  # of a sound, if it had to be detected
    attention: Any = None  # numpy's [heads,target tokens + 1,source tokens], by decoder step


class Capabilities(NamedTuple):
    device: str
    dtype: str
    on_cpu: bool
    window_size: int  # how many lines keep it busy
    methods: frozenset[str]  # the model's optional ones
    has_preview: bool


class Priority(Enum):
    URGENT = auto()  # a few lines, which someone is waiting for
    OVERDUE = auto()  # a further search for lines of a long job, whose output it holds up
    USUAL = auto()


class Engine(Protocol):
    """The scheduler, or what carries requests to the schedulers of other processes."""

    capabilities: Capabilities

    def submit(
        self, plan: Plan, sources: Sequence[Source], abandoned: Event, priority: Priority
    ) -> list[Future[Outcome | RunError]]:
        """Start on each source: to score its targets, or else to decode it.

        Setting `abandoned` ends the work within a step.
        """

    def close(self) -> None:
        """Stop its threads or processes."""
