"""Opening a command's input and output."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader, BufferedWriter
from pathlib import Path

from beamcli.errors import InputError, RunError, UsageError

_STDIN, _STDOUT = 0, 1


def _is_standard(path: Path | None) -> bool:
    return path is None or str(path) == "-"


def input_name(path: Path | None) -> str:
    return "stdin" if _is_standard(path) else str(path)


def open_input(path: Path | None) -> BufferedReader:
    standard = _is_standard(path)
    try:
        return open(_STDIN if standard else str(path), "rb", closefd=not standard)
    except OSError as error:
        hint = "; sentences go on stdin or in a file" if " " in input_name(path) else ""
        raise InputError(f"cannot read {input_name(path)}: {error.strerror}{hint}") from error


class Output:
    """UTF-8 whatever the locale, and flushed at once: a reader may be waiting for the answer."""

    def __init__(self, stream: BufferedWriter, name: str) -> None:
        self._stream, self._name = stream, name
        self.is_terminal = stream.isatty()

    def write(self, text: str) -> None:
        try:
            self._stream.write(text.encode())
            self._stream.flush()
        except BrokenPipeError:
            raise
        except OSError as error:
            raise RunError(f"cannot write {self._name}: {error.strerror}") from error


@contextmanager
def open_output(path: Path | None, in_use: dict[str, Path | int]) -> Iterator[Output]:
    """`in_use` holds the files that must not be overwritten, by their role."""
    standard = _is_standard(path)
    name, target = ("stdout", _STDOUT) if standard else (str(path), str(path))
    for role, other in in_use.items():
        if _same_regular_file(target, other):
            raise UsageError(f"{name} is also the {role}; write to another file")
    try:
        stream = open(target, "wb", closefd=not standard)  # noqa: SIM115
    except OSError as error:
        raise UsageError(f"cannot write {name}: {error.strerror}") from error
    try:
        yield Output(stream, name)
    finally:
        with suppress(OSError):  # only bytes that `write` has already reported can be left
            stream.close()


def _same_regular_file(first: str | int, second: Path | int) -> bool:
    try:
        found = os.stat(first)
        return stat.S_ISREG(found.st_mode) and os.path.samestat(found, os.stat(second))
    except OSError:
        return False
