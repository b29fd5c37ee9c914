"""Whether a vocabulary can write any output of a grammar."""

import heapq
from collections import Counter
from itertools import count
from typing import Any

from beamcli.errors import InputError
from beamcli.text.token_bytes import TokenBytes

_ENDING_SOONEST = b'"}],:0 '  # in JSON
_MOST_STATES, _MOST_BRANCHES, _MOST_REPEATS = 2000, 100, 50
_ALL_OF_UTF8 = 243  # bytes


def check_writable(matcher: Any, vocabulary: TokenBytes) -> None:
    """It is refused if the same search finds an output byte by byte, and none in its tokens."""
    if matcher.is_error():
        raise InputError(f"the grammar cannot be used: {matcher.get_error()[:300]}")
    real, every = len(vocabulary.written), len(vocabulary.tokens)
    if len({text for text in vocabulary.written if len(text) == 1}) >= _ALL_OF_UTF8:
        return
    if _some_output(matcher, vocabulary, range(real)) is None:
        output = _some_output(matcher, vocabulary, range(real, every))
        if output is not None:
            known = set(b"".join(vocabulary.written).decode(errors="ignore"))
            lacking = next((f", as it has no {c!r}" for c in output if c not in known), "")
            raise InputError(
                f"the model's vocabulary cannot write a matching output such as {output[:60]!r}"
                + lacking
            )


def _some_output(matcher: Any, vocabulary: TokenBytes, tokens: range) -> str | None:
    """Depth first, but a state's branches wait the longer, the more often its mask was seen."""
    texts, seen, order = vocabulary.tokens, Counter[bytes](), count(0, -1)
    ranks = {t: (len(texts[t]), (_ENDING_SOONEST + texts[t]).find(texts[t][0])) for t in tokens}
    waiting: list[Any] = [(0, 0, matcher, [], b"")]
    for _ in range(_MOST_STATES):
        if not waiting:
            break
        _, _, parent, step, text = heapq.heappop(waiting)
        state = parent.deep_copy()
        if state.consume_tokens(step) and state.is_accepting():
            return text.decode(errors="replace")
        mask = vocabulary.mask(state)[tokens.start : tokens.stop]
        seen[key := mask.tobytes()] += 1
        allowed = (mask.nonzero()[0] + tokens.start).tolist()
        branches = heapq.nsmallest(_MOST_BRANCHES, allowed, ranks.__getitem__)
        for place, token in reversed(list(enumerate(branches))):
            wait = seen[key] if place or seen[key] > _MOST_REPEATS else 0
            heapq.heappush(waiting, (wait, next(order), state, [token], text + texts[token]))
    return None
