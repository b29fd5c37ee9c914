"""Which values of a message file are text for people."""

import re
from collections.abc import Collection

from beamcli.text.masking import LETTER
from beamcli.text.tidying import NOT_TEXT

Key = tuple[str | int, ...]  # the names and list places that lead to a value

_FIELD = r"(?:[Yy]{2,4}|M{1,4}|Do|[Dd]{1,4}|E{1,4}|[Hh]{1,2}|mm?|ss?|S{3}|L{1,4}|[aATZz])"
_DATA = re.compile(
    "|".join([
        r"[a-z]+(?:[A-Z][a-z0-9]+)+|[a-z]+(?:-[a-z0-9]+){3,}|[a-z]{2,3}[-_][A-Z]\w{1,3}",
        r":\w+|\w+(?:\.\w{2,})+|[.#/^]\w\S*|(?:data|tel|urn):\S+|[a-f\d-]{16,}|(?i:utf)-\d+",
        r"true|false|null|ltr|rtl|(?:rgb|hsl|var|calc|url)a?\(.*\)|(?:[\d.]+(?:px|r?em|pt) ?)+",
        r"(?:[a-z-]+: ?[^:;]+; ?)+",  # CSS
        rf"(?=.*(?:yy|YY|MM|mm|dd|DD|EE|LL|ss))(?:{_FIELD}[-\s.,:/]*+)++",  # a date's format
    ])
)  # fmt: skip
_SETTING = re.compile(r"(?i)_*(?:locale|lang|language_?code|icon|class_?name|css|href)")
_NOTE = re.compile(r"@|//|\$schema$|\$?_+comment|\$comment")  # as ARB's @key


def message_keys(keys: Collection[Key]) -> set[Key]:
    """Without the notes for translators that Chrome, react-intl and ARB put beside a message."""
    described = {key[:-1] for key in keys if key[-1:] == ("defaultMessage",)}
    tops = {key[:1] for key in keys if key and not _NOTE.match(str(key[0]))}
    if all((*top, "message") in keys for top in tops) and all(
        key[1] in ("message", "description", "placeholders") for key in keys if len(key) > 1
    ):
        described |= tops

    def is_note(key: Key) -> bool:
        return any(
            _NOTE.match(str(name))
            or (key[:depth] in described and name not in ("message", "defaultMessage"))
            for depth, name in enumerate(key)
        )

    return {key for key in keys if not is_note(key)}


def is_prose(key: Key, text: str) -> bool:
    is_setting = key and _SETTING.fullmatch(str(key[-1])) and re.fullmatch(r"[a-z][\w-]*", text)
    return bool(LETTER.search(text)) and not (
        is_setting or _DATA.fullmatch(text) or NOT_TEXT.search(text)
    )
