"""What counts as text, and the forms in which it is read and shown."""

import re
import unicodedata

MAX_LINE_CHARACTERS = 100_000
# No text holds a lone surrogate or a NUL; UTF-16 that is read as UTF-8 is full of NULs.
NOT_TEXT = re.compile("[\0\ud800-\udfff]")
NOT_TEXT_ADVICE = (
    "has a NUL or bytes that are not text in this encoding; name the file's own with --encoding, "
    "such as utf-16 or cp1252"
)
_CONTROLS = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


def tidy(line: str, is_path: bool = False) -> str:
    """The line without what an editor may add or vary: BOM, line end, decomposed accents."""
    bare = line.removeprefix("\ufeff").removesuffix("\n").removesuffix("\r")
    bare = bare[: MAX_LINE_CHARACTERS + 1]
    return bare if is_path else unicodedata.normalize("NFC", bare)  # a file has one spelling


def legible(text: str) -> str:
    """With a replacement mark for what is not text, so that any reader takes it back."""
    return NOT_TEXT.sub("\ufffd", text)


def printable(text: str) -> str:
    """Text that cannot move a terminal's cursor or change its colours."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)
