import json

import pytest

from tests.cli.test_steering import LINE, SAMPLE

HARD = "This task is difficult.\n"


def best(decode, *flags, line=LINE):
    code, out, err = decode(line, "-f", "jsonl", *flags, model=SAMPLE)
    assert code == 0, err
    return json.loads(out)["hypotheses"][0]


@pytest.mark.parametrize(
    ("line", "phrase"),
    [(LINE, "einen neuen Wagen"), (HARD, "schwierig"), (HARD, "SCHWIERIG")],
)
def test_a_phrase_is_preferred_in_its_ordinary_case(decode, line, phrase):
    assert phrase.lower() not in best(decode, line=line)["text"].lower()
    found = best(decode, "--boost", phrase, line=line)
    assert found["text"].lower().count(phrase.lower()) == 1
    forced = best(decode, "--prefix", found["text"], line=line)
    assert found["logprob"] == pytest.approx(forced["logprob"])


@pytest.mark.parametrize(("name", "encoding"), [("a.csv", "utf-8-sig"), ("a.txt", "utf-16")])
def test_a_file_from_a_spreadsheet(decode, tmp_path, name, encoding):
    (tmp_path / name).write_bytes('"schwierig"\r\n\r\nMüller\r\n'.encode(encoding))
    assert "schwierig" in best(decode, "--boost-file", tmp_path / name, line=HARD)["text"]


@pytest.mark.parametrize("strategy", [(), ("-b", 1), ("--strategy", "sample", "--seed", 1)])
def test_names_that_do_not_fit_change_nothing(decode, tmp_path, strategy):
    (tmp_path / "names").write_text("Annabel\nOslo\nWagenknecht\nAutobahn Nord\n")
    found = best(decode, "--boost-file", tmp_path / "names", *strategy)
    assert found["text"] == best(decode, *strategy)["text"]


def test_what_cannot_be_written_is_reported(decode):
    code, out, err = decode(LINE, "--boost", "Wagen", "--stop-text", "Wag", model=SAMPLE)
    assert code == 0
    assert "Auto" in out
    assert "cannot be written, such as 'Wagen'" in err
    assert "at most 200 characters" in decode(LINE, "--boost", "a" * 201, model=SAMPLE).err
