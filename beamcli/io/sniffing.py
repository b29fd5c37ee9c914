"""Telling a recording or an image from a text, by how its file begins."""

import os
import re
from pathlib import Path

from beamcli.errors import InputError
from beamcli.io.encodings import stated_encoding

_RECORDING = re.compile(
    rb"(?s)R(?:IFF|F64)....(?:WAVE|AVI )|fLaC[\0\x80]|OggS\0|ID3[\2-\4]|\xff[\xf1-\xf3\xf9-\xfd]"
    rb"|\0\0..ftyp(?!avif|hei|mif1)|\x1aE\xdf\xa3|FORM....AIF|caff\0|#!AMR|0&\xb2u"
)
_IMAGE = re.compile(rb"(?s)\x89PNG|\xff\xd8\xff|GIF8[79]a.{0,9}\0|RIFF....WEBP|II\*\0|\0\0..ftyp")
_CONTROL = re.compile("[\0-\x08\x0e-\x1a]")
_HEAD = 4096  # bytes


def refuse_media(head: bytes) -> None:
    """For a reader of text."""
    if _RECORDING.match(head):
        raise InputError(
            "the input is a recording, not text. It needs a speech model and a file given by name, "
            "as in: beamcli decode talk.mp3 -m openai/whisper-base"
        )
    if _IMAGE.match(head):
        raise InputError(
            "the input is an image, not text. It needs a model of images and a file given by name, "
            "as in: beamcli decode photo.jpg -m MODEL"
        )


def is_media(path: str, encoding: str) -> bool:
    """Whether this regular file is the source itself, and no list of sources."""
    import mimetypes

    if path.endswith(".gz") or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        head = file.read(_HEAD)
    text = head.decode(stated_encoding(head) or encoding, "replace").removeprefix("\ufeff")
    if _RECORDING.match(head) or _IMAGE.match(head) or _CONTROL.search(text):
        return True
    # A failed download is empty or a web page, and should be reported as a bad recording.
    kind = mimetypes.guess_type(f"a{Path(path).suffix}")[0] or ""
    lists_files = any(os.path.isfile(line.strip()) for line in text.splitlines())
    return kind.startswith(("audio/", "video/", "image/")) and not lists_files
