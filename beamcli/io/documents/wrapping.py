"""Sharing a text out over several lines or subtitles."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

from beamcli.io.documents.blanking import blanked
from beamcli.text.masking import LETTER
from beamcli.text.words import PAUSE

TAG = re.compile(r"</?[A-Za-z][^<>]*>|\{\\[^{}]*\}")  # as <i> or a subtitle's {\an8}

MayBreak = Callable[[str, int], bool]  # before this place of a blanked text


def before_letter(text: str, at: int) -> bool:
    """Any other character might begin a block of Markdown."""
    return text[at - 1] == " " and bool(LETTER.match(text, at))


def unbreakable_parts(text: str, may_break: MayBreak, whole_pairs: bool = False) -> list[str]:
    """Each with the space after it."""
    free = blanked(text, whole_pairs=whole_pairs)
    cuts = [at for at in range(1, len(text)) if may_break(free, at)]
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]


def shared_out(words: Sequence[str], shares: Sequence[int], leeway: float = 0) -> list[str]:
    """A text for each share, in proportion to it, or for each word if there are too few.

    A cut moves by up to `leeway` of a share to follow a punctuation mark.
    """
    if len(words) <= len(shares):
        return [word.rstrip(" ") for word in words]
    shown = [TAG.sub("", word) for word in words]
    places, cuts = [0, *accumulate(map(len, shown))], [0]
    scale = places[-1] / sum(shares)
    for index, taken in enumerate(accumulate(shares[:-1]), 1):
        goal, reach = taken * scale, leeway * scale * min(shares[index - 1 : index + 1])
        lowest, highest = cuts[-1] + 1, len(words) - len(shares) + index
        first = min(max(bisect_left(places, goal - reach) - 2, lowest), highest)
        last = min(max(bisect_left(places, goal + reach) + 1, lowest), highest)
        costs = (
            (abs(places[cut] - goal) - reach * bool(PAUSE.search(shown[cut - 1])), cut)
            for cut in range(first, last + 1)
        )
        cuts.append(min(costs)[1])
    return ["".join(words[a:b]).rstrip(" ") for a, b in pairwise([*cuts, len(words)])]


def rewrapped(text: str, count: int, may_break: MayBreak = before_letter) -> list[str]:
    """In `count` lines of about one length, or in fewer if there is no safe place to break."""
    return shared_out(unbreakable_parts(text, may_break), [1] * count)
