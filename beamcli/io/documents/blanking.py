"""Which characters of a text are free, so that a line break or a marker may go beside them."""

import re
from collections.abc import Sequence

from beamcli.text.masking import BREAK, ITEM, mask

BLANK = "\ufffc"
_ENTITY = re.compile(r"&#?\w+;")


def blanked(text: str, patterns: Sequence[re.Pattern[str]] = (), whole_pairs: bool = False) -> str:
    """Of the same length, with BLANK for each character of a placeholder, a tag or the like.

    With `whole_pairs`, so is all between a pair of tags.
    """
    text = _ENTITY.sub(_blanks, text)  # mask would shorten one inside a word
    masked = mask(text, patterns, keep_pairs=True)
    shape = masked.text
    for pair in mask(text, patterns).pairs if whole_pairs else ():
        enclosed = shape[shape.index(pair.opening) : shape.index(pair.closing)]
        shape = shape.replace(enclosed, BLANK * len(masked.restored(enclosed)))
    return re.sub(
        f"{ITEM.pattern}|{BREAK.pattern}",
        lambda piece: BLANK * len(masked.restored(piece[0])),
        shape,
    )


def _blanks(match: re.Match[str]) -> str:
    return BLANK * len(match[0])
