"""Opening a command's input and output."""

import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from io import BufferedReader, BufferedWriter
from pathlib import Path

from beamcli.errors import InputError, RunError, UsageError
from beamcli.files import check_writable
from beamcli.text.lines import check_encoding, read_lines
from beamcli.text.parallel import check_parallel, tidied

_STDIN, _STDOUT = 0, 1
InUse = dict[Path | int, str]  # the files that must not be overwritten, each with its role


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


def read_parallel(
    source: Path | None, references: Sequence[Path], encoding: str
) -> tuple[list[str], list[list[str]], InUse]:
    """The source's lines and each reference's, checked against each other."""
    check_encoding(encoding)
    paths = [source, *references]
    if sum(map(_is_standard, paths)) > 1:
        raise UsageError("only one of the source and the references can come from stdin")
    texts = []
    for path in paths:
        with open_input(path) as stream:
            try:
                texts.append(tidied(read_lines(stream, encoding)))
            except InputError as error:
                raise InputError(f"{input_name(path)}: {error}") from None
    check_parallel(texts[0], texts[1:], [input_name(path) for path in paths])
    in_use = {_file(path): "reference" for path in references} | {_file(source): "input"}
    return texts[0], texts[1:], in_use


def files_in_use(by_role: Mapping[str, Sequence[Path]]) -> InUse:
    if sum(_is_standard(path) for paths in by_role.values() for path in paths) > 1:
        raise UsageError("only one of the files can come from stdin")
    return {_file(path): role for role, paths in by_role.items() for path in paths}


def path_or_stdin(path: Path) -> Path | BufferedReader:
    return open_input(path) if _is_standard(path) else path


def _file(path: Path | None) -> Path | int:
    return _STDIN if path is None or _is_standard(path) else path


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


def check_output(path: Path | None, in_use: InUse) -> None:
    """Before long work, and without touching the file: a run that fails leaves the old one."""
    if path is not None and not _is_standard(path) and (path.is_dir() or not path.exists()):
        check_writable(path)
    _refuse_overwriting(path, in_use)


def _refuse_overwriting(path: Path | None, in_use: InUse) -> None:
    name, target = _output_file(path)
    for other, role in in_use.items():
        if _same_regular_file(target, other):
            raise UsageError(f"{name} is also the {role}; write to another file")


def _output_file(path: Path | None) -> tuple[str, str | int]:
    return ("stdout", _STDOUT) if _is_standard(path) else (str(path), str(path))


@contextmanager
def open_output(path: Path | None, in_use: InUse) -> Iterator[Output]:
    _refuse_overwriting(path, in_use)
    name, target = _output_file(path)
    try:
        stream = open(target, "wb", closefd=target != _STDOUT)  # noqa: SIM115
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
