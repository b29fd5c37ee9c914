"""Writing a file whole or not at all, and telling whether one has changed."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from beamcli.errors import RunError, UsageError


def check_writable(path: Path) -> None:
    """For a file that comes at the end of long work: fail before that work."""
    if not path.parent.is_dir():
        raise UsageError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise UsageError(f"cannot write {path}: it is not a regular file")
    if not os.access(path.parent, os.W_OK):
        raise UsageError(f"cannot write {path}: its folder is read-only")


def content_hash(path: str | os.PathLike[str]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]


class ListedFiles:
    """A running hash of the files that an input's lines name. It is empty until one is added."""

    def __init__(self) -> None:
        self.hash = ""

    def add(self, path: str) -> None:
        content = "unreadable"
        with suppress(OSError):  # its reader says what is wrong
            content = content_hash(path) if os.path.isfile(path) else content
        self.hash = hashlib.sha256(f"{self.hash} {content}".encode()).hexdigest()[:16]


def version(path: str) -> object:
    """Changes when the file does."""
    with suppress(OSError):  # its reader says what is wrong
        found = os.stat(path)
        return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
    return None


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot make the folder {path}: {error.strerror}") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` if all goes well."""
    try:
        with tempfile.TemporaryDirectory(prefix=".beamcli-", dir=path.parent) as folder:
            partial = Path(folder, "partial")
            yield partial
            partial.replace(path)
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror}") from error
