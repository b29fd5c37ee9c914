"""Opening a command's input and output."""

import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import BufferedIOBase, FileIO
from pathlib import Path

from beamcli.errors import InputError, UsageError
from beamcli.io.files import check_writable
from beamcli.io.lines import check_encoding, open_file, read_lines
from beamcli.io.output import Output
from beamcli.io.parallel import check_parallel, within_limit
from beamcli.text.tidying import tidy

_STDIN, _STDOUT = 0, 1
InUse = dict[Path | int, str]  # the files that must not be overwritten, each with its role


def is_standard(path: Path | None) -> bool:
    return path is None or str(path) == "-"


def input_name(path: Path | None) -> str:
    return "stdin" if is_standard(path) else str(path)


def open_input(path: Path | None) -> BufferedIOBase:
    try:
        return open(_STDIN, "rb", closefd=False) if is_standard(path) else open_file(str(path))
    except OSError as error:
        hint = "; sentences go on stdin or in a file" if " " in input_name(path) else ""
        raise InputError(f"cannot read {input_name(path)}: {error.strerror}{hint}") from error


def read_parallel(
    source: Path | None, references: Sequence[Path], encoding: str, long_sources: bool
) -> tuple[list[str], list[list[str]], InUse]:
    """The source's lines and each reference's, checked against each other.

    `long_sources` lets through those over the limit, for the caller to cut or skip.
    """
    check_encoding(encoding)
    paths = [source, *references]
    if sum(map(is_standard, paths)) > 1:
        raise UsageError("only one of the source and the references can come from stdin")
    texts: list[list[str]] = []
    for path in paths:
        with open_input(path) as stream:
            try:
                lines = map(tidy, read_lines(stream, encoding))
                texts.append(list(lines if long_sources and not texts else within_limit(lines)))
            except InputError as error:
                line = f", line {error.line}" if error.line else ""
                raise InputError(f"{input_name(path)}{line}: {error.message}") from None
    check_parallel(texts[0], texts[1:], [input_name(path) for path in paths])
    in_use = {_file(path): "reference" for path in references} | {_file(source): "input"}
    return texts[0], texts[1:], in_use


def files_in_use(by_role: Mapping[str, Sequence[Path]]) -> InUse:
    if sum(is_standard(path) for paths in by_role.values() for path in paths) > 1:
        raise UsageError("only one of the files can come from stdin")
    return {_file(path): role for role, paths in by_role.items() for path in paths}


def path_or_stdin(path: Path) -> Path | BufferedIOBase:
    return open_input(path) if is_standard(path) else path


def _file(path: Path | None) -> Path | int:
    return _STDIN if path is None or is_standard(path) else path


def check_output(path: Path | None, in_use: InUse) -> None:
    """Before long work, and without touching the file: a run that fails leaves the old one."""
    if path is not None and not is_standard(path) and (path.is_dir() or not path.exists()):
        check_writable(path)
    _refuse_overwriting(path, in_use)


def _refuse_overwriting(path: Path | None, in_use: InUse) -> None:
    name, target = _output_file(path)
    for other, role in in_use.items():
        if _same_regular_file(target, other):
            raise UsageError(f"{name} is also the {role}; write to another file")


def _output_file(path: Path | None) -> tuple[str, str | int]:
    return ("stdout", _STDOUT) if is_standard(path) else (str(path), str(path))


@contextmanager
def open_output(path: Path | None, in_use: InUse, mode: str = "w") -> Iterator[Output]:
    _refuse_overwriting(path, in_use)
    name, target = _output_file(path)
    try:
        stream = FileIO(target, mode, closefd=target != _STDOUT, opener=_open_locked)
    except OSError as error:
        raise UsageError(f"cannot write {name}: {error.strerror}") from error
    with stream:
        sink = Output(stream, name, is_ours=target != _STDOUT)
        yield sink
        if name.endswith(".gz") and os.fstat(stream.fileno()).st_size == 0:
            sink.write("")  # a file of no bytes is not gzip


def _open_locked(path: str, flags: int) -> int:
    """A file that another job is writing is refused before it is emptied."""
    descriptor = os.open(path, flags & ~os.O_TRUNC, 0o666)
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        if _is_locked(descriptor):
            os.close(descriptor)
            raise UsageError(f"another job is writing {path}")
        if flags & os.O_TRUNC:
            os.ftruncate(descriptor, 0)
    return descriptor


def _is_locked(descriptor: int) -> bool:
    """If it is not, this process holds the lock until it closes the file."""
    try:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (ImportError, OSError) as error:  # Windows and some network file systems have no locks
        return isinstance(error, BlockingIOError)
    return False


def _same_regular_file(first: str | int, second: Path | int) -> bool:
    try:
        found = os.stat(first)
        return stat.S_ISREG(found.st_mode) and os.path.samestat(found, os.stat(second))
    except OSError:
        return False
