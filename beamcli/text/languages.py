"""Languages, which each model, file format and user spells in their own way."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

Languages = tuple[str | None, str | None]  # of the source and the target, as short codes

_NAME = r"((?:(?:Brazilian|European|Simplified|Traditional) )?[^\W\d_]{3,})"
_FROM = re.compile(rf"(?i)\b{_NAME}(?: text| sentence)? (?:in)?to\b|\bfrom {_NAME}")
_INTO = re.compile(rf"(?i)\b(?:in)?to {_NAME}")
_LABEL = re.compile(rf"{_NAME} ?:")
_TAG = re.compile(r"<2([a-z_]{2,9})>|>>(\w+)<<")  # of MADLAD-400, and of OPUS-MT
# langcodes knows thousands of names, and among the rarest are words such as "The" and "Answer".
_LEAST_SPEAKERS = 200_000


@lru_cache(1024)
def _parsed(text: str) -> Any:
    import langcodes  # too slow an import for a run that names no language

    text = text.strip("_<> ")
    if langcodes.tag_is_valid(text):
        return langcodes.get(text).prefer_macrolanguage()
    return _named(text)


@lru_cache(1024)
def _named(name: str) -> Any:
    import langcodes

    try:
        return langcodes.find(name, "en")
    except LookupError:
        return None


def short_code(text: str | None) -> str | None:
    """de, for de, deu, deu_Latn, de-DE or German. None if it is no language."""
    return found.language if text and (found := _parsed(text)) else None


def name_of(code: str) -> str:
    return found.language_name() if (found := _parsed(code)) else code


def closest_code(wanted: str, codes: Iterable[str]) -> str | None:
    """The one of a model's codes that means the same language in the same script."""
    if not (asked := _parsed(wanted)):
        return None
    usual = asked.maximize()

    def distance(code: str) -> tuple[bool, ...]:
        found = _parsed(code)
        # NLLB has a dozen kinds of Arabic, of which only one is what "ar" stands for.
        return found.maximize().territory != usual.territory, found.territory is not None

    alike = [code for code in codes if short_code(code) == asked.language]
    written = [code for code in alike if _parsed(code).maximize().script == usual.script]
    return min(written or ([] if asked.script else alike), key=distance, default=None)


def languages_in(prompt: str) -> Languages:
    """Those that it names, as in "translate English to German: " or "English: … German:"."""
    if tag := _TAG.search(prompt):
        return None, short_code(tag[1] or tag[2])
    sources, targets, labels = (_codes(pattern, prompt) for pattern in (_FROM, _INTO, _LABEL))
    if not targets and len(set(labels)) == 2:
        return labels[-2], labels[-1]
    return next(iter(sources), None), next(iter(targets), None)


def _codes(pattern: re.Pattern[str], prompt: str) -> list[str]:
    found = (_named(match[match.lastindex or 0]) for match in pattern.finditer(prompt))
    return [one.language for one in found if one and one.speaking_population() >= _LEAST_SPEAKERS]
