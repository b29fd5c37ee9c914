"""Sources with their references, checked before any work is done on them."""

from collections.abc import Iterable, Iterator, Sequence

from beamcli.errors import InputError
from beamcli.text.tidying import MAX_LINE_CHARACTERS, NOT_TEXT, NOT_TEXT_ADVICE, tidy


def check_parallel(
    sources: Sequence[str], references: Sequence[Sequence[str]], names: Sequence[str] = ()
) -> None:
    """`names` are for messages: the source's, then each reference's."""
    if any(isinstance(lines, str) for lines in (sources, references, *references)):
        raise TypeError("sources is a list of lines, and references a list of such lists")
    names = names or ["the source", *(f"reference {n + 1}" for n in range(len(references)))]
    # First, since text in another encoding is also miscounted.
    for name, lines in zip(names, (sources, *references), strict=True):
        for number, line in enumerate(lines, 1):
            if NOT_TEXT.search(line):
                raise InputError(f"{name}, line {number}: {NOT_TEXT_ADVICE}")
    for name, lines in zip(names[1:], references, strict=True):
        if len(lines) != len(sources):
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


def within_limit(lines: Iterable[str]) -> Iterator[str]:
    """Refuses an over-long line before the rest of it is read, which may never end."""
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE_CHARACTERS:
            too_long = f"over {MAX_LINE_CHARACTERS:,} characters; split the line"
            raise InputError(NOT_TEXT_ADVICE if NOT_TEXT.search(line) else too_long, number)
        yield line


def tidied(lines: Iterable[str]) -> list[str]:
    return [tidy(line) for line in lines]


def _count(lines: Sequence[str]) -> str:
    """With the causes of a miscount that an editor does not show."""
    count = "1 line" if len(lines) == 1 else f"{len(lines)} lines"
    if any("\r" in line.strip() for line in lines):
        return f"{count} (a lone \\r does not end a line)"
    blank = sum(not line.strip() for line in lines)
    return f"{count} ({blank} blank)" if blank else count
