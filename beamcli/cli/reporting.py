"""What goes to stderr, and the exit code."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from beamcli.errors import BeamcliError, RunError, last_line
from beamcli.text.tidying import printable

log = logging.getLogger("beamcli")

_INTERRUPTED, _READER_GONE, _TERMINATED = 130, 141, 143


def tell(line: str) -> None:
    if sys.stderr is not None:  # print would fall back on stdout, which is for data
        print(printable(line), file=sys.stderr)


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
        tell(f"beamcli: {level}{record.getMessage()}")


def on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """By an exception, so that workers are stopped and temporary files removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(_TERMINATED))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def reporting(quiet: bool) -> Iterator[None]:
    """Run a command's body. Every failure becomes one message and an exit code."""
    log.handlers, log.propagate = [_Stderr()], False
    log.setLevel(logging.ERROR if quiet else logging.INFO)
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if quiet or not on_terminal():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        with _exiting_on_sigterm():
            yield
    except typer.Exit:
        raise
    except BeamcliError as error:
        log.error("%s%s", "" if error.line is None else f"{error.file}, ", error)
        raise typer.Exit(error.exit_code) from None
    except BrokenPipeError:
        raise typer.Exit(_READER_GONE) from None
    except KeyboardInterrupt:
        raise typer.Exit(_INTERRUPTED) from None
    except Exception as error:  # out of memory, a failing disk, or a fault of ours
        log.error("unexpected %s: %s", type(error).__name__, last_line(error))
        raise typer.Exit(RunError.exit_code) from None
