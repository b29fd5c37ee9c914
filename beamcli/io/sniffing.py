"""Naming a file that is not text, by how it begins.

The libraries filetype and puremagic would take a text that begins with "BMW" for an image.
"""

import os
import re
from pathlib import Path

from beamcli.errors import InputError
from beamcli.io.encodings import stated_encoding

_SIGNATURES = re.compile(
    rb"(?s)(?P<recording>R(?:IFF|F64)....(?:WAVE|AVI )|fLaC[\0\x80]|OggS\0|ID3[\2-\4]"
    rb"|\xff[\xf1-\xf3\xf9-\xfd]|\0\0..ftyp(?!avif|hei|mif1)|\x1aE\xdf\xa3|FORM....AIF|caff\0"
    rb"|#!AMR|0&\xb2u)"
    rb"|(?P<image>\x89PNG|\xff\xd8\xff|GIF8[79]a.{0,9}\0|RIFF....WEBP|II\*\0|\0\0..ftyp)"
    rb"|(?P<PDF>%PDF-\d)|(?P<RTF>\{\\rtf\d)|(?P<DOC_XLS_PPT>\xd0\xcf\x11\xe0)"
    # A zip file has the names of its first members as plain bytes.
    rb"|PK\x03\x04(?:.{26}mimetype.{0,99}?application/(?:(?P<EPUB>epub)|vnd\.oasis\.opendocument\."
    rb"(?:(?P<ODT>text)|(?P<ODS>spreadsheet)|(?P<ODP>presentation)))"
    rb"|(?:.*?PK\x03\x04)??.{26}(?:(?P<DOCX>word/)|(?P<XLSX>xl/)|(?P<PPTX>ppt/))|(?P<zip>))"
    rb"|(?P<gzip>\x1f\x8b)|(?P<xz>\xfd7zXZ)|(?P<zstd>\(\xb5/\xfd)|(?P<bzip2>BZh\d1AY&SY)"
)
_MEDIA = {
    "recording": "a recording, not text. It needs a speech model and a file given by name, as in: "
    "beamcli decode talk.mp3 -m openai/whisper-base",
    "image": "an image, not text. It needs a model of images and a file given by name, as in: "
    "beamcli decode photo.jpg -m MODEL",
}
_DOCUMENT = (
    "a document in the {} format, which beamcli cannot read; save it as HTML, Markdown or plain "
    "text first"
)
_COMPRESSED = (
    "{} data, not text; decompress it first, as `zcat` does for gzip. Only a file whose name ends "
    "in .gz is read as it is"
)
_CONTROL = re.compile("[\0-\x08\x0e-\x1a]")
_HEAD = 4096  # bytes


def refuse_other_formats(head: bytes) -> None:
    """For a reader of text."""
    if kind := _kind(head):
        advice = _MEDIA.get(kind, _DOCUMENT if kind.isupper() else _COMPRESSED)
        raise InputError(f"the input is {advice.format(kind.replace('_', ' or '))}")


def _kind(head: bytes) -> str | None:
    return found.lastgroup if (found := _SIGNATURES.match(head)) else None


def is_media(path: str, encoding: str) -> bool:
    """Whether this regular file is the source itself, and no list of sources."""
    import mimetypes

    if path.endswith(".gz") or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        head = file.read(_HEAD)
    text = head.decode(stated_encoding(head) or encoding, "replace").removeprefix("\ufeff")
    if _kind(head) in _MEDIA or _CONTROL.search(text):
        return True
    # A failed download is empty or a web page, and should be reported as a bad recording.
    kind = mimetypes.guess_type(f"a{Path(path).suffix}")[0] or ""
    lists_files = any(os.path.isfile(line.strip()) for line in text.splitlines())
    return kind.startswith(("audio/", "video/", "image/")) and not lists_files
