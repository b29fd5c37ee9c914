"""Telling a caller how far work has come."""

from collections.abc import Callable

StageProgress = Callable[[str, int, int], None]  # the stage, its lines done, its lines in all


class Progress:
    """Follows a job on a file. This one shows nothing."""

    is_visible = False  # if so, a regular file's lines are counted first

    def start(self, total: int | None) -> None:
        """The lines to do, if that is known."""

    def advance(self, lines: float) -> None:
        """So many more are done. A recording is one line, and advances in fractions."""

    def hide(self) -> None:
        """Something is about to be printed."""


def whole_lines(done: float) -> int:
    return int(done + 1e-6)  # a line's fractions may add up to just under one


def start_stage(progress: StageProgress, stage: str, total: int) -> Callable[[float], None]:
    """-> what to call with each further number of lines done"""
    done = 0.0

    def advance(lines: float) -> None:
        nonlocal done
        done += lines
        progress(stage, whole_lines(done), total)

    advance(0)
    return advance
