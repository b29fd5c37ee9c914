"""What decoding returns. Logarithms are natural; lengths and lists count the end token."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

READ_WITH = {"template": str, "chat": bool, "system": str}
END_STEPS = 3  # the finished hypotheses whose step is noted


class Part(NamedTuple):
    """A text as the model read it, and how many of a hypothesis's tokens it wrote for that."""

    source: str
    length: int


class Segment(NamedTuple):
    """A text, and when it is said in a recording, in seconds."""

    start: float
    end: float
    text: str


@dataclass(frozen=True, kw_only=True)
class Hypothesis:
    text: str
    score: float  # what ranked it
    logprob: float  # the model's own
    length: int
    finished: bool  # False when the length cap ended it
    ids: tuple[int, ...]
    token_logprobs: tuple[float, ...]
    group: int = 0
    parts: tuple[Part, ...] = ()  # unless the model read the line as it stands and wrote this text
    alignment: tuple[tuple[int, int], ...] | None = None  # source word i, output word j
    token_times: tuple[tuple[float, float], ...] = ()  # in a recording, from and to, in seconds

    @staticmethod
    def of_tokens(
        score: float,
        logprob: float,
        ids: Sequence[int],
        token_logprobs: Sequence[float],  # may be padded
        finished: bool = True,
        group: int = 0,
    ) -> "Hypothesis":
        """One that has no text yet."""
        return Hypothesis(
            text="",
            score=score,
            logprob=logprob,
            length=len(ids),
            finished=finished,
            ids=tuple(ids),
            token_logprobs=tuple(token_logprobs[: len(ids)]),
            group=group,
        )


@dataclass(frozen=True)
class Match:
    """A pair of a translation memory, and how like a line its source is, from 0 to 1."""

    source: str
    target: str
    similarity: float


@dataclass(frozen=True, kw_only=True)
class Result:
    """The answer to one input line. A skipped line has an `error` and no hypotheses."""

    id: int  # the line's place in the input, from 0
    source: str
    prompt: str
    vocabulary: str  # a hash of the vocabulary that `ids` refer to
    expected_length: float | None = None  # None when the search needed none
    hypotheses: tuple[Hypothesis, ...] = ()
    source_length: int = 0  # in tokens, without the prompt
    end_steps: tuple[int, ...] = ()  # the steps at which the first three hypotheses finished
    truncated: bool = False
    error: str | None = None
    extra: Mapping[str, Any] = field(default_factory=dict, hash=False)  # of its `DecodeInput`
    warnings: tuple[str, ...] = ()  # signs that the winner has lost something, as short codes
    match: Match | None = None  # the translation memory's best, if it has a near one
    repairs: tuple[str, ...] = ()  # the codes of the checks that only its first output failed
    # Those of the options in READ_WITH that it was decoded with, so that it can be scored alike
    read_with: Mapping[str, Any] = field(default_factory=dict, hash=False)
    segments: tuple[Segment, ...] | None = None  # of a recording: the winner's text, as cues
    language: str | None = None  # of a recording, if it was detected

    @property
    def text(self) -> str:
        """The winner's text, or "" for a skipped line."""
        return self.hypotheses[0].text if self.hypotheses else ""

    def order_by_score(self) -> list[int]:
        """The places of the hypotheses from the best score down, as `score --rerank` has them."""
        return sorted(range(len(self.hypotheses)), key=lambda index: -self.hypotheses[index].score)


EMPTY_HYPOTHESIS = Hypothesis.of_tokens(0.0, 0.0, (), ())
