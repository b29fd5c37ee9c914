"""The progress bar, which is drawn on stderr and leaves no trace."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from rich.progress import Progress


class ProgressBar:
    def __init__(self, visible: bool, total: int | None) -> None:
        self._bar = _make_bar(total) if visible else None

    def __enter__(self) -> Self:
        self._show()
        return self

    def __exit__(self, *exception: object) -> None:
        self.hide()

    def advance(self, lines: int) -> None:
        if self._bar:
            self._bar.advance(self._bar.task_ids[0], lines)
            self._show()

    def update(self, stage: str, done: int, total: int) -> None:
        if self._bar:
            change = self._bar.update if done else self._bar.reset
            change(self._bar.task_ids[0], description=stage, completed=done, total=total)

    def hide(self) -> None:
        """Until the next advance, so that the next program in a pipe can print undisturbed too."""
        if self._bar and self._bar.live.is_started:
            self._bar.stop()

    def _show(self) -> None:
        if self._bar:
            self._bar.start()
            self._bar.console.show_cursor()  # a killed process could not bring it back


def _make_bar(total: int | None) -> Progress:
    from rich import console, progress  # a pipe should not pay for this import

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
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
