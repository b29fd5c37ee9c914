import io
import math
import unicodedata
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from beamcli.errors import InputError
from beamcli.io.formats import FORMATS
from beamcli.io.lines import read_lines
from beamcli.io.nbest.read import read_lists
from beamcli.results import EMPTY_HYPOTHESIS, Result

MOSES = "0 ||| a ||| F0= -1 ||| -1\n"
JSONL = '{"id": 0, "hypotheses": [{"text": "a", "logprob": -1}]}\n'
FAIRSEQ = """\
UserWarning: something is deprecated
2024-01-01 10:00:00 | INFO | fairseq_cli.generate | loading model(s) from model.pt
S-1\tgood night
T-1\tgute Nacht
H-1\t-0.5\tgu@@ te Nacht .
D-1\t-0.5\tgute Nacht.
P-1\t-1.0000 -2.0000
A-1\t0-0 1-1
H-1\t-2.5\t
D-1\t-2.5\t
P-1\t-4.0000
S-0\thello
W-0\t0.051\tseconds
H-0\t-0.1\tHal@@ lo
D-0\t-0.1\tHallo
P-0\t-0.5000
Generate test with beam=2: BLEU4 = 30.00
"""


def read(content, input_format=None, n_best=None, encoding="utf-8"):
    stream = io.BytesIO(content.encode() if isinstance(content, str) else content)
    return list(read_lists(read_lines(stream, encoding), input_format, n_best))


def written(lists, format_name, n_best=4):
    def result(number, texts):
        outputs = tuple(replace(EMPTY_HYPOTHESIS, text=text, logprob=-1.5) for text in texts)
        return Result(id=number, source="s", prompt="", vocabulary="v", hypotheses=outputs)

    return "".join(FORMATS[format_name](result(*pair), n_best) for pair in enumerate(lists))


PIECES = st.sampled_from(["a", "é", "猫", "|", "|||", " ", "\u2028", '"', "\\", "F0= 1", "{", "\f"])
TEXTS = st.lists(PIECES, min_size=1, max_size=5).map("".join).map(str.strip).filter(bool)
SAVED = {
    "as written": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "decomposed": lambda text: unicodedata.normalize("NFD", text).encode(),
}


@settings(max_examples=40)
@pytest.mark.parametrize("format_name", FORMATS)
@given(
    lists=st.lists(st.lists(TEXTS, min_size=1, max_size=4), min_size=1, max_size=4),
    saved=st.sampled_from(list(SAVED)),
)
def test_what_decode_writes_is_read_back(format_name, lists, saved):
    found = read(SAVED[saved](written(lists, format_name)), n_best=4)
    assert [(nbest.id, nbest.texts) for nbest in found] == list(enumerate(lists))
    for nbest in found:
        assert nbest.logprobs == (None if format_name == "text" else [-1.5] * len(nbest.texts))


@settings(max_examples=200)
@given(st.sampled_from([MOSES * 2, JSONL, FAIRSEQ]), st.data())
def test_a_damaged_file_is_read_or_refused_with_its_line(content, data):
    start = data.draw(st.integers(0, len(content)))
    patch = data.draw(st.sampled_from(["", "\n", "\t", "|||", "-", '"', "[", "nan", "\0", "1e999"]))
    damaged = content[:start] + patch + content[start + data.draw(st.integers(0, 12)) :]
    try:
        found = read(damaged)
    except InputError as error:
        lines = [error.line]
    else:
        lines = [nbest.line for nbest in found]
        assert all(math.isfinite(logprob) for nbest in found for logprob in nbest.logprobs or ())
    assert all(1 <= line <= damaged.count("\n") + 1 for line in lines)


@given(st.lists(st.integers(0, 6), min_size=1, max_size=8))
def test_ids_may_come_in_any_order_but_only_once(ids):
    content = "".join(JSONL.replace("0", str(number)) for number in ids)
    repeats = [at + 1 for at, number in enumerate(ids) if number in ids[:at]]
    if repeats:
        with pytest.raises(InputError, match=f"line {repeats[0]}: id . already had a list"):
            read(content)
    else:
        assert [nbest.id for nbest in read(content)] == ids


@pytest.mark.parametrize(
    ("rest", "logprob"),
    [
        ("F0= -3.5 ||| -1.2", -3.5),
        ("F0=-3.5 ||| -1.2", -3.5),
        ("0-0 1-1 ||| WordScores= -0.1 -3.4 ||| F0= -3.5 ||| -1.2", -3.5),
        ("0.9,0.1 1e-05,1 ||| F0= -3.5 ||| -1.2", -3.5),
        (" ||| F0= -3.5 ||| -1.2", -3.5),
        ("F0= -3.5 F1= -4 ||| -1.2", None),
        ("LM0= -3 TM0= -1 -2 ||| -1.2 ||| 0-1=0-1 2=2 ||| 0-0 1-1", None),
        ("d: 0 lm: -3 w: -2 ||| -1.2", None),
        ("-1.2", None),
    ],
)
def test_moses_fields(rest, logprob):
    line = f"7 ||| a &#124; b ||| {rest}"
    [[entry]] = [nbest.entries for nbest in read(line)]
    assert (entry.text, entry.logprob) == ("a | b", logprob)
    others = [field.strip() for field in rest.split("|||")]
    assert [*entry.fields, "-1.2", *entry.last_fields] == others


def test_fairseq_gives_detokenized_text_and_natural_logprobs():
    night, hello = read(FAIRSEQ)
    assert (night.id, night.line, night.source) == (1, 3, "good night")
    assert (night.texts, hello.id, hello.texts) == (["gute Nacht.", ""], 0, ["Hallo"])
    assert night.logprobs == pytest.approx([math.log(1 / 8), math.log(1 / 16)])


@pytest.mark.parametrize(("tag", "text"), [("H", "Hal@@ lo"), ("D", "Hallo")])
def test_fairseq_lines_of_one_kind_have_no_logprob(tag, text):
    found = read("".join(line for line in FAIRSEQ.splitlines(True) if line.startswith(tag)))
    assert (found[1].texts, found[1].logprobs) == ([text], None)


def test_plain_text_drops_only_the_padding():
    found = read("a\n\nb\nc\n\n\n\n\n\nd\ne\nf", n_best=3)
    assert [nbest.texts for nbest in found] == [["a", "", "b"], ["c"], [], ["d", "e", "f"]]
    assert [nbest.line for nbest in found] == [1, 4, 7, 10]


def test_n_cuts_other_formats_unless_they_are_named_as_text():
    assert [nbest.texts for nbest in read(MOSES * 2, n_best=1)] == [["a"]]
    assert [nbest.texts for nbest in read(MOSES, "text", 1)] == [[MOSES.strip()]]


def test_a_long_json_record_is_kept_whole():
    [found] = read(written([["word " * 200] * 500], "jsonl"))
    assert (len(found.texts), found.source, found.parsed["vocabulary"]) == (500, "s", "v")


def test_a_line_over_the_limit_is_refused():
    with pytest.raises(InputError, match="line 2: over 10 characters"):
        list(read_lines(io.BytesIO(b"a\n" + b"b" * 100_000), "utf-8", 10))


def test_a_list_is_given_before_the_file_is_read():
    stream = io.BytesIO(written([["a"]] * 20_000, "moses").encode())
    assert next(read_lists(read_lines(stream, "utf-8"))).id == 0
    assert stream.tell() < len(stream.getvalue()) / 10


@pytest.mark.parametrize(
    ("content", "n_best", "message"),
    [
        (JSONL + JSONL[:30], None, "line 2: not JSON"),
        (JSONL + "[1]", None, 'line 2: no list of "hypotheses"'),
        ('{\n  "hypotheses": []\n}', 1, "line 1: not JSON"),
        ('{"text": "a"}', None, 'line 1: no list of "hypotheses"'),
        (JSONL + "[" * 100_000, None, "line 2: a number or nesting is too large"),
        (JSONL.replace("-1", "NaN"), None, "line 1: \"logprob\" is 'nan'"),
        (JSONL.replace("-1", "true"), None, "line 1: \"logprob\" is 'True'"),
        (JSONL.replace("0", '"0"'), None, 'line 1: "id" must be'),
        (JSONL.replace('"a"', "3"), None, 'line 1: the "text" of a hypothesis'),
        (JSONL.replace('"a"', '"\\ud800"'), None, 'line 1: the "text" of a hypothesis'),
        ('{"hypotheses": ["a"]}', None, "line 1: a hypothesis is not an object"),
        (MOSES + "0 ||| b", None, r"line 2: found '0 \|\|\| b'"),
        (MOSES + "x ||| b ||| F0= -1 ||| -1", None, "line 2: found 'x "),
        (MOSES + "0 ||| b ||| F0= -1", None, "line 2: the score"),
        (MOSES + "0 ||| b ||| F0= -inf ||| -1", None, "line 2: F0= is '-inf'"),
        (MOSES + "0 ||| b ||| Note: c ||| F0= -1 ||| -1", None, "line 2: 'Note: c' is neither"),
        (MOSES + MOSES.replace("0", "1", 1) + MOSES, None, "line 3: id 0 already had a list"),
        ("My lists\n" + MOSES, 2, "line 1: found 'My lists'"),
        ("H-0\t-1\ta\nH-1 -1 b", None, "line 2: found 'H-1 -1 b'"),
        ("H-0\ta", None, "line 1: the score between the tabs"),
        ("H-0\t-1\ta\nH-0\t-2\tb\nD-0\t-1\ta", None, "line 1: id 0 has 2 H-, 1 D- lines"),
        ("H-0\t-1\ta\nP-0\t-1 nan", None, "line 2: a score of P-0"),
        ("H-0\t-1\ta\nS-1\tb", None, "line 2: id 1 has no H- or D- lines"),
        ("S-0\ta\nH-0\t-1\ta\n" * 2, None, "line 3: a second S-0"),
        ("D-0\t-1\ta\nD-1\t-1\tb\nH-0\t-1\ta", None, "line 3: id 0 already had a list"),
        ("a\nb\nc\n", 2, "line 3: the last list has 1 of 2 lines"),
        ("\na\nb\n", None, "line 2: .* with -n"),
        (MOSES.encode("utf-16-le"), None, "line 1: .*--encoding"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_a_fault_is_named_with_its_line(content, n_best, message):
    with pytest.raises(InputError, match=message):
        read(content, n_best=n_best)
