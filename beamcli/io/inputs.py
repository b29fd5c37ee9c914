"""Opening the files that a command reads. Each error names its file."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from io import BufferedIOBase
from itertools import count

from beamcli.declaration import Name
from beamcli.errors import InputError
from beamcli.io.encodings import DECLARATIONS, SAVE_AS_UTF8, check_encoding
from beamcli.io.lines import (
    MAX_RECORD_CHARACTERS,
    Line,
    bare_line,
    composed,
    open_file,
    read_lines,
    read_windows,
)
from beamcli.io.nbest.read import ListFormat, read_lists
from beamcli.io.nbest.records import NBestList
from beamcli.text.tidying import MAX_LINE_CHARACTERS, NOT_TEXT_ADVICE

File = Name | BufferedIOBase
STDIN = 0


def is_standard(path: Name | None) -> bool:
    return path is None or os.fspath(path) == "-"


def is_file(path: Name | None) -> bool:
    return not is_standard(path) and os.path.isfile(str(path))


def input_name(path: Name | None) -> str:
    return "stdin" if is_standard(path) else str(path)


def open_input(path: Name | None) -> BufferedIOBase:
    try:
        return open(STDIN, "rb", closefd=False) if is_standard(path) else open_file(str(path))
    except OSError as error:
        hint = "; sentences go on stdin or in a file" if " " in input_name(path) else ""
        raise InputError(f"cannot read {input_name(path)}: {error.strerror}{hint}") from error


def path_or_stdin(path: Name | None) -> File:
    return open_input(path) if path is None or is_standard(path) else path


class InputFile:
    """A path or a buffered binary stream, read once and hashed on the way."""

    def __init__(self, file: File, encoding: str, kind: str = "", is_input: bool = True) -> None:
        """A file of some `kind`s can declare its encoding. --encoding helps only an input."""
        check_encoding(encoding)
        self._declaration = DECLARATIONS.get(kind)
        self._advice = NOT_TEXT_ADVICE if is_input else SAVE_AS_UTF8
        if self._declaration:
            self._advice += ". If the file declares a charset, that must be the right one"
        self._file, self._encoding = file, encoding
        self._hash = hashlib.sha256(b"[")
        self.name = _name(file)

    @property
    def hash(self) -> str:
        """Of the lines as a JSON array, which is how a sweep hashes its files."""
        whole = self._hash.copy()
        whole.update(b"]")
        return whole.hexdigest()[:12]

    def lists(self, input_format: ListFormat | None, n_best: int | None) -> Iterator[NBestList]:
        has_text = False
        with self._reading(MAX_RECORD_CHARACTERS) as lines:
            for found in read_lists(lines, input_format, n_best):
                has_text = has_text or any(text.strip() for text in found.texts)
                yield found
        if not has_text:
            raise InputError(f"{self.name} has no outputs with text")

    def lines(self) -> Iterator[str]:
        with self._reading(MAX_LINE_CHARACTERS) as lines:
            yield from (composed(line.text) for line in lines)

    def text(self, limit: int) -> str:
        """All of it, if it has at most so many characters."""
        texts, size = [], 0
        with self._reading(limit) as lines:
            for line in lines:
                if (size := size + len(line.text) + 1) > limit:
                    raise InputError(f"is over the limit of {limit:,} characters")
                texts.append(line.text)
        return "\n".join(texts)

    def windows(self, size: int, limit: int) -> Iterator[list[Line]]:
        """As they arrive, and unchecked, so that a reader can go on past a bad line."""
        numbers = count(1)
        with self._opened() as stream:
            for window in read_windows(stream, self._encoding, size, limit):
                yield [bare_line(next(numbers), text) for text in window]

    def error(self, message: str, line: int | None) -> InputError:
        place = self.name if line is None else f"{self.name}, line {line}"
        return InputError(f"{place}: {message}")

    @contextmanager
    def _reading(self, limit: int) -> Iterator[Iterator[Line]]:
        with self._opened() as stream:
            yield map(self._hashed, read_lines(stream, self._encoding, limit, self._declaration))

    @contextmanager
    def _opened(self) -> Iterator[BufferedIOBase]:
        file = self._file
        try:
            with (
                open_file(file)
                if isinstance(file, str | os.PathLike)
                else nullcontext(file) as data
            ):
                yield data
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror}") from error
        except InputError as error:
            message = self._advice if error.message == NOT_TEXT_ADVICE else error.message
            raise self.error(message, error.line) from None

    def _hashed(self, line: Line) -> Line:
        comma = "" if line.number == 1 else ", "
        self._hash.update((comma + json.dumps(composed(line.text))).encode())
        return line


def _name(file: File) -> str:
    if isinstance(file, str | os.PathLike):
        return os.fspath(file)
    name = getattr(file, "name", "the input")
    return "stdin" if name in (0, "<stdin>") else str(name)
