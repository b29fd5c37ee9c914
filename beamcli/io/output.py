"""Writing whole lines, whatever stops the program, and never over a file that is in use."""

import gzip
import os
import select
import shutil
import signal
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from io import FileIO
from pathlib import Path

from beamcli.declaration import Name
from beamcli.errors import RunError, UsageError
from beamcli.io.files import check_writable, replacing
from beamcli.io.inputs import STDIN, is_file, is_standard
from beamcli.io.locks import lock

InUse = dict[Path | int, str]  # the files that must not be overwritten, each with its role
_STDOUT = 1
_ATOMIC = getattr(select, "PIPE_BUF", 512)  # a pipe takes so many bytes whole, or not at all


class Output:
    """UTF-8 whatever the locale, and unbuffered: a reader may be waiting for the answer."""

    def __init__(self, stream: FileIO, name: str, is_ours: bool, replaces: bool = False) -> None:
        """If it `replaces` a file's content, that stays until there is something in its place."""
        self.stream, self._name, self._is_ours = stream, name, is_ours
        self._is_file = stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
        self.is_terminal = stream.isatty()
        self._is_stale = replaces and self._is_file

    def write(self, text: str) -> bytes:
        """-> the bytes that it became"""
        if self._is_stale and not text:
            return b""
        self._drop_old_content()
        data = text.encode()
        if self._name.endswith(".gz"):  # a gzip file may be several, one after another
            data = gzip.compress(data, 6, mtime=0)
        start = self.stream.tell() if self._is_file else 0
        try:
            for piece in [data] if self._is_file else _pieces(data):
                with _uninterrupted() if len(piece) > _ATOMIC else nullcontext():
                    self._write_all(piece)
        except BrokenPipeError:
            raise
        except OSError as error:
            if self._is_file and self._is_ours:
                with suppress(OSError):
                    self.stream.truncate(start)
            raise RunError(f"cannot write {self._name}: {error.strerror}") from error
        return data

    def finish(self) -> None:
        self._drop_old_content()
        if self._name.endswith(".gz") and os.fstat(self.stream.fileno()).st_size == 0:
            self.write("")  # a file of no bytes is not gzip

    def _drop_old_content(self) -> None:
        if self._is_stale:
            self.stream.truncate(0)
            self._is_stale = False

    def _write_all(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self.stream.fileno(), rest) :]


def _pieces(data: bytes) -> Iterator[bytes]:
    """Of whole lines, and atomic but for a long line. A stalled reader then delays no signal."""
    start = 0
    while start < len(data):
        end = data.rfind(b"\n", start, start + _ATOMIC) + 1 or data.find(b"\n", start) + 1
        yield data[start : end or None]
        start = end or len(data)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    if os.name != "posix":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def files_in_use(by_role: Mapping[str, Sequence[Name | None]]) -> InUse:
    files = [(path, role) for role, paths in by_role.items() for path in paths]
    if sum(is_standard(path) for path, _ in files) > 1:
        raise UsageError("only one of the files can come from stdin")
    return {STDIN if is_standard(path) else Path(str(path)): role for path, role in files}


def check_output(path: Name | None, in_use: InUse) -> None:
    """Before long work, and without touching the file: a run that fails leaves the old one."""
    if path and not is_standard(path) and (os.path.isdir(path) or not os.path.exists(path)):
        check_writable(Path(path))
    refuse_overwriting(path, in_use)


def refuse_overwriting(path: Name | None, in_use: InUse) -> None:
    name, target = _output_file(path)
    for other, role in in_use.items():
        if _same_regular_file(target, other):
            raise UsageError(f"{name} is also the {role}; write to another file")


def _output_file(path: Name | None) -> tuple[str, str | int]:
    return ("stdout", _STDOUT) if is_standard(path) else (str(path), str(path))


@contextmanager
def open_output(path: Name | None, in_use: InUse, mode: str = "w") -> Iterator[Output]:
    refuse_overwriting(path, in_use)
    name, target = _output_file(path)
    try:
        stream = FileIO(target, mode, closefd=target != _STDOUT, opener=_open_unemptied)
    except OSError as error:
        raise UsageError(f"cannot write {name}: {error.strerror}") from error
    with stream:
        if (is_ours := target != _STDOUT) and is_file(path):
            lock(stream.fileno(), name)
        sink = Output(stream, name, is_ours, replaces=is_ours and mode == "w")
        yield sink
        sink.finish()


@contextmanager
def open_whole(path: Name | None, in_use: InUse) -> Iterator[Output]:
    """For a report or a document: unless all of it is written, an older file is untouched."""
    target = None if is_standard(path) else Path(os.path.realpath(str(path)))
    exists = target is not None and os.path.exists(str(path))
    if not target or (exists and not target.is_file()) or not os.access(target.parent, os.W_OK):
        with open_output(path, in_use) as sink:  # a stream, or a file that cannot be replaced
            yield sink
        return
    with open_output(path, in_use, "a") if exists else nullcontext(), replacing(target) as partial:
        with FileIO(partial, "w") as stream:
            yield (sink := Output(stream, str(path), is_ours=True))
            sink.finish()
        if exists:
            shutil.copymode(target, partial)


def _open_unemptied(path: str, flags: int) -> int:
    return os.open(path, flags & ~os.O_TRUNC, 0o666)


def _same_regular_file(first: str | int, second: Path | int) -> bool:
    try:
        found = os.stat(first)
        return stat.S_ISREG(found.st_mode) and os.path.samestat(found, os.stat(second))
    except OSError:
        return False
