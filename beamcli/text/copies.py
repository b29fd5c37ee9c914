"""The three degrees to which an output can repeat its source."""

from collections import Counter

from beamcli.text.masking import QUOTES
from beamcli.text.words import WORD, one_spacing

_LEAST_WORDS, _COPIED_SHARE = 4, 0.8
_MARKS = QUOTES + ".,;:!?()"


def is_same(source: str, output: str) -> bool:
    """What --exclude-source forbids."""
    return one_spacing(source) == one_spacing(output)


def is_copy(source: str, output: str) -> bool:
    """What is counted over a corpus: more than half of the output's words are its source's."""
    source_words, words = set(source.split()), output.split()
    return 2 * sum(word in source_words for word in words) > len(words)


def is_untranslated(source: str, output: str) -> bool:
    """What one translation is repaired and warned of. Names such as "Tom." are rightly copied."""
    return _is_mostly_copied(source, output) or not _clauses(source).isdisjoint(_clauses(output))


def copied_words(source: str, output: str) -> list[str]:
    """Those in lower case, which are no names."""
    source_words = set(WORD.findall(source))
    return [word for word in WORD.findall(output) if word.islower() and word in source_words]


def _is_mostly_copied(source: str, output: str) -> bool:
    source_words, words = (WORD.findall(text) for text in (source, output))
    copied = list((Counter(words) & Counter(source_words)).elements())
    # Among two or three words, a short one may belong to both languages, as "in" does.
    least = 1 if len(words) >= _LEAST_WORDS else 4
    has_more_than_names = any(word[0].islower() and len(word) >= least for word in copied)
    return len(words) > 1 and len(copied) >= _COPIED_SHARE * len(words) and has_more_than_names


def _clauses(text: str) -> set[tuple[str, ...]]:
    """Runs of words of which none is a name. A quotation is often left as it is."""
    words = [word.strip(_MARKS) for word in text.split()]
    runs = zip(*(words[start:] for start in range(_LEAST_WORDS)), strict=False)
    return {run for run in runs if all(word.islower() and word[0].isalpha() for word in run)}
