"""The progress bar, which is drawn on stderr and leaves no trace."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from rich.progress import Progress


class ProgressBar:
    def __init__(self, visible: bool, total: int | None) -> None:
        self._bar = _make_bar(total) if visible else None

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar:
            self._bar.stop()

    def advance(self, lines: int) -> None:
        if self._bar:
            self._bar.advance(self._bar.task_ids[0], lines)

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """Clear the bar while something else writes to the terminal."""
        self.__exit__()
        yield
        self.__enter__()


def _make_bar(total: int | None) -> Progress:
    from rich import console, progress  # a pipe should not pay for this import

    bar = progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("lines"),
        progress.TimeRemainingColumn() if total else progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        speed_estimate_period=600,  # whole batches finish at once, and far apart
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task("", total=total)
    return bar
