"""The table that tells a search, token by token, when an output has reached a stop text."""

from collections.abc import Sequence

import numpy as np

from beamcli.search.rules import StopTexts


def stop_rule(stops: Sequence[str], token_texts: Sequence[str]) -> StopTexts:
    """A state is the longest end of the output that begins a stop text (Aho and Corasick, 1975)."""
    begun = sorted({stop[:size] for stop in stops for size in range(len(stop))})
    states = {text: state for state, text in enumerate(begun, 1)}
    letters = {letter: code for code, letter in enumerate(set("".join(stops)), 1)}

    def state_after(text: str) -> int:
        ends = (text[start:] for start in range(len(text) + 1))
        return 0 if text.endswith(tuple(stops)) else states[next(e for e in ends if e in states)]

    rows = ([1, *(state_after(text + letter) for letter in letters)] for text in begun)
    by_letter = np.array([[0] * (len(letters) + 1), *rows], np.int16)
    texts = [*token_texts, ""]  # the last stands for any token beyond the vocabulary
    table = np.arange(len(by_letter), dtype=np.int16)[:, None].repeat(len(texts), 1)
    tokens, place = list(range(len(texts))), 0
    while tokens := [token for token in tokens if len(texts[token]) > place]:
        codes = [letters.get(texts[token][place], 0) for token in tokens]
        table[:, tokens], place = by_letter[table[:, tokens], codes], place + 1
    return StopTexts(table)
