"""What each search of a line would have to write, for the line's output to be a given text.

The pipeline cuts a line, swaps pieces for stand-ins and mends what the model wrote. All of that
shows in how the output differs from the model's own texts, and is undone in the same way.
"""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, pairwise

from beamcli.text.sentences import sentence_spans

_UNITS = re.compile(r"(?s)[^\W\u2e80-\u9fff]+|.")


def cut_like(parts: Sequence[str], text: str, language: str | None) -> list[str]:
    """The text in as many parts, each of which answers to one of these."""
    if len(parts) == 1:
        return [text.strip()]
    sentences = sentence_spans(text, language)
    if len(sentences) == len(parts) == len(sentence_spans(" ".join(parts), language)):
        return [text[start:end] for start, end in sentences]
    lists, units = [_UNITS.findall(f"{part} ") for part in parts], _UNITS.findall(text)
    blocks = _matcher([unit for found in lists for unit in found], units).get_opcodes()
    cuts = [0]
    for end in accumulate(map(len, lists[:-1])):
        _, first, last, start, stop = next(block for block in blocks if block[2] >= end)
        cut = start + round((end - first) * (stop - start) / max(last - first, 1))
        while 0 < cut < len(units) and not units[cut - 1].isspace() and units[cut].isascii():
            cut += 1
        cuts.append(max(cut, cuts[-1]))
    return ["".join(units[start:end]).strip() for start, end in pairwise([*cuts, len(units)])]


def as_written(wanted: str, output: str, written: str) -> str:
    """What the model must write for `wanted`, given that `written` became `output`."""
    if output.isupper() and not written.isupper():
        cased = {word.upper(): word for word in re.findall(r"\w+", written)}
        wanted, output = (
            re.sub(r"\w+", lambda word: cased.get(word[0], word[0].lower()), text)
            for text in (wanted, output)
        )
    if written.endswith((".", ":", "\u3002")) and not output.endswith(written[-1]):
        ending, written = written[-1], written[:-1]  # which the source lacks
    else:
        ending = ""
    swaps = dict[str, list[str]]()
    for shown, own in _swaps(output.split(), written.split()):
        swaps.setdefault(shown, []).append(own)

    def swapped(found: re.Match[str]) -> str:
        owns = swaps[found[0]]  # a piece that occurs twice has two stand-ins
        return owns.pop(0) if len(owns) > 1 else owns[0]

    if swaps:
        wanted = re.sub("|".join(map(re.escape, sorted(swaps, key=len)[::-1])), swapped, wanted)
        wanted = re.sub(" +", " ", wanted).strip()
    return wanted if wanted.endswith((".", "!", "?", ending)) else wanted + ending


def _swaps(output: list[str], written: list[str]) -> Iterator[tuple[str, str]]:
    """Each piece of the output that the model did not write, with what it wrote in its place."""
    for kind, first, last, start, stop in _matcher(output, written).get_opcodes():
        shown, own = output[first:last], written[start:stop]
        if len(shown) != len(own):
            shown, own = [" ".join(shown)], [" ".join(own)]
        for piece, word in zip(shown, own, strict=True) if kind != "equal" else ():
            while piece and word and piece[-1] == word[-1] and not word[-1].isalnum():
                piece, word = piece[:-1], word[:-1]
            while piece and word and piece[0] == word[0] and not word[0].isalnum():
                piece, word = piece[1:], word[1:]
            if piece.isalpha() and word.isalpha() and set(word) <= set(piece):
                continue  # a letter that a repair filled in
            if word and word in piece:  # between tags
                yield from ((tag, "") for tag in piece.split(word, 1) if tag)
            elif piece:
                yield piece, word


def _matcher(first: list[str], second: list[str]) -> SequenceMatcher[str]:
    return SequenceMatcher(None, first, second, autojunk=len(second) > 1000)
