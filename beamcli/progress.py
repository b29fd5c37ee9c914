"""Telling a caller how far work has come."""

from collections.abc import Callable

StageProgress = Callable[[str, int, int], None]  # the stage, its lines done, its lines in all


class Progress:
    """Follows a job on a file. This one shows nothing."""

    is_visible = False  # if so, a regular file's lines are counted first

    def start(self, total: int | None) -> None:
        """The lines to do, if that is known."""

    def advance(self, lines: int) -> None:
        """So many more are done."""

    def hide(self) -> None:
        """Something is about to be printed."""


def start_stage(progress: StageProgress, stage: str, total: int) -> Callable[[int], None]:
    """-> what to call with each further number of lines done"""
    done = 0

    def advance(lines: int) -> None:
        nonlocal done
        done += lines
        progress(stage, done, total)

    advance(0)
    return advance
