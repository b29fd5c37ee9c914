"""Which numbers of a source its translation lacks, allowing for each language's way to write them.

A number has a set of *readings*, since 1,050 or 10.30 can mean several things. Two numbers agree if
they share a reading.
"""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from beamcli.text.languages import Languages
from beamcli.text.sentences import Span
from beamcli.text.words import is_unspaced

_NUMBER = re.compile(
    r"\d{1,2}(?::| ?h ?)[0-5]\d(?::[0-5]\d)?(?![.,]?\d)"  # a time
    r"|\d{1,3}(?:[ '\u2019\u00a0\u2009\u202f]\d{3}(?!\d))+(?:[.,]\d+)?"  # 10 000
    r"|\d+(?:[.,\u066b\u066c]\d+)*"
)
_TIME = re.compile(r"(\d{1,2})(?:(?:[:.]| ?h ?)([0-5]\d)(?::00)?)?")
_HALF_OF_DAY = re.compile(r" ?([ap])\.? ?m\b", re.I)
_HOUR_MARK = re.compile(r" ?(?:o.clock|Uhr|uur|h|heures?|horas?|ore)\b| ?[点點時时시]")
_NEXT_WORD = re.compile(r"[ \u00a0-]?([^\W\d_]+)")
_DECADE = re.compile(r"'?s\b|er")
_YEAR_BEFORE = re.compile(r"(1\d|20)\d\d[-/\u2013]$")
_SIGN = re.compile(r"(?:^|(?<=[(:=])|(?<=[^\d\s]\s))[-\u2212][$\u00a3\u20ac]?$")
_ALL_HOURS = re.compile(r"\b24/7\b(?!/)")  # which other languages put into words
_POWERS = (3, 4, 6, 8, 9, 12)  # of ten, which some language has a word for
_SHORT_SCALES = {"k": 3, "mio": 6, "mn": 6, "bn": 9, "mrd": 9}
_ABBREVIATION = 4  # letters
_STEM = 6  # letters, which tell Millionen from Milliarden
_MOST_DIGITS, _SMALL = 15, 12


class Number(NamedTuple):
    span: Span
    text: str
    readings: frozenset[object]
    values: tuple[Decimal, ...]
    power: int | None  # of the word after it, such as "million". None if that may be one.
    is_negative: bool | None  # None after a dash that may be a minus sign

    def agrees_with(self, written: "Number") -> bool:
        if self.is_negative and written.is_negative is False:
            return False
        is_same = bool(self.readings & written.readings)
        if self.power == written.power or None in (self.power, written.power):
            return is_same
        ours, theirs = ({v.scaleb(n.power or 0) for v in n.values} for n in (self, written))
        # In "5 to 10 million", a translation may give the first number its scale too.
        return bool(ours & theirs) or (is_same and not self.power)


def lost_numbers(source: str, output: str, languages: Languages) -> list[Number]:
    """Those of the source that the output has neither in digits nor in words."""
    if not (wanted := list(_numbers(source, languages[0]))):
        return []
    found = list(_numbers(output, languages[1]))
    lacking = [number for number in wanted if not _take(number, found)]
    # A date, a version or a list may be grouped otherwise, as 2020-03-12 is in 12.03.2020.
    found = [part for number in found for part in _parts(number)]
    if _ALL_HOURS.search(source) and {part.text for part in found} <= {"24", "7"}:
        lacking = [number for number in lacking if number.text not in ("24", "7")]
    return [
        number
        for number in lacking
        if not all(_take(part, found) for part in _parts(number))
        and not _is_in_words(number, output, languages[1], bool(found))
    ]


def _take(number: Number, found: list[Number]) -> bool:
    twin = next(filter(number.agrees_with, found), None)
    if twin is not None:
        found.remove(twin)
    return twin is not None


def _parts(number: Number) -> list[Number]:
    """The runs of digits of what is not one value."""
    if number.values and " " not in number.text:
        return [number]
    runs = re.findall(r"\d+", number.text)
    return [number._replace(readings=frozenset([run.lstrip("0") or "0"])) for run in runs]


def _numbers(text: str, language: str | None) -> Iterator[Number]:
    for found in _NUMBER.finditer(text):
        digits = "".join(str(unicodedata.decimal(c, c)) for c in found[0])
        digits = digits.replace("\u066b", ".").replace("\u066c", ",")
        after = text[found.end() : found.end() + 20]
        spelt = list(_values(digits)) if len(digits) <= 2 * _MOST_DIGITS else []
        readings = {digits, *spelt, *_times(digits, after)}
        if re.fullmatch(r"(19|20)\d0", digits) and _DECADE.match(after):
            readings.add(digits[2:])
        if len(digits) == 2 and (year := _YEAR_BEFORE.search(text[: found.start()][-5:])):
            readings.add(year[1] + digits)  # as in 1950-53
        values = tuple(map(Decimal, spelt))
        power, sign = _power(after, language), _sign(text[: found.start()][-12:], language)
        yield Number(found.span(), found[0], frozenset(readings), values, power, sign)


def _sign(before: str, language: str | None) -> bool | None:
    if _SIGN.search(before):
        return True
    words = (spelt.split()[0] for spelt in _spellings(-2, language))  # such as "minus"
    marks = ("-", "\u2013", "\u2212", *words)
    return None if before.rstrip(" $\u00a3\u20ac").casefold().endswith(marks) else False


def _values(digits: str) -> Iterator[str]:
    """With a point as the decimal mark, and with a comma."""
    for point, group in (r"\.", r"[^\d.]"), (",", r"[^\d,]"):
        whole = rf"\d+|[1-9]\d{{0,2}}(?:{group}\d\d)*(?:{group}\d{{3}})+"  # India has 1,00,000
        if found := re.fullmatch(rf"({whole})(?:{point}(\d+))?", digits):
            integer, fraction = re.sub(r"\D", "", found[1]).lstrip("0") or "0", found[2] or ""
            # Three decimals keep their zeros, or 1,500 would agree with 1,5.
            fraction = fraction if len(fraction) == 3 else fraction.rstrip("0")
            yield f"{integer}.{fraction}" if fraction else integer


def _times(digits: str, after: str) -> Iterator[tuple[int, int]]:
    if not (time := _TIME.fullmatch(digits)):
        return
    hour, minute = int(time[1]), int(time[2] or 0)
    if half := _HALF_OF_DAY.match(after):
        yield hour % 12 + 12 * (half[1] in "pP"), minute
    elif time[2] or _HOUR_MARK.match(after):
        yield from {(hour % 24, minute), ((hour + 12 * (hour <= 12)) % 24, minute)}


def _power(after: str, language: str | None) -> int | None:
    if not (found := _NEXT_WORD.match(after)):
        return 0
    word = found[1][0] if is_unspaced(found[1][0]) else found[1].casefold()
    scales = _scales(language)
    is_abbreviation = len(word) <= _ABBREVIATION and any(word[0] == stem[0] for stem in scales)
    unknown = None if is_abbreviation or not scales else 0
    return _SHORT_SCALES.get(word) or scales.get(word[:_STEM], unknown)


@lru_cache(16)
def _scales(language: str | None) -> dict[str, int]:
    """The beginnings of its words for a thousand, a million and so on, with their powers."""
    scales: dict[str, int] = {}
    for power in _POWERS:
        for words in _spellings(2 * 10**power, language):
            last = words[-1] if is_unspaced(words[-1]) else words.split()[-1]
            scales.setdefault(last[:_STEM], power)
    return scales


def _is_in_words(number: Number, output: str, language: str | None, has_others: bool) -> bool:
    """`has_others`: the output has numbers that the source does not account for."""
    whole = [int(value) for value in number.values if value == int(value) < 10**_MOST_DIGITS]
    times = [reading for reading in number.readings if isinstance(reading, tuple)]
    whole += [hour for hour, minute in times if not minute]
    if number.is_negative and not any(w.split()[0] in output for w in _spellings(-2, language)):
        return False
    if not _speller(language):
        return not has_others and any(value <= _SMALL for value in whole)
    text = output.casefold().replace("-", " ")
    # Beside a number from nowhere, "eine" is only an article, and "Achtung" holds no eight.
    for value in set(whole) - ({1} if has_others else set()):
        # It may take an ending or begin a compound, as in "zweijährig", but not "zweihundert".
        larger = [value + tens for tens in range(10, 100, 10)] + [value * 10**n for n in (1, 2, 3)]
        for words in _spellings(value, language):
            edge = "" if is_unspaced(words[0]) else r"\b"
            for found in re.finditer(edge + re.escape(words) + edge * has_others, text):
                others = (w for n in larger for w in _spellings(n, language) if len(w) > len(words))
                if not text.startswith(tuple(others), found.start()):
                    return True
    return False


@lru_cache(4096)
def _spellings(value: int, language: str | None) -> set[str]:
    """As a cardinal and as an ordinal, and "hundred" for "one hundred"."""
    if not (speller := _speller(language)):
        return set()
    from unicode_rbnf.engine import FormatPurpose, RbnfError

    found: set[str] = set()
    for purpose in FormatPurpose.CARDINAL, FormatPurpose.ORDINAL:
        with suppress(ValueError, RbnfError):  # the language has no such rules
            found |= set(speller.format_number(value, purpose).text_by_ruleset.values())
    if value in (100, 1000):
        ones = "|".join(map(re.escape, sorted(_spellings(1, language), key=len, reverse=True)))
        found |= {re.sub(f"^({ones}) ?", "", words) for words in found}
    return {words.casefold().replace("-", " ") for words in found if words}


@lru_cache(16)
def _speller(language: str | None) -> Any:
    """Unicode's rules for writing its numbers in words, if there are any."""
    if language is None:
        return None
    from unicode_rbnf import RbnfEngine

    is_known = language in RbnfEngine.get_supported_languages()
    return RbnfEngine.for_language(language) if is_known else None
