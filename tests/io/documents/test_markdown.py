import pytest

from beamcli.errors import InputError
from beamcli.io.documents.markdown import Markdown


@pytest.mark.parametrize(
    "nested",
    [
        lambda depth: ["  " * level + "- Go." for level in range(depth)],
        lambda depth: ["> " * level + "Go." for level in range(1, depth + 1)],
        lambda depth: ["> 1. " * (depth // 2) + "Go."],
        lambda depth: ["[^a]: " * depth + "Go."],
    ],
    ids=["list", "quote", "both", "footnote"],
)
def test_deep_nesting_is_translated_or_refused_with_its_line(nested):
    lines = ["Go.", "", *nested(30), "", "Go."]
    document = Markdown(lines)
    filled = document.filled(["Geh."] * len(document.passages))
    assert filled.splitlines() == [line.replace("Go.", "Geh.") for line in lines]
    with pytest.raises(InputError, match="nested too deeply") as refusal:
        Markdown(["Go.", "", *nested(110), "", "Go."])
    assert 3 <= refusal.value.line < 3 + len(nested(110))
