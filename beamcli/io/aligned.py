"""Files that must match line for line: sources, targets, references and n-best lists."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from beamcli.declaration import Name
from beamcli.errors import InputError
from beamcli.io.inputs import InputFile, path_or_stdin
from beamcli.io.nbest.records import Line, NBestList
from beamcli.text.tidying import MAX_LINE_CHARACTERS, NOT_TEXT, NOT_TEXT_ADVICE, tidy


class AlignedLines:
    """A line for each source, kept only until every file of lists has asked for it."""

    def __init__(self, file: InputFile, askers: Sequence[InputFile]) -> None:
        self.file = file
        self._lines = file.lines()
        self._askers = askers
        self._count, self.hash = 0, ""
        self._has_text = False
        self._waiting: dict[int, tuple[str, list[InputFile]]] = {}

    def take(self, asker: InputFile, found: NBestList) -> str:
        while self._count <= found.id:
            if not self._read_line():
                raise asker.error(
                    f"this list (id {found.id}) needs line {found.id + 1} of {self.file.name}, "
                    f"which has {self._size()}; they must match line for line, with ids from 0",
                    found.line,
                )
        text, askers = self._waiting[found.id]
        askers.remove(asker)
        if not askers:
            del self._waiting[found.id]
        return text

    def check_all_taken(self) -> None:
        self.hash = self.file.hash  # without any blank lines that follow
        if not self._waiting and self._read_line():
            is_blank = not self._waiting[self._count - 1][0].strip()
            for text in self._lines:
                is_blank, self._count = is_blank and not text.strip(), self._count + 1
            self._waiting = {} if is_blank else self._waiting
        if self._waiting:
            missing = min(self._waiting)
            text, askers = self._waiting[missing]
            line = "line" if text.strip() else "blank line"
            self._count += sum(1 for _ in self._lines)
            raise self.file.error(
                f"{askers[0].name} has no list for this {line} (id {missing}), "
                f"one of {self._size()}; they must match line for line",
                missing + 1,
            )
        if not self._has_text:
            raise InputError(f"{self.file.name} has no text")

    def _read_line(self) -> bool:
        text = next(self._lines, None)
        if text is None:
            return False
        self._waiting[self._count] = text, list(self._askers)
        self._count += 1
        self._has_text = self._has_text or bool(text.strip())
        return True

    def _size(self) -> str:
        return "1 line" if self._count == 1 else f"{self._count} lines"


def paired_windows(
    sources: InputFile, targets: InputFile, size: int
) -> Iterator[Iterator[tuple[Line, Line]]]:
    """As they arrive, and unchecked. A live writer is most likely on the side of the targets."""
    source_lines = chain.from_iterable(sources.windows(size, MAX_LINE_CHARACTERS))

    def pairs(window: list[Line]) -> Iterator[tuple[Line, Line]]:
        for target in window:
            if (source := next(source_lines, None)) is not None:
                yield source, target
            elif target.text.strip():
                raise _unmatched(targets, target, sources)

    yield from map(pairs, targets.windows(size, MAX_LINE_CHARACTERS))
    if (extra := next((line for line in source_lines if line.text.strip()), None)) is not None:
        raise _unmatched(sources, extra, targets)


def _unmatched(longer: InputFile, line: Line, shorter: InputFile) -> InputError:
    if NOT_TEXT.search(line.text):  # text in another encoding is also miscounted
        return longer.error(NOT_TEXT_ADVICE, line.number)
    problem = f"{shorter.name} ends before this line; they must match line for line"
    return longer.error(problem, line.number)


def read_parallel(
    source: Name | None, references: Sequence[Name], encoding: str, long_sources: bool
) -> tuple[list[str], list[list[str]]]:
    """`long_sources` lets through those over the limit, for the caller to cut or skip."""
    first, *others = (InputFile(path_or_stdin(path), encoding) for path in (source, *references))
    unchecked = (line.text for lines in first.windows(4096, MAX_LINE_CHARACTERS) for line in lines)
    sources = tidied(unchecked if long_sources else first.lines())
    texts = [tidied(file.lines()) for file in others]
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
    # First, since text in another encoding is also miscounted.
    for name, lines in zip(names, (sources, *references), strict=True):
        for number, line in enumerate(lines, 1):
            if NOT_TEXT.search(line):
                raise InputError(f"{name}, line {number}: {NOT_TEXT_ADVICE}")
    size = min(map(len, (sources, *references)))
    has_surplus_text = any(
        line.strip() for lines in (sources, *references) for line in lines[size:]
    )
    for name, lines in zip(names[1:], references, strict=True):
        if len(lines) != len(sources) and has_surplus_text:
            raise InputError(
                f"{names[0]} has {_count(sources)} but {name} has {_count(lines)}; "
                "they must match line for line"
            )
        for number, line in enumerate(lines, 1):
            if len(line) > MAX_LINE_CHARACTERS:
                raise InputError(f"{name}, line {number}: over {MAX_LINE_CHARACTERS:,} characters")
    for name, lines in zip(names, (sources, *references), strict=True):
        if not any(line.strip() for line in tidied(lines)):
            raise InputError(f"{name} has no text")
    return tidied(sources[:size]), [tidied(lines[:size]) for lines in references]


def tidied(lines: Iterable[str]) -> list[str]:
    return [tidy(line) for line in lines]


def _count(lines: Sequence[str]) -> str:
    """With the causes of a miscount that an editor does not show."""
    count = "1 line" if len(lines) == 1 else f"{len(lines)} lines"
    if any("\r" in line.strip() for line in lines):
        return f"{count} (a lone \\r does not end a line)"
    blank = sum(not line.strip() for line in lines)
    return f"{count} ({blank} blank)" if blank else count
