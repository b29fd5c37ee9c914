"""Where the sentences of a text begin and end, by Wikimedia's sentencex."""

import re
from itertools import pairwise

Span = tuple[int, int]

# sentencex keeps a quotation whole, but a model drops sentences inside one as readily as outside.
_QUOTES = str.maketrans(dict.fromkeys('"\u201c\u201d\u201e\u00ab\u00bb', " "))
_CLOSING = re.compile("[\"\u201c\u201d\u00ab\u00bb')\\]]*(?=\\s|$)|[\u201d\u300d\u300f]*")
MAY_END_INSIDE = re.compile(r"[^\w ,'-].*\w", re.S)
# Abbreviations that sentencex lacks, and those that often end a sentence but not before a number
_NO_END = re.compile(r"(?i)\b(approx|ca|esp|incl|excl|est|ms|vs|max|min|tel)\.\Z")


def sentence_spans(text: str, language: str | None = None) -> list[Span]:
    """Without the white space between them. `language` is a code such as de; the default is en."""
    import sentencex

    cuts, unquoted = [0], text.translate(_QUOTES)
    for sentence in sentencex.get_sentence_boundaries(language or "en", unquoted)[:-1]:
        end = sentence["start_index"] + len(sentence["text"].rstrip())
        end += len(closing[0]) if (closing := _CLOSING.match(text, end)) else 0
        before, after = text[max(0, end - 9) : end], text[end : end + 40].lstrip()[:1]
        is_abbreviated = _NO_END.search(before) and (after.isdigit() or before.endswith("Ms."))
        goes_on = after.islower() and not before.endswith((".", "!", "?"))  # "Why?" he asked.
        if end > cuts[-1] and not is_abbreviated and not goes_on:
            cuts.append(end)
    spans = (trimmed(text, *span) for span in pairwise([*cuts, len(text)]))
    return [(start, end) for start, end in spans if start < end]


def unwrapped(text: str) -> str:
    """Without the line breaks that only wrap a sentence. A list of words has no sentence."""
    end = max(map(text.rfind, ".!?"))

    def spaced(found: re.Match[str]) -> str:
        return " " if found.end() < end and text[found.end()].islower() else found[0]

    return re.sub(r"(?<=[\w,;]) *+\r?\n *+", spaced, text)


def trimmed(text: str, start: int, end: int) -> Span:
    part = text[start:end]
    return start + len(part) - len(part.lstrip()), start + len(part.rstrip())
