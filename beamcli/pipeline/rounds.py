"""Work on a line that needs several searches, written as a generator.

It yields sources, is sent their outcomes, and returns its result. The pipeline puts the sources of
all lines into the ordinary batches.
"""

from collections.abc import Generator, Iterable
from itertools import islice
from typing import Any, TypeVar

from beamcli.engine.interface import Outcome
from beamcli.text.sources import Source

Value = TypeVar("Value")
Rounds = Generator[list[Source], list[Outcome], Value]


def together(tasks: Iterable[Rounds[Value]]) -> Rounds[list[Value]]:
    """Each one's result. They share their rounds."""
    running = dict(enumerate(tasks))
    answers: dict[int, Any] = dict.fromkeys(running)  # None starts a generator
    results: dict[int, Value] = {}
    while True:
        asked = {}
        for place, answer in answers.items():
            try:
                asked[place] = running[place].send(answer)
            except StopIteration as finished:
                results[place] = finished.value
        if not asked:
            return [results[place] for place in running]
        outcomes = iter((yield [source for sources in asked.values() for source in sources]))
        answers = {place: list(islice(outcomes, len(sources))) for place, sources in asked.items()}
