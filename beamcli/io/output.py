"""Writing whole lines, whatever stops the program."""

import gzip
import os
import select
import signal
import stat
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from io import FileIO

from beamcli.errors import RunError

_ATOMIC = getattr(select, "PIPE_BUF", 512)  # a pipe takes so many bytes whole, or not at all


class Output:
    """UTF-8 whatever the locale, and unbuffered: a reader may be waiting for the answer."""

    def __init__(self, stream: FileIO, name: str, is_ours: bool) -> None:
        self.stream, self._name, self._is_ours = stream, name, is_ours
        self._is_file = stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
        self.is_terminal = stream.isatty()

    def write(self, text: str) -> bytes:
        """-> the bytes that it became"""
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
