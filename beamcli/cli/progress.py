"""The progress bar, which is drawn on stderr and leaves no trace."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from beamcli.progress import Progress, whole_lines

if TYPE_CHECKING:
    from rich import progress

_BESIDE_THE_LABEL = 42  # columns for a short bar, the count and the time


class ProgressBar(Progress):
    def __init__(self, is_visible: bool) -> None:
        self.is_visible, self._bar = is_visible, _make_bar() if is_visible else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.hide()

    def start(self, total: int | None) -> None:
        self.update("", 0, total)

    def advance(self, lines: float) -> None:
        if self._bar:
            self._bar.advance(self._bar.task_ids[0], lines)
            self._show()

    def update(self, stage: str, done: int, total: int | None) -> None:
        if self._bar:
            from rich.progress import TimeRemainingColumn

            if total and not done:
                self._bar.columns = (*self._bar.columns[:-1], TimeRemainingColumn())
            change = self._bar.update if done else self._bar.reset
            room = max(self._bar.console.width - _BESIDE_THE_LABEL, 10)
            stage = stage if len(stage) <= room else f"{stage[: room - 9]}…{stage[-8:]}"
            change(self._bar.task_ids[0], description=stage, completed=done, total=total)
            self._show()

    def hide(self) -> None:
        """Until the next advance, so that the next program in a pipe can print undisturbed too."""
        if self._bar and self._bar.live.is_started:
            self._bar.stop()

    def _show(self) -> None:
        if self._bar:
            self._bar.start()
            self._bar.console.show_cursor()  # a killed process could not bring it back


def _make_bar() -> progress.Progress:
    from rich import console, progress  # a pipe should not pay for this import

    class Count(progress.ProgressColumn):
        def render(self, task: progress.Task) -> str:
            if task.total == 1:  # as for one recording
                return f"{task.percentage:3.0f}%"
            total = "?" if task.total is None else str(int(task.total))
            return f"{whole_lines(task.completed):{len(total)}}/{total} lines"

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        Count(),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        speed_estimate_period=600,  # whole batches finish at once, and far apart
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task("", total=None)
    return bar
