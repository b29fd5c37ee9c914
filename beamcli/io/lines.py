"""Lines from a stream of bytes, in windows that never wait for more input."""

import codecs
import gzip
import os
import re
import select
import stat
import zlib
from collections.abc import Iterable, Iterator
from io import BufferedIOBase, StringIO
from itertools import chain, islice
from typing import TypeVar

from beamcli.errors import InputError
from beamcli.io.encodings import MARKS, Declaration, check_declared, stated_encoding
from beamcli.io.sniffing import refuse_media
from beamcli.text.tidying import MAX_LINE_CHARACTERS

Item = TypeVar("Item")

_CHUNK = 1 << 16
_COMPRESSED = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<xz>\xfd7zXZ)|(?P<zstd>\(\xb5/\xfd)|(?P<bzip2>BZh\d1AY&SY)"
    rb"|(?P<zip>PK\x03\x04)"
)
_BINARY_DOCUMENT = re.compile(  # A zip file has the names of its first members as plain bytes.
    rb"(?s)(?P<PDF>%PDF-\d)|(?P<RTF>\{\\rtf\d)|(?P<DOC_XLS_PPT>\xd0\xcf\x11\xe0)|PK\x03\x04(?:"
    rb".{26}mimetype.{0,99}?application/(?:(?P<EPUB>epub)|vnd\.oasis\.opendocument\."
    rb"(?:(?P<ODT>text)|(?P<ODS>spreadsheet)|(?P<ODP>presentation)))"
    rb"|(?:.*?PK\x03\x04)??.{26}(?:(?P<DOCX>word/)|(?P<XLSX>xl/)|(?P<PPTX>ppt/)))"
)
# Marking a bad byte, where "strict" would raise, keeps the fault on its own line.
_MARK = "beamcli.mark"
codecs.register_error(_MARK, lambda error: ("\udcff", error.end))  # type: ignore[attr-defined]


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
    limit: int = MAX_LINE_CHARACTERS,
    declaration: Declaration | None = None,
) -> Iterator[str]:
    """A line of over `limit` characters may come cut, but always still over the limit."""
    return chain.from_iterable(_arrivals(stream, encoding, limit, declaration))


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
        refuse_media(chunk)
        if found := _BINARY_DOCUMENT.match(chunk):
            name = str(found.lastgroup).replace("_", " or ")
            raise InputError(
                f"the input is a document in the {name} format, which beamcli cannot read; save "
                "it as HTML, Markdown or plain text first"
            )
        if packed := _COMPRESSED.match(chunk):
            raise InputError(
                f"the input is {packed.lastgroup} data, not text; decompress it first, as `zcat` "
                "does for gzip. Only a file whose name ends in .gz is read as it is"
            )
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
