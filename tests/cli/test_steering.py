import json
import os
import re

import pytest

import beamcli
from beamcli.io.glossary import Glossary

SAMPLE, LINE = "sample:en-de", "She bought a new car yesterday.\n"
STRATEGIES = [(), ("-b", 1), ("--strategy", "diverse"), ("--strategy", "sample", "--seed", 1)]


def records(run):
    return [json.loads(line) for line in run.out.splitlines()]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_prefix_terms_and_bans_together(decode, strategy):
    flags = "--prefix", "Gestern", "--term", "Wagen", "--ban", "gekauft", "--ban", "Auto"
    code, out, err = decode(LINE, *flags, *strategy, model=SAMPLE)
    assert code == 0, err
    assert out.split()[0] == "Gestern"
    assert "Wagen" in out
    assert not {"gekauft", "Auto"} & set(re.findall(r"\w+", out))


def test_a_wide_beam_finds_no_other_spelling_of_a_ban(decode):
    out = decode(LINE, "--ban", "Auto", "-b", 100, "-n", 100, model=SAMPLE).out
    assert "Auto" not in re.findall(r"\w+", out)
    assert "Wagen" in out


def test_a_glossary_applies_to_the_lines_that_have_its_entry(decode, tmp_path):
    (tmp_path / "g.tsv").write_text("CAR\tWagen\n")
    flags = "--glossary", tmp_path / "g.tsv", "-b", 10
    first, second = decode(f"{LINE}Take care.\n", *flags, model=SAMPLE).out.splitlines()
    assert "neuen Wagen" in first
    assert "Wagen" not in second
    assert "also the glossary" in decode(LINE, *flags, "-o", flags[1], model=SAMPLE).err


def test_a_glossary_prefers_long_entries_and_their_own_case(tmp_path):
    entries = "New York\tNY\nnew\tneu\nYork\tY\nus\tuns\nUS\tUSA\n\ncafe\u0301\tCafé\t\n汽车\tcar"
    (tmp_path / "g").write_bytes(("\ufeff" + entries.replace("\n", "\r\n")).encode())
    terms = Glossary(tmp_path / "g", "utf-8").terms_of(
        "US: a new  york café, renewed for us. 买汽车了"
    )
    assert terms == [("USA",), ("NY",), ("Café",), ("uns",), ("car",)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a\tb\nc d\n", "line 2: lacks a term"),
        ("é\ta\n".encode("latin-1"), "save the file as UTF-8"),
        (b"a\tb\rc\td", "carriage return"),
    ],
)
def test_a_bad_glossary_is_named(decode, tmp_path, content, cause):
    (tmp_path / "g.tsv").write_bytes(content)
    code, out, err = decode("a\n", "--glossary", tmp_path / "g.tsv")
    assert code == 2, err
    assert out == ""
    assert "g.tsv" in err
    assert cause in err


def test_each_file_may_state_its_encoding(decode, tmp_path):
    (tmp_path / "g").write_bytes("a\té\n".encode("utf-16"))
    (tmp_path / "b").write_bytes("b\n".encode("utf-16"))
    flags = "--glossary", tmp_path / "g", "--ban-file", tmp_path / "b"
    assert decode("a b\n", *flags).out == "a é\n"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--term", "a 漢"), "the term 'a 漢' cannot be spelt"),
        (("--prefix", "zebra"), "the prefix 'zebra' cannot be spelt"),
        (("--term", "a b", "--ban", "b"), "without a banned word"),
        (("--term", "a b", "--max-length", 2), "take 3 tokens"),
        (("--min-length", 5, "--max-length", 4), "more than --max-length"),
        (("--min-length", 999), "at most 512"),
        (("--source-lang", "en"), "takes no --source-lang"),
    ],
)
def test_what_cannot_be_obeyed_is_refused(decode, flags, cause):
    code, out, err = decode("a\n", *flags)
    assert code == 2, err
    assert out == ""
    assert cause in err


def test_the_cap_makes_room_for_the_least_length(decode):
    (record,) = records(decode("a\n", "--min-length", 40, "-f", "jsonl"))
    assert record["hypotheses"][0]["length"] == 40
    assert record["hypotheses"][0]["finished"] is True


def test_json_lines_steer_each_line_and_keep_their_other_keys(decode):
    lines = [
        {"source": "a b", "prefix": "c", "id": "x-1", "meta": {"k": [1, None]}},
        {"source": "a b", "terms": ["d"], "expected_length": 2.5, "prefix": None},
    ]
    text = "\ufeff" + "\r\n\r\n".join(map(json.dumps, lines))
    flags = "--input-format", "jsonl", "-f", "jsonl", "--method", "bp-norm"
    first, blank, second = records(decode(text, *flags))
    assert (first["id"], first["input_id"], first["meta"]) == (0, "x-1", {"k": [1, None]})
    assert (first["hypotheses"][0]["text"], blank["hypotheses"][0]["text"]) == ("c b", "")
    assert second["expected_length"] == 2.5
    assert "d" in second["hypotheses"][0]["text"]


@pytest.mark.parametrize(
    "line",
    [
        *("a b", "[]", "{}", '{"source": 1}', '{"source": "a", "terms": "b"}', "[" * 9999),
        *('{"source": "a", "x": NaN}', '{"source": "a", "x": 1e999}', '{"source": "\\ud800"}'),
        *('{"source": "a", "expected_length": -1}', '{"source": "a", "terms": ["zebra"]}'),
    ],
    ids=lambda line: line[:40],
)
def test_a_bad_record_is_an_error_of_its_line(decode, line):
    text, flags = f'{{"source": "a"}}\n{line}\n{{"source": "b"}}\n', ("--input-format", "jsonl")
    code, out, err = decode(text, *flags)
    assert code == 2, err
    assert out == "a\n"
    assert "line 2" in err
    code, out, err = decode(text, *flags, "--on-error", "skip")
    assert code == 0, err
    assert out == "a\n\nb\n"


def test_tokens_in_and_out(decode, run, tmp_path):
    def printed(text, *flags):
        return decode(text, *flags, model=SAMPLE).out

    assert printed("I am tired.\n", "--output-as", "pieces") == "▁Ich ▁bin ▁müde .\n"
    assert printed("▁I ▁am ▁tired .\n", "--input-as", "pieces") == "Ich bin müde.\n"
    assert decode("3 4 1\n", "--input-as", "ids", "--output-as", "ids").out == "3 4\n"
    assert "line 1: '99' is none" in decode("3 99\n", "--input-as", "ids").err
    (tmp_path / "pairs").write_text("I am tired.\t▁Ich ▁bin ▁müde .\n", "utf-8")
    scored = run("score", tmp_path / "pairs", "--output-as", "pieces").out
    assert float(scored) == pytest.approx(-0.4935, abs=1e-3)


def test_one_text_is_not_a_list_of_terms():
    with pytest.raises(beamcli.UsageError, match="list of texts"):
        beamcli.DecodeOptions(term="Wagen")


@pytest.mark.parametrize("flag", ["--term", "--prefix"])
def test_text_that_the_tokenizer_would_rewrite_is_refused(decode, flag):
    code, _, err = decode(LINE, flag, "m²", model=SAMPLE)
    assert code == 2, err
    assert "'m²' cannot be spelt" in err


def test_a_glossary_matches_tokenised_input(decode, tmp_path):
    (tmp_path / "g").write_text("a b\td\n")
    assert "d" in decode("3 4 5\n", "--input-as", "ids", "--glossary", tmp_path / "g").out


def test_a_misspelt_key_gets_one_warning(decode):
    err = decode('{"source": "a", "term": ["b"]}\n' * 2, "--input-format", "jsonl").err
    assert err.count('"terms" steers') == 1


def test_a_spreadsheets_quotes_are_dropped(tmp_path):
    (tmp_path / "g").write_text('"car"\t"Wagen"\ndisk\t"12"" Platte"\nhi\t"A" und "B"\n')
    terms = Glossary(tmp_path / "g", "utf-8").terms_of("car disk hi")
    assert terms == [("Wagen",), ('12" Platte',), ('"A" und "B"',)]


def test_a_glossary_may_come_through_a_pipe(decode):
    reader, writer = os.pipe()
    os.write(writer, b"a\td\n")
    os.close(writer)
    assert "d" in decode("a b\n", "--glossary", f"/dev/fd/{reader}").out
    os.close(reader)


def test_a_long_term_that_fits_nowhere_is_written_once_and_whole(decode):
    printed = decode("I am tired.\n", "-b", 10, "--term", "Donaudampfschiff", model=SAMPLE).out
    assert printed == "Ich bin müde. Donaudampfschiff.\n"
