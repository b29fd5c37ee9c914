"""--split-sentences is held to the same sentences, decoded as lines of their own."""

from dataclasses import replace

import pytest

import beamcli
from beamcli import DecodeInput, DecodeOptions

PARTS = ["I bought a car.", "Where is the station?", "Mr. Smith is tired."]
PARAGRAPH = " ".join(PARTS)
SPLIT = DecodeOptions(split_sentences=True, beam=3)


@pytest.fixture(scope="module")
def decoder():
    with beamcli.load(device="cpu", threads=1) as decoder:
        yield decoder


def text_of(decoder, line, **changes):
    return next(decoder.decode([line], replace(SPLIT, **changes))).text


@pytest.mark.parametrize("layout", ["{} {} {}", "    {}  {}\t{}  ", "{}\n\n{}\r\n  {}"])
def test_spacing_and_indentation_are_kept(decoder, layout):
    each = [result.text for result in decoder.decode(PARTS, DecodeOptions(beam=3))]
    assert text_of(decoder, layout.format(*PARTS)) == layout.format(*each)


def test_a_line_that_is_too_long_is_cut_and_joined_as_a_paragraph_is(decoder):
    line = f"  {PARTS[0]}\t{PARTS[1]}  " * 40
    options = DecodeOptions(plain=True, beam=1)
    with pytest.raises(beamcli.InputError, match="--split-long"):
        next(decoder.decode([line], options))
    first, second = (result.text for result in decoder.decode(PARTS[:2], options))
    (joined,) = decoder.decode([line], replace(options, split_long=True))
    assert joined.text == f"  {first}\t{second}  " * 40


def test_the_kth_output_joins_each_sentences_kth(decoder):
    options = replace(SPLIT, n_best=3)
    lists = [result.hypotheses for result in decoder.decode(PARTS, options)]
    (joined,) = decoder.decode([PARAGRAPH], options)
    for hypothesis, *parts in zip(joined.hypotheses, *lists, strict=True):
        assert hypothesis.text == " ".join(part.text for part in parts)
        assert hypothesis.logprob == pytest.approx(sum(part.logprob for part in parts))


def test_a_prefix_begins_the_line_and_each_term_comes_once_in_its_sentence(decoder):
    line = DecodeInput(PARAGRAPH, prefix="Gestern", terms=["erschöpft", "Wagen", "Bahnhof"])
    text = text_of(decoder, line)
    assert text.startswith("Gestern")
    words = ["Gestern", "Wagen", "Bahnhof", "erschöpft"]
    assert [text.count(word) for word in words] == [1] * 4, text
    assert sorted(words, key=text.index) == words, text


def test_a_glossary_applies_to_each_sentence(decoder, tmp_path):
    (tmp_path / "glossary").write_text("car\tWagen\n")
    text = text_of(
        decoder, "I have a car. Go home. The car is red.", glossary=tmp_path / "glossary"
    )
    assert text.count("Wagen") == 2, text


def test_a_script_without_spaces_gets_spaces_in_english():
    with beamcli.load("sample:zh-en", device="cpu", threads=1) as decoder:
        each = [text_of(decoder, part) for part in ("你好吗?", "我很累!")]
        assert text_of(decoder, "你好吗?我很累!") == " ".join(each)


def test_the_text_format_keeps_one_line_for_each_record(decode):
    code, out, err = decode('{"source": "a\\nb"}\n', "--input-format", "jsonl", "--split-sentences")
    assert code == 0, err
    assert out == "a b\n"


def test_a_stopped_job_resumes_to_the_same_bytes(decode, tmp_path):
    flags = "--split-sentences", "--protect", "--threads", 1, "-b", 1
    lines = [f"a %d b\tc {number}\n" for number in range(300)]
    resumed = (*flags, "-o", tmp_path / "out", "--resume")
    assert decode("".join(lines[:-1]) + "\0\n", *resumed).code == 2
    code, _, err = decode("".join(lines), *resumed)
    assert code == 0, err
    assert "resuming after 256" in err
    assert (tmp_path / "out").read_text() == decode("".join(lines), *flags).out


@pytest.mark.parametrize("most", [1, 5, 6, 7, 9, 12, 15, 60])
@pytest.mark.parametrize("options", [{}, {"n_best": 3}, {"beam": 1}], ids=str)
def test_the_length_cap_is_the_whole_lines(decoder, most, options):
    whole = next(decoder.decode([PARAGRAPH], replace(SPLIT, **options))).hypotheses[0]
    (result,) = decoder.decode([PARAGRAPH], replace(SPLIT, max_length=most, **options))
    assert all(found.length == len(found.ids) <= most for found in result.hypotheses)
    is_whole = result.text == whole.text
    assert is_whole == (most >= whole.length)
    assert is_whole or {"capped", "short"} & set(result.warnings)


def test_the_least_length_is_the_whole_lines(decoder):
    (whole,) = next(decoder.decode([PARAGRAPH], SPLIT)).hypotheses
    assert text_of(decoder, PARAGRAPH, min_length=whole.length) == whole.text
    (longer,) = decoder.decode([PARAGRAPH], replace(SPLIT, min_length=whole.length + 4, n_best=2))
    assert all(whole.length + 4 <= h.length < 2 * whole.length for h in longer.hypotheses)
    assert longer.text.startswith(text_of(decoder, " ".join(PARTS[:2])))


@pytest.mark.parametrize("stop", ["Bahnhof", "?", ". Wo", "Auto", "nowhere"])
def test_a_stop_text_ends_the_whole_line(decoder, stop):
    expected = text_of(decoder, PARAGRAPH).partition(stop)[0].strip()
    assert text_of(decoder, PARAGRAPH, stop_text=[stop]) == expected


@pytest.mark.parametrize("limit", [{"max_length": 12}, {"stop_text": ["?"]}], ids=str)
def test_a_term_comes_before_the_line_ends(decoder, limit):
    assert "erschöpft" in text_of(decoder, PARAGRAPH, term=["erschöpft"], **limit)
