"""The inputs of `score`, in windows of requests that never wait for more input.

A line that cannot be read gives a request with an error. A fault that would misalign the lines
after it is raised, once the requests before it have been yielded.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, count
from typing import Literal, cast

from beamcli.errors import InputError, UsageError
from beamcli.io.aligned import AlignedLines, LineMatcher
from beamcli.io.inputs import InputFile
from beamcli.io.lines import MAX_RECORD_CHARACTERS, Line, checked
from beamcli.io.nbest.jsonl import read_record
from beamcli.io.nbest.moses import read_moses
from beamcli.io.nbest.read import each_once, format_of
from beamcli.io.nbest.records import NBestList, not_blank
from beamcli.io.pairs import Request, Target, from_list, from_tab_line
from beamcli.text.tidying import MAX_LINE_CHARACTERS, NOT_TEXT

ScoreFormat = Literal["text", "jsonl", "moses"]
Windows = Iterator[list[Request]]


def read_two_files(sources: InputFile, targets: InputFile, size: int) -> Windows:
    """A live writer is most likely on the side of the targets, so its windows are kept."""
    lines = chain.from_iterable(sources.windows(size, MAX_LINE_CHARACTERS))
    aligner = LineMatcher(sources.name, (line.text for line in lines), [targets.name])
    for window in targets.windows(size, MAX_LINE_CHARACTERS):
        yield from _up_to_a_fault(
            Request(number - 1, number, aligner.line(targets.name, number), (Target(text),))
            for number, text in window
            if text.strip() or aligner.has(number)
        )
    aligner.check_all_taken()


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
    if sources is None:
        return input_format, _with_own_sources(windows)
    return input_format, _with_sources(file, windows, sources, input_format)


def _tab_request(line: Line, needs_source: bool) -> Request:
    return _or_error(line.number - 1, line, lambda: from_tab_line(checked(line), needs_source))


def _or_error(place: int, line: Line, read: Callable[[], Request]) -> Request:
    try:
        return read()
    except InputError as error:
        return Request(place, line.number, error=error)


def _with_own_sources(windows: Iterable[list[Line]]) -> Windows:
    places = count()

    def request(line: Line) -> Request:
        place = next(places)
        return _or_error(place, line, lambda: from_list(read_record(checked(line), place), None))

    return (list(map(request, not_blank(window))) for window in windows)


def _with_sources(
    file: InputFile, windows: Iterable[list[Line]], sources: InputFile, input_format: ScoreFormat
) -> Windows:
    aligned, places, check = AlignedLines(sources, [file]), count(), each_once()
    for lines in _whole_lists(windows) if input_format == "moses" else windows:
        lists: Iterable[NBestList]
        if input_format == "moses":
            lists = map(check, read_moses(map(checked, lines)))
        else:
            lists = map(read_record, map(checked, not_blank(lines)), places)
        yield from _up_to_a_fault(from_list(found, aligned.take(file, found)) for found in lists)
    aligned.check_all_taken()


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


def _up_to_a_fault(items: Iterable[Request]) -> Windows:
    good: list[Request] = []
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
