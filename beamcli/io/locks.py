"""Keeping two runs from writing one file. A lock ends with its process, however that ends."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from beamcli.declaration import Name
from beamcli.errors import UsageError
from beamcli.io.inputs import is_standard


def lock(descriptor: int, name: Name) -> None:
    """Until the file is closed."""
    try:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise _taken(name) from None
    except (ImportError, OSError):  # Windows and some network file systems have no locks
        pass


@contextmanager
def claimed(path: Name | None) -> Iterator[None]:
    """For a file that comes at the end of the work. The lock is on a hidden file beside it."""
    with ExitStack() as held:
        if path and not is_standard(path) and (os.path.isfile(path) or not os.path.exists(path)):
            target = Path(os.path.realpath(path))
            with suppress(OSError), target.open("rb") as older:
                lock(older.fileno(), path)  # a job that writes lines holds the file itself
            with suppress(OSError):  # its writer says why the folder takes no file
                _hold(target.with_name(f".{target.name}.lock"), path, held)
        yield


def _hold(marker: Path, name: Name, held: ExitStack) -> None:
    if os.name != "posix":
        return
    file = held.enter_context(marker.open("ab"))
    lock(file.fileno(), name)
    if not os.fstat(file.fileno()).st_nlink:  # its last holder has only just ended
        raise _taken(name)
    held.callback(marker.unlink, missing_ok=True)


def _taken(name: Name) -> UsageError:
    return UsageError(f"another job is writing {name}")
