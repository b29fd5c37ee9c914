"""The encoding that a file states, by a byte-order mark or in its own syntax. None is guessed."""

import codecs
import re
from contextlib import suppress

from beamcli.errors import InputError, UsageError

Declaration = re.Pattern[bytes]  # matches from a file's start to the name of its encoding

MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # first, since it begins as UTF-16's does
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
DECLARATIONS = {
    "po": re.compile(
        rb'(?:\s|#.*+)*+msgid\s*""\s*msgstr(?:\s*+"(?!Content-Type).*+)*+\s*'
        rb'"Content-Type:[^"]*charset=([\w.:-]+)'
    ),
    "html": re.compile(
        rb"(?is)(?:(?><!--.*?-->)|(?!<body|<!--).)*?<(?:meta\s[^<>]*?(?<![\w-])charset|\?xml\s[^<>]*?"
        rb"""encoding)\s*=\s*["']?\s*([\w.:-]+)"""
    ),
}
SAVE_AS_UTF8 = "has a NUL or bytes that are not UTF-8; save the file as UTF-8"


def check_encoding(encoding: str) -> None:
    try:
        "a".encode(encoding)
    except (LookupError, UnicodeError):
        raise UsageError(f"--encoding {encoding!r} is unknown; try utf-16 or cp1252") from None


def stated_encoding(head: bytes, declaration: Declaration | None = None) -> str | None:
    """Of the file that begins with these bytes."""
    for mark, encoding in MARKS.items():
        if head.startswith(mark):
            return encoding
    if declaration and (found := declaration.match(head)):
        with suppress(LookupError, UnicodeError):  # a PO template says CHARSET
            name = codecs.lookup(found[1].decode()).name
            # Tools write ASCII when they do not know, and UTF-16 cannot be declared in ASCII.
            if name != "ascii" and "a".encode(name) == b"a":
                return "cp1252" if name == "iso8859-1" else name  # as browsers and Windows take it
    return None


def check_declared(encoding: str, data: bytes) -> None:
    """An editor may save a file as UTF-8, and leave its declaration as it was."""
    with suppress(UnicodeError):
        text = codecs.getincrementaldecoder("utf-8")().decode(data)
        if not (encoding.startswith("utf") or text.isascii()):
            raise InputError(
                f"it declares the charset {encoding}, but its text is UTF-8; correct the charset"
            )
