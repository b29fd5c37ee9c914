"""Progress through work that has several stages."""

from collections.abc import Callable

StageProgress = Callable[[str, int, int], None]  # the stage, its lines done, its lines in all


def start_stage(progress: StageProgress, stage: str, total: int) -> Callable[[int], None]:
    """-> what to call with each further number of lines done"""
    done = 0

    def advance(lines: int) -> None:
        nonlocal done
        done += lines
        progress(stage, done, total)

    advance(0)
    return advance
