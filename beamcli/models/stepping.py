"""What the engine asks of any model. It needs no torch.

Shapes: N rows, S source tokens, V vocabulary.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

from beamcli.errors import ModelError, RunError, last_line

Numbers = Any  # a tensor, or an `Array`


class Rows(NamedTuple):
    """The live hypotheses, [N] each. Those of a sentence lie together."""

    tokens: Numbers
    parents: Numbers  # what each extends, counted among its sentence's rows in the last step
    owners: Numbers  # their sentences, in rising order. One that is left out has ended.
    positions: Numbers  # how many tokens the decoder has read before

    def reading(self, token: int, position: int) -> "Rows":
        tokens, positions = (self.tokens.new_full(self.tokens.shape, n) for n in (token, position))
        return self._replace(tokens=tokens, positions=positions)


class Stepper(Protocol):
    """One pass of some sentences through the decoder."""

    def step(self, rows: Rows) -> Numbers:
        """-> float32 log-probabilities [N,V], which the next step may overwrite"""

    def attention(self) -> Numbers:
        """The last step's weights on the source, as a float32 tensor [N,S]."""


class Encoding(Protocol):
    """Some sources, as one model has read them."""

    def select(self, places: Sequence[int]) -> "Encoding": ...

    def stepper(self, normalise: bool) -> Stepper:
        """Unless it is to `normalise`, its steps give logits."""

    def teacher_force(self, sequences: Sequence[list[int]]) -> list[float]:
        """Given one for each source -> the log-probability of all their tokens but the firsts"""


class EncoderStates(Encoding, Protocol):
    """An encoder-decoder's."""

    def select(self, places: Sequence[int]) -> "EncoderStates": ...

    def attention(self, sequences: Sequence[list[int]], heads: Sequence[int]) -> list[Any]:
        """Given one for each source -> numpy's [heads,its tokens,S], which may be padded

        The heads of all layers are counted through, and none stands for all.
        """


@contextmanager
def running_the_model() -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except Exception as error:  # a model is a program, and may raise anything
        raise RunError(f"the model failed: {last_line(error)}") from error
