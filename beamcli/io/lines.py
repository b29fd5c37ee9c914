"""Lines from a stream of bytes, in windows that never wait for more input."""

import codecs
import gzip
import os
import select
import stat
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from io import BufferedIOBase, StringIO
from itertools import chain, islice
from typing import NamedTuple, TypeVar

from beamcli.errors import InputError
from beamcli.io.encodings import MARKS, Declaration, check_declared, stated_encoding
from beamcli.io.sniffing import refuse_other_formats
from beamcli.text.tidying import MAX_LINE_CHARACTERS, NOT_TEXT, NOT_TEXT_ADVICE

Item = TypeVar("Item")

MAX_RECORD_CHARACTERS = 32_000_000  # a JSON record of 1,024 outputs of 1,024 tokens fits
_CHUNK = 1 << 16
# Marking a bad byte keeps the fault on its own line. "surrogateescape" cannot do so for UTF-16,
# and the hash of a job's input, which --resume compares, is of these marks.
_MARK = "beamcli.mark"
codecs.register_error(_MARK, lambda error: ("\udcff", error.end))  # type: ignore[attr-defined]


class Line(NamedTuple):
    number: int  # from 1
    text: str


def bare_line(number: int, text: str) -> Line:
    return Line(number, text.removeprefix("\ufeff").removesuffix("\r"))


def checked(line: Line, limit: int = MAX_RECORD_CHARACTERS) -> Line:
    check_text(line.text, limit, line.number)
    return line


def check_text(text: str, limit: int = MAX_RECORD_CHARACTERS, number: int | None = None) -> None:
    if NOT_TEXT.search(text):
        raise InputError(NOT_TEXT_ADVICE, number)
    if len(text) > limit:
        raise InputError(f"over {limit:,} characters; check the file's line ends", number)


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def open_file(path: str | os.PathLike[str]) -> BufferedIOBase:
    return gzip.open(path) if os.fspath(path).endswith(".gz") else open(path, "rb")


def is_regular_file(stream: BufferedIOBase) -> bool:
    return stat.S_ISREG(os.fstat(stream.fileno()).st_mode)


def count_lines(stream: BufferedIOBase, encoding: str) -> int:
    """How many lines are left in a regular file. Leaves its position as it was."""
    start = stream.tell()
    count = sum(map(len, _arrivals(stream, encoding)))
    stream.seek(start)
    return count


def read_lines(
    stream: BufferedIOBase,
    encoding: str,
    limit: int = MAX_RECORD_CHARACTERS,
    declaration: Declaration | None = None,
) -> Iterator[Line]:
    """Up to the first that is not text, or has over `limit` characters."""
    texts = chain.from_iterable(_arrivals(stream, encoding, limit, declaration))
    return (checked(bare_line(number, text), limit) for number, text in enumerate(texts, 1))


def read_windows(
    stream: BufferedIOBase, encoding: str, size: int, limit: int = MAX_LINE_CHARACTERS
) -> Iterator[list[str]]:
    """Lists of up to `size` lines: fixed ones from a regular file, else whatever has arrived."""
    regular, waiting = is_regular_file(stream), []
    try:
        for lines in _arrivals(stream, encoding, limit):
            for line in lines:
                waiting.append(line)
                # An over-long line is reported before the rest of it is read, which may never end.
                if len(waiting) == size or len(line) > limit:
                    yield waiting
                    waiting = []
            if waiting and not regular and not _more_is_waiting(stream):
                yield waiting
                waiting = []
    except InputError:
        yield from filter(None, [waiting])
        raise
    yield from filter(None, [waiting])


def _more_is_waiting(stream: BufferedIOBase) -> bool:
    """A pipe holds little, so a writer that was blocked gets a moment to refill it."""
    return os.name == "posix" and bool(select.select([stream], [], [], 0.002)[0])


def windows(lines: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(lines)
    while window := list(islice(remaining, size)):
        yield window


def _arrivals(
    stream: BufferedIOBase,
    encoding: str,
    limit: int = MAX_LINE_CHARACTERS,
    declaration: Declaration | None = None,
) -> Iterator[list[str]]:
    """The lines that each read completes. Of an over-long line, only enough to show that it is."""
    pending = StringIO(newline="")  # joining at each read would be quadratic in a long line
    dropping = False
    for text in _read_text(stream, encoding, declaration):
        if dropping:
            _, newline, text = text.partition("\n")
            dropping = not newline
        *lines, rest = text.split("\n")
        if lines:
            lines[0], pending = pending.getvalue() + lines[0], StringIO(newline="")
        pending.write(rest)
        if pending.tell() > 2 * limit:
            lines.append(pending.getvalue())
            pending, dropping = StringIO(newline=""), True
        yield lines
    if pending.getvalue().removeprefix("\ufeff"):
        yield [pending.getvalue()]


def _read_text(
    stream: BufferedIOBase, encoding: str, declaration: Declaration | None
) -> Iterator[str]:
    """`encoding` is for a file that states none."""
    try:
        chunk = stream.read(_CHUNK) if declaration else stream.read1(_CHUNK)
        while chunk and any(mark.startswith(chunk) for mark in MARKS) and (more := stream.read1(4)):
            chunk += more  # a pipe may bring a mark in pieces
        if stated := stated_encoding(chunk, declaration):
            check_declared(encoding := stated, chunk)
        decoder = codecs.getincrementaldecoder(encoding)(_MARK)
        refuse_other_formats(chunk)
        while chunk:
            yield decoder.decode(chunk)
            chunk = stream.read1(_CHUNK)
        yield decoder.decode(b"", final=True)
    except UnicodeError as error:
        raise InputError(
            f"cannot read the input as {encoding} ({error}); check --encoding"
        ) from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"the .gz input is cut short or damaged: {error}") from None
