import pytest

from beamcli.io.tables import as_csv, as_markdown


@pytest.mark.parametrize("text", ["=1+1", "+1", "-a", "@a", "\t=1"])
def test_csv_text_is_never_a_formula(text):
    assert as_csv([{"a": text, "b": -1.5, "c": None}]) == f"a,b,c\n'{text},-1.5,\n"


def test_markdown_text_is_never_markup():
    row = {"a": "x|*y*\n<b>[z]", "b": -1.5, "c": None}
    assert as_markdown([row], header=False) == "| x\\|\\*y\\* \\<b\\>\\[z\\] | -1.5 |  |\n"
