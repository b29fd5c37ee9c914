"""All the sequences of tokens in which a search could write one text."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate

from beamcli.search.trace import ENDED, Spellings

_OPAQUE = "\0"  # stands for a token that is no text by itself, such as a part of a character


def spellings_of(
    ids: tuple[int, ...], token_texts: Sequence[str], stops: Sequence[str]
) -> Spellings:
    """Of what `ids` write. Their last is the end token, for which any stop text may stand."""
    by_text = defaultdict[str, list[int]](list)
    for token, text in enumerate(token_texts):
        if text and "\ufffd" not in text:
            by_text[text].append(token)
    texts, longest = sorted(by_text) if stops else [], max(map(len, by_text), default=0)
    pieces = [token_texts[t] if token_texts[t] in by_text else _OPAQUE for t in ids[:-1]]
    # An output's first space is dropped, so it may have one or not.
    space = "" if "".join(pieces).startswith(" ") else " "
    body = space + "".join(pieces)
    tails = [gap + stop for stop in stops for gap in ("", " ")]
    begun = sorted({tail[:size] for tail in tails for size in range(1, len(tail))})
    # A state is a place in the body, or after it the start of a stop text.
    after = {tail: len(body) + at for at, tail in enumerate(["", *begun])}

    def steps(place: int, written: str) -> Iterator[tuple[str, int]]:
        left = body[place : place + longest]
        yield from ((left[:size], place + size) for size in range(1, len(left) + 1))
        for tail in tails if place + len(left) == len(body) else ():
            if tail.startswith(written):
                rest = tail[len(written) :]
                for size in range(1, len(rest)):
                    yield left + rest[:size], after[written + rest[:size]]
                following = (texts[at] for at in range(bisect_left(texts, left + rest), len(texts)))
                for text in following:
                    if not text.startswith(left + rest):
                        break
                    yield text, ENDED

    states = [(place, "") for place in range(len(body) + 1)] + [(len(body), t) for t in begun]
    edges = [
        {token: to for text, to in steps(*state) for token in by_text.get(text, ())}
        for state in states
    ]
    edges[0] |= edges[1]
    ends = [*accumulate(map(len, pieces), initial=len(space))][1:]
    for token, start, end in zip(ids, [0, *ends], [*ends, ENDED], strict=True):
        edges[start][token] = end
    return Spellings(ids, edges, len(body))
