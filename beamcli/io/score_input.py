"""The inputs of `score`, in windows of requests that never wait for more input.

A line that cannot be read gives a request with an error. A fault that would misalign the lines
after it is raised, once the requests before it have been yielded.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, count
from typing import Literal, TypeVar, cast

from beamcli.errors import InputError, UsageError
from beamcli.io.aligned import AlignedLines, paired_windows
from beamcli.io.inputs import InputFile
from beamcli.io.nbest.jsonl import read_record
from beamcli.io.nbest.moses import read_moses
from beamcli.io.nbest.read import each_once, format_of
from beamcli.io.nbest.records import MAX_RECORD_CHARACTERS, Line, checked, not_blank
from beamcli.io.pairs import Request, Target, from_list, from_tab_line
from beamcli.text.tidying import NOT_TEXT

ScoreFormat = Literal["text", "jsonl", "moses"]
Windows = Iterator[list[Request]]
Item = TypeVar("Item")


def read_two_files(sources: InputFile, targets: InputFile, size: int) -> Windows:
    for window in paired_windows(sources, targets, size):
        yield from _up_to_a_fault(
            Request(target.number - 1, target.number, source.text, (Target(target.text),))
            for source, target in window
        )


def read_records(
    file: InputFile,
    sources: InputFile | None,
    input_format: ScoreFormat | None,
    size: int,
    needs_source: bool = True,
) -> tuple[ScoreFormat, Windows]:
    """Pairs with a tab, JSON Lines or a Moses list. Waits for the first record, to tell which."""
    windows = file.windows(size, MAX_RECORD_CHARACTERS)
    if input_format is None:
        first = next(windows, [])
        text = next((line.text for line in not_blank(first)), "")
        is_list = sources and ("|||" in text or not text or NOT_TEXT.search(text))
        input_format = cast(ScoreFormat, format_of(text, True) or ("moses" if is_list else "text"))
        windows = chain([first], windows)
    if input_format == "moses" and sources is None:
        raise UsageError(
            f"{file.name} is read as a Moses list, which holds no sources; "
            "give them with --source, or else see --input-format"
        )
    if input_format == "text":
        if sources is not None:
            raise UsageError(f"{file.name} is not a Moses list; give plain text as --target")
        return "text", ([_tab_request(line, needs_source) for line in window] for window in windows)
    aligned = None if sources is None else AlignedLines(sources, [file])
    read = _read_jsonl if input_format == "jsonl" else _read_moses
    return input_format, read(file, windows, aligned)


def _tab_request(line: Line, needs_source: bool) -> Request:
    return _or_error(line.number - 1, line, lambda: from_tab_line(checked(line), needs_source))


def _or_error(place: int, line: Line, read: Callable[[], Request]) -> Request:
    try:
        return read()
    except InputError as error:
        return Request(place, line.number, error=error)


def _read_jsonl(
    file: InputFile, windows: Iterable[list[Line]], sources: AlignedLines | None
) -> Windows:
    places = count()

    def request(line: Line) -> Request:
        place = next(places)
        if sources is None:
            return _or_error(
                place, line, lambda: from_list(read_record(checked(line), place), None)
            )
        found = read_record(checked(line), place)
        return from_list(found, sources.take(file, found))

    for window in windows:
        yield from _up_to_a_fault(map(request, not_blank(window)))
    if sources is not None:
        sources.check_all_taken()


def _read_moses(
    file: InputFile, windows: Iterable[list[Line]], sources: AlignedLines | None
) -> Windows:
    assert sources is not None
    check = each_once()
    for lines in _whole_lists(windows):
        lists = map(check, read_moses(map(checked, lines)))
        yield from _up_to_a_fault(from_list(found, sources.take(file, found)) for found in lists)
    sources.check_all_taken()


def _whole_lists(windows: Iterable[list[Line]]) -> Iterator[list[Line]]:
    """A window's last list may go on in the next one."""
    lines: list[Line] = []
    for window in windows:
        lines += not_blank(window)
        ids = [line.text.partition("|")[0].strip() for line in lines]
        whole = len(ids)
        while whole and ids[whole - 1] == ids[-1]:
            whole -= 1
        yield lines[:whole]
        del lines[:whole]
    yield lines


def _up_to_a_fault(items: Iterable[Item]) -> Iterator[list[Item]]:
    good: list[Item] = []
    try:
        good.extend(items)
    except InputError:
        yield good
        raise
    yield good


def without_ids(request: Request) -> Request:
    """For a model other than the one that decoded it."""
    targets = tuple(target._replace(ids=None, parts=()) for target in request.targets)
    return replace(request, targets=targets, prompt=None, vocabulary=None, read_with=())
