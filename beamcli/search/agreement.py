"""What is already certain of a search that is still running."""

from itertools import takewhile


def agreed(contenders: list[list[int]]) -> list[int]:
    """The tokens that all begin with. Every output is one of them, or extends one."""
    columns = map(set, zip(*contenders, strict=False))
    return [token for (token,) in takewhile(lambda column: len(column) == 1, columns)]
