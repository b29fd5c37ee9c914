"""Properties of the small parsers. Lines and n-best lists have files of their own."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamcli.errors import InputError
from beamcli.io.glossary import Glossary
from beamcli.io.inputs import InputFile
from beamcli.io.jsonl_input import read_input
from beamcli.io.score_input import read_records
from beamcli.io.word_vectors import token_vectors
from beamcli.options import DecodeInput
from tests.toy_models import WORDS, word_tokenizer

PHRASES = st.lists(st.sampled_from(["a", "ab", "é", "b"]), min_size=1, max_size=3).map(tuple)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2),
    max_leaves=3,
)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("parsers") / "file"


@given(entries=st.sets(PHRASES, max_size=5), words=st.lists(PHRASES, max_size=3))
def test_a_glossary_takes_the_longest_entry_from_the_left(scratch, entries, words):
    scratch.write_text(
        "".join(f"{' '.join(entry)}\t{'+'.join(entry)}\n" for entry in entries), "utf-8"
    )
    line = rest = sum(words, ())
    expected = []
    while rest:
        match = max(
            (entry for entry in entries if rest[: len(entry)] == entry), key=len, default=()
        )
        expected += [("+".join(match),)] if match else []
        rest = rest[len(match) or 1 :]
    assert Glossary(scratch, "utf-8").terms_of(" ".join(line).upper()) == expected


@given(
    st.dictionaries(st.sampled_from(["source", "prefix", "terms", "expected_length", "x"]), JSON)
)
def test_a_record_is_read_whole_or_refused(record):
    found = read_input(json.dumps({"source": "a"} | record))
    if not isinstance(found, InputError):
        known_fields = {name: value for name, value in record.items() if name != "x"}
        extra = {name: value for name, value in record.items() if name == "x"}
        assert found == DecodeInput(**{"source": "a"} | known_fields, extra=extra)
        json.dumps(found.extra, allow_nan=False)
    else:
        assert record


@given(st.text('{}[]":,\\ud8a1e ', max_size=20))
def test_any_line_is_a_record_or_an_error(line):
    assert isinstance(read_input(line), DecodeInput | InputError)


@given(lines=st.lists(st.text('aé ="\t', max_size=6), max_size=5))
def test_a_pair_is_a_line_with_one_tab(scratch, lines):
    scratch.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    file = InputFile(scratch, "utf-8")
    requests = [request for window in read_records(file, None, "text", 2)[1] for request in window]
    for line, request in zip(lines, requests, strict=True):
        if line.count("\t") == 1 and line.strip():
            assert f"{request.source}\t{request.targets[0].text}" == line
        else:
            assert bool(request.error) == bool(line.strip())


@given(
    vectors=st.dictionaries(
        st.sampled_from("abcé"), st.tuples(*[st.integers(-99, 99)] * 2), min_size=1
    ),
    has_header=st.booleans(),
)
def test_word_vectors_come_back(scratch, vectors, has_header):
    lines = [f"{len(vectors)} 2"] * has_header + [f"{w} {x} {y}" for w, (x, y) in vectors.items()]
    scratch.write_text("\n".join(lines), "utf-8")
    expected = [list(vectors.get(word, (0, 0))) for word in WORDS]
    assert token_vectors(scratch, word_tokenizer()).tolist() == expected
