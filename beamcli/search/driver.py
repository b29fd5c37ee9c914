"""The one driver of every search. It needs no torch.

A search has a torch form in step.py, and a C form in compiled.py. Either takes any model's stepper.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import Protocol

from beamcli.models.stepping import Numbers, Rows, Stepper
from beamcli.search.settings import Searched


class SearchForm(Protocol):
    @property
    def is_done(self) -> bool: ...

    def rows(self) -> Rows:
        """Its live hypotheses, for the model to extend."""

    def advance(self, logprobs: Numbers, attention: Callable[[], Numbers]) -> None:
        """Take the model's step."""

    def finished(self) -> Iterator[tuple[int, Searched]]:
        """The sentences that the last step has ended, with their places."""

    def contenders(self, place: int) -> list[list[int]]:
        """The tokens of a sentence's live hypotheses, and of the finished ones in its list."""


class Run:
    def __init__(self, stepper: Stepper, search: SearchForm, lead_ids: Sequence[int] = ()) -> None:
        """The model reads `lead_ids` first, such as a start token before a language's."""
        self.stepper, self.search = stepper, search
        for position, token in enumerate(lead_ids):
            stepper.step(search.rows().reading(token, position))

    def step(self) -> None:
        self.search.advance(self.stepper.step(self.search.rows()), self.stepper.attention)


def agreed(contenders: list[list[int]]) -> list[int]:
    """The tokens that all begin with. Every output is one of them, or extends one."""
    columns = map(set, zip(*contenders, strict=False))
    return [token for (token,) in takewhile(lambda column: len(column) == 1, columns)]
