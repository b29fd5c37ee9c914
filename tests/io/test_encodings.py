"""A file that states its encoding is read in it, whatever --encoding says."""

from io import BufferedReader, BytesIO

import pytest

from beamcli import InputError
from beamcli.io.inputs import InputFile
from beamcli.io.lines import read_lines
from beamcli.io.translations import read_translations

PO = """\
# A comment on charset=koi8-r
msgid ""
msgstr ""
"Language: de\\n"
"Content-Type: text/plain; charset={}\\n"

msgid "fully"
msgstr "völlig"
"""


@pytest.mark.parametrize(
    ("charset", "actual", "given"),
    [
        ("UTF-8", "utf-8", "cp1252"),
        ("ISO-8859-1", "latin-1", "utf-8"),
        ("CP1252", "utf-16", "utf-8"),
        ("CHARSET", "cp1252", "cp1252"),
        ("ASCII", "utf-8", "utf-8"),
    ],
)
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_po_file_is_read_in_its_charset(decode, tmp_path, charset, actual, given, end):
    data = PO.format(charset).replace("\n", end).encode(actual)
    assert decode(data, "--input-format", "po", "--encoding", given).out == PO.format("UTF-8")
    memory = tmp_path / "memory.po"
    memory.write_bytes(data)
    assert read_translations(memory, given, (None, None))[0].target == "völlig"


def test_utf8_under_another_declaration_is_refused():
    file = InputFile(BytesIO(PO.format("ISO-8859-1").encode()), "utf-8", "po")
    with pytest.raises(InputError, match="its text is UTF-8"):
        list(file.lines())


def test_a_po_file_that_breaks_its_charset_is_refused():
    file = InputFile(BytesIO(PO.format("UTF-8").encode("cp1252")), "cp1252", "po")
    with pytest.raises(InputError, match=r"line 8: .*declares a charset"):
        list(file.lines())


@pytest.mark.parametrize(
    ("head", "actual", "given"),
    [
        ('<!-- <meta charset="koi8-r"> --><meta charset="utf-8">', "utf-8", "cp1252"),
        ('<META http-equiv=Content-Type content="text/html; charset=latin1">', "cp1252", "utf-8"),
        ('<?xml version="1.0" encoding="windows-1252"?>', "cp1252", "utf-8"),
        ('<meta charset="utf-16">', "utf-8", "utf-8"),
    ],
)
def test_a_web_page_is_read_in_its_charset(head, actual, given):
    page = f"{head}<p>völlig €</p>"
    assert list(InputFile(BytesIO(page.encode(actual)), given, "html").lines()) == [page]


def test_a_mark_may_arrive_byte_by_byte():
    class Slow(BufferedReader):
        def read1(self, size):
            return self.read(1)

    lines = read_lines(Slow(BytesIO("é\nb".encode("utf-16"))), "utf-8")
    assert list(lines) == [(1, "é"), (2, "b")]
