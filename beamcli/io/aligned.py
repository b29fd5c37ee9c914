"""Files that must match line for line: sources, targets, references and n-best lists."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

from beamcli.declaration import Name
from beamcli.errors import InputError
from beamcli.io.inputs import InputFile, path_or_stdin
from beamcli.io.lines import MAX_RECORD_CHARACTERS, check_text
from beamcli.io.nbest.records import NBestList
from beamcli.text.tidying import MAX_LINE_CHARACTERS, NOT_TEXT, tidy

_MOST_COUNTED = 1_000_000  # surplus lines, since a pipe may never end


class LineMatcher:
    """Gives a file's lines to each of its askers, and keeps a line only until all have it.

    Blank lines at its end need no match. `known` is what an error can tell of an asker's size.
    """

    def __init__(
        self, name: str, lines: Iterable[str], askers: Sequence[str], known: str = ""
    ) -> None:
        self._name, self._lines, self._askers, self._known = name, iter(lines), askers, known
        self._kinds, self._last_taken = Counter[str](), 0
        self._waiting: dict[int, tuple[str, list[str]]] = {}

    def has(self, number: int) -> bool:
        while (count := self._kinds.total()) < number:
            if (text := next(self._lines, None)) is None:
                return False
            self._kinds[_kind(text)] += 1
            self._waiting[count + 1] = text, list(self._askers)
        return True

    def line(self, asker: str, number: int, place: int | None = None, item: str = "line") -> str:
        """`place` is the line of the asker's item, if that is not `number` too."""
        if not self.has(number):
            raise self._mismatch(asker, place or number, f"{self._name} ends before this {item}")
        text, askers = self._waiting[number]
        askers.remove(asker)
        if not askers:
            del self._waiting[number]
        self._last_taken = max(self._last_taken, number)
        return text

    def check_all_taken(self) -> None:
        while self._waiting or self.has(self._kinds.total() + 1):
            text, askers = self._waiting.pop(number := next(iter(self._waiting)))
            if number <= self._last_taken:
                problem = f"{askers[0]} has no list for this line (id {number - 1})"
                raise self._mismatch(self._name, number, problem)
            if text.strip():
                raise self._mismatch(self._name, number, f"{askers[0]} ends before this line")

    def _mismatch(self, name: str, line: int, problem: str) -> InputError:
        self._kinds.update(map(_kind, islice(self._lines, _MOST_COUNTED)))
        size = "over " * (next(self._lines, None) is not None) + _size(self._kinds)
        return InputError(
            f"{name}, line {line}: {problem}; they must match line for line, but "
            f"{self._known}{self._name} has {size}"
        )


class AlignedLines(LineMatcher):
    """A line for each n-best list."""

    def __init__(self, file: InputFile, askers: Sequence[InputFile]) -> None:
        super().__init__(file.name, file.lines(), [asker.name for asker in askers])
        self.file, self.hash = file, ""

    def take(self, asker: InputFile, found: NBestList) -> str:
        return self.line(asker.name, found.id + 1, found.line, f"list (id {found.id}, from 0)")

    def check_all_taken(self) -> None:
        self.hash = self.file.hash  # without any blank lines that follow
        super().check_all_taken()
        if self._kinds.keys() <= {"blank"}:
            raise InputError(f"{self._name} has no text")


def read_parallel(
    source: Name | None, references: Sequence[Name], encoding: str, long_sources: bool
) -> tuple[list[str], list[list[str]]]:
    """`long_sources` lets through those over the limit, for the caller to cut or skip."""
    first, *others = (InputFile(path_or_stdin(path), encoding) for path in (source, *references))
    unchecked = (line.text for lines in first.windows(4096, MAX_LINE_CHARACTERS) for line in lines)
    sources = list(unchecked if long_sources else first.lines())
    texts = [list(file.lines()) for file in others]
    return checked_parallel(sources, texts, [file.name for file in (first, *others)])


def checked_parallel(
    sources: Sequence[str], references: Sequence[Sequence[str]], names: Sequence[str] = ()
) -> tuple[list[str], list[list[str]]]:
    """-> them, tidied and without surplus blank lines at their ends

    `names` are for messages: the source's, then each reference's.
    """
    if any(isinstance(lines, str) for lines in (sources, references, *references)):
        raise TypeError("sources is a list of lines, and references a list of such lists")
    names = names or ["the source", *(f"reference {n + 1}" for n in range(len(references)))]
    sources = _tidied(asker := names[0], sources, MAX_RECORD_CHARACTERS)
    known = f"{asker} has {_size(Counter(map(_kind, sources)))} and "
    aligners = [
        LineMatcher(name, _tidied(name, lines, MAX_LINE_CHARACTERS), [asker], known)
        for name, lines in zip(names[1:], references, strict=True)
    ]
    rows = [
        [text, *(aligner.line(asker, number) for aligner in aligners)]
        for number, text in enumerate(sources, 1)
        if text.strip() or all(aligner.has(number) for aligner in aligners)
    ]
    for aligner in aligners:
        aligner.check_all_taken()
    first, *others = map(list, zip(*rows, strict=True))
    return first, others


def _tidied(name: str, lines: Sequence[str], limit: int) -> list[str]:
    texts = list(map(tidy, lines))
    try:
        for number, text in enumerate(texts, 1):
            check_text(text, limit, number)
    except InputError as error:
        raise InputError(f"{name}, {error}") from None
    if not any(map(str.strip, texts)):
        raise InputError(f"{name} has no text")
    return texts


def _kind(text: str) -> str:
    """Names a cause of a miscount that an editor does not show."""
    if NOT_TEXT.search(text):
        return "not text in this encoding; see --encoding"
    if "\r" in text.strip():
        return "with a lone \\r, which does not end a line"
    return "" if text.strip() else "blank"


def _size(kinds: Counter[str]) -> str:
    count = "1 line" if kinds.total() == 1 else f"{kinds.total()} lines"
    odd = ", ".join(f"{number} {kind}" for kind, number in kinds.items() if kind)
    return f"{count} ({odd})" if odd else count
