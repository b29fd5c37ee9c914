import io
import zipfile

import pytest

from beamcli.errors import InputError
from beamcli.io.lines import read_lines


def zipped(*names, mimetype=None):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        if mimetype:
            archive.writestr("mimetype", f"application/{mimetype}")
        for name in names:
            archive.writestr(name, "<a>text</a>" * 99, zipfile.ZIP_DEFLATED)
    return data.getvalue()


FILES = {
    "DOCX": zipped("[Content_Types].xml", "_rels/.rels", "word/document.xml"),
    "XLSX": zipped("xl/workbook.xml"),
    "PPTX": zipped("[Content_Types].xml", "ppt/presentation.xml"),
    "ODT": zipped("content.xml", mimetype="vnd.oasis.opendocument.text"),
    "EPUB": zipped("META-INF/container.xml", mimetype="epub+zip"),
    "DOC": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\0\0",
    "RTF": rb"{\rtf1\ansi Hello}",
    "PDF": b"%PDF-1.7\n1 0 obj\n",
    "zip data": zipped("notes.txt", "password/a.txt"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_binary_document_is_refused_by_name(name):
    with pytest.raises(InputError, match=rf"\b{name}\b"):
        list(read_lines(io.BytesIO(FILES[name]), "utf-8"))


def test_the_command_says_what_to_do_instead(decode):
    code, out, err = decode(FILES["DOCX"], model="sample:en-de")
    assert (code, out) == (2, "")
    assert "DOCX format, which beamcli cannot read; save it as HTML" in err
