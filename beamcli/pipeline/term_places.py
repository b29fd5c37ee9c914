"""Finding the place of a term that a search has put off until after the sentence's end."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from beamcli.text.sources import Source
from beamcli.text.targets import TargetDecoder

if TYPE_CHECKING:
    from beamcli.text.alignment import Attention

# A full stop after a short word or a number may only end an abbreviation or an ordinal.
_SENTENCE_END = re.compile(
    r"""(?:(?<=[^\W\d_]{3})\.|[!?])["'\u201c\u201d\u00bb)]*\s|[\u3002\uff01\uff1f](?=.)"""
)
_FINAL_MARK = re.compile(r"""\s*[.!?\u3002\uff01\uff1f]+["'\u201c\u201d\u00bb)]*""")
_ALIKE = 0.3  # the attention that two words share, if they translate the same


def late_terms(source: Source, ids: Sequence[int], targets: TargetDecoder) -> Iterator[range]:
    """The places of the user's terms that stand in a sentence which the source does not have."""
    stand_ins = {(token,) for token, _ in source.guards}
    for term in set(source.terms) - stand_ins:
        starts = (at for at in range(len(ids)) if tuple(ids[at : at + len(term)]) == term)
        if (start := next(starts, 0)) > len(source.prefix):
            ends = _SENTENCE_END.findall(targets.written(ids[:start]) + " ")
            read = f"{targets.written(source.prefix)} {source.text.rstrip()}"
            if len(ends) > len(_SENTENCE_END.findall(read)):
                yield range(start, start + len(term))


def place_of_rival(sentence: "Attention", term: range) -> int | None:
    """The first token of an earlier word that translates what the term does."""
    import numpy as np

    shares = sentence.weights / (sentence.weights.sum(1, keepdims=True) + 1e-9)
    shares[:, [not any(map(str.isalnum, text)) for text in sentence.source]] = 0
    common = np.minimum(shares[: term.start], shares[term.start : term.stop].mean(0)).sum(1)
    if common.max() < _ALIKE:
        return None
    starts = [at for at, text in enumerate(sentence.output) if text[:1].isspace() or not at]
    return max(at for at in starts if at <= common.argmax()) if starts[1:] else int(common.argmax())


def final_marks(targets: TargetDecoder) -> list[int]:
    return [token for token, text in enumerate(targets.added_texts) if _FINAL_MARK.fullmatch(text)]
