"""Two systems' lists, paired by source and dealt blind."""

import hashlib
import json
import random
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

from beamcli.errors import InputError
from beamcli.io.aligned import AlignedLines
from beamcli.io.inputs import File, InputFile
from beamcli.io.nbest.read import ListFormat
from beamcli.io.nbest.records import NBestList


@dataclass(frozen=True)
class System:
    name: str
    hash: str  # of the outputs alone, so answers outlive a new name or file format
    lists: dict[int, list[str]]  # by id

    @property
    def longest(self) -> int:
        return max(map(len, self.lists.values()))


@dataclass(frozen=True)
class Question:
    id: int
    source: str | None
    references: list[str]
    systems: tuple[System, ...]  # in the order shown


@dataclass(frozen=True)
class Comparison:
    systems: tuple[System, ...]
    questions: list[Question]  # one for each source whose lists differ

    @property
    def identical(self) -> int:
        return len(self.systems[0].lists) - len(self.questions)

    def deal(self, answered: Container[int], seed: int | None) -> list[Question]:
        """The open questions, in random order and each with its systems in random order."""
        chance = random.Random(seed)
        dealt = [
            replace(question, systems=tuple(chance.sample(question.systems, 2)))
            for question in self.questions
        ]
        chance.shuffle(dealt)
        return [question for question in dealt if question.id not in answered]


def pair_lists(
    first: File,
    second: File,
    *,
    source: File | None = None,
    references: Sequence[File] = (),
    n_best: int | None = None,
    input_format: ListFormat | None = None,
    encoding: str = "utf-8",
) -> Comparison:
    files = [InputFile(file, encoding) for file in (first, second)]
    lists = [_read(file, input_format, n_best) for file in files]
    _check_same_sources(files[0], lists[0], files[1], lists[1])
    _check_same_sources(files[1], lists[1], files[0], lists[0])
    systems = tuple(map(_system, files, lists))

    def lines_by_id(file: File) -> dict[int, str]:
        aligned = AlignedLines(InputFile(file, encoding), files[:1])
        lines = {found.id: aligned.take(files[0], found) for found in lists[0].values()}
        aligned.check_all_taken()
        return lines

    sources = {} if source is None else lines_by_id(source)
    expected = [lines_by_id(file) for file in references]
    questions = [
        Question(
            list_id,
            sources.get(list_id) or found.source or lists[1][list_id].source,
            [lines[list_id] for lines in expected],
            systems,
        )
        for list_id, found in lists[0].items()
        if systems[0].lists[list_id] != systems[1].lists[list_id]
    ]
    if not questions:
        raise InputError(f"{files[0].name} and {files[1].name} have the same lists")
    return Comparison(systems, questions)


def _read(
    file: InputFile, input_format: ListFormat | None, n_best: int | None
) -> dict[int, NBestList]:
    # All lists are held at once, so each drops its tokens and their scores.
    return {
        found.id: replace(found, parsed=None if found.parsed is None else {})
        for found in file.lists(input_format, n_best)
    }


def _check_same_sources(
    file: InputFile, lists: dict[int, NBestList], other: InputFile, others: dict[int, NBestList]
) -> None:
    advice = "decode the same sources with both systems"
    for found in lists.values():
        twin = others.get(found.id)
        if twin is None:
            raise file.error(f"{other.name} has no list with id {found.id}; {advice}", found.line)
        # Only JSON Lines keeps a source as it was: fairseq's has been through a tokenizer.
        verbatim = found.parsed is not None and twin.parsed is not None
        if verbatim and found.source and twin.source and found.source != twin.source:
            problem = f"the source differs from that of {other.name}, line {twin.line}"
            raise file.error(f"{problem}; {advice}", found.line)


def _system(file: InputFile, lists: dict[int, NBestList]) -> System:
    texts = {list_id: _shown(lists[list_id].texts) for list_id in sorted(lists)}
    return System(file.name, hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:12], texts)


def _shown(texts: list[str]) -> list[str]:
    """Without what differs only by file format: spacing, and how a blank source is marked."""
    tidied = [" ".join(text.split()) for text in texts]
    return tidied if any(tidied) else []
