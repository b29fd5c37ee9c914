"""Outputs under a grammar are held to `re`, to `jsonschema`, and to scoring every string."""

import json
import pickle
import re
from itertools import product

import jsonschema
import numpy as np
import pytest

import beamcli
from beamcli import DecodeInput, DecodeOptions
from beamcli.search.grammar import Grammar
from beamcli.text.grammars import MAX_GRAMMAR_CHARACTERS, grammar_of
from beamcli.text.token_bytes import TokenBytes, token_bytes
from tests.models.language_models import save_language_model

PATTERN = "(a|b|é)( (a|c|d)){0,2} d"
DRAFT_4 = "http://json-schema.org/draft-04/schema#"
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 3, "format": "nickname"},
        "pets": {"type": "array", "items": {"enum": ["猫", 1, None]}, "maxItems": 2},
    },
    "required": ["name", "pets"],
}
SEARCHES = [
    {"beam": 1},
    {"n_best": 4},
    {"n_best": 3, "distinct": True},
    {"n_best": 3, "repetition_penalty": 1.5, "beam": 3, "strategy": "sample", "seed": 1},
    {"n_best": 4, "beam": 4, "strategy": "diverse"},
    {"n_best": 4, "beam": 4, "strategy": "diverse", "diversity": "ngram", "boost": ["cat"]},
]
BYTES = TokenBytes([*(bytes([byte]) for byte in range(256)), b'"},', b""], 257)


@pytest.fixture(scope="module")
def tiny(transformer):
    with beamcli.load(transformer, device="cpu", threads=1) as decoder:
        yield decoder


@pytest.fixture(scope="module")
def language_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    save_language_model(folder, "llama", max_position_embeddings=256)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BEAMCLI_CACHE", str(tmp_path_factory.mktemp("cache")))
        with beamcli.load(folder, device="cpu", threads=1) as decoder:
            yield decoder


@pytest.mark.parametrize("form", [{}, {"margin": 1000}], ids=["C", "torch"])
@pytest.mark.parametrize("method", ["raw", "length-norm"])
def test_a_wide_beam_equals_an_exhaustive_search(tiny, method, form):
    texts = [" ".join(words) for size in range(5) for words in product("abcdé", repeat=size)]
    matching = [text for text in texts if re.fullmatch(PATTERN, text)]
    (scored,) = tiny.score([("a b", matching)], beamcli.ScoreOptions(method=method))
    options = DecodeOptions(regex=PATTERN, n_best=64, method=method, stop="never", **form)
    (found,) = tiny.decode(["a b"], options)
    assert [h.text for h in found.hypotheses] == [matching[i] for i in scored.order_by_score()]
    scores = sorted((h.score for h in scored.hypotheses), reverse=True)
    assert [h.score for h in found.hypotheses] == pytest.approx(scores, abs=1e-4)


@pytest.mark.parametrize("search", SEARCHES)
def test_each_line_matches_its_own_structure_under_every_strategy(language_model, search):
    lines = [
        DecodeInput("the cat", json_schema=PERSON),
        DecodeInput("the cat", grammar='start: "(" start ")" | "ü"\n%ignore "~"'),
        DecodeInput("a dog"),
    ]
    options = DecodeOptions(regex=" [0-9]{2}-ß\n?", on_error="skip", **search)
    person, nested, usual = language_model.decode(lines, options)
    assert person.hypotheses
    assert usual.hypotheses
    for found in person.hypotheses:
        jsonschema.validate(value := json.loads(found.text), PERSON)
        assert value.keys() == {"name", "pets"}
    for text in (found.text.replace("~", "") for found in nested.hypotheses):
        assert text == "(" * text.count("(") + "ü" + ")" * text.count("(")
    assert all(re.fullmatch(options.regex, found.text) for found in usual.hypotheses)


@pytest.mark.parametrize("search", SEARCHES)
def test_no_output_is_cut_at_the_cap(language_model, search):
    options = DecodeOptions(max_length=8, on_error="skip", **search)
    (found,) = language_model.decode([DecodeInput("a", json_schema=PERSON)], options)
    assert not found.hypotheses
    assert "no complete output" in found.error


@pytest.mark.parametrize("form", [{}, {"margin": 1000}], ids=["C", "torch"])
def test_neither_a_prefix_nor_a_term_breaks_the_pattern(tiny, form):
    lines = [DecodeInput("a", "b", ["c"]), DecodeInput("a", "c"), DecodeInput("a", terms=["nan"])]
    fitting, *others = tiny.decode(lines, DecodeOptions(regex=PATTERN, on_error="skip", **form))
    assert re.fullmatch(PATTERN, fitting.text)
    assert fitting.text.startswith("b ")
    assert "c" in fitting.text
    assert all(found.error for found in others)


@pytest.mark.parametrize(
    ("loop", "schema"),
    [
        (b"1.0" + b"0" * 999, {"type": "number"}),
        (b'["a' + b", ab" * 999, {"type": "array", "items": {"type": "string"}}),
        (b'{"a": 1.' + b"0" * 999, {"type": "object"}),
        (b"[" + b'{"a": [1, 2]}, ' * 99, {"type": "array", "minItems": 5}),
        (b'["' + b"1211122" * 999, {"type": "array"}),
        (b"[" + b"7, " * 999, {"type": "array"}),
    ],
)
def test_a_model_that_loops_is_led_to_valid_json(loop, schema):
    """It keeps to its loop while it may, and otherwise takes the first mark that it is allowed."""
    rule = Grammar(grammar_of("json_schema", schema), BYTES, ends_loops=True)
    matchers, ids = pickle.loads(pickle.dumps(rule))._for_search(), []
    while ids[-1:] != [BYTES.eos_token_id]:
        assert len(ids) < 200
        (struck,) = matchers.struck([0], len(BYTES.written))
        wishes = [loop[len(ids)], BYTES.eos_token_id, *b']}",0', *np.flatnonzero(~struck)]
        ids.append(int(next(token for token in wishes if not struck[token])))
        matchers.extend([(0, ids[-1])])
    jsonschema.validate(json.loads(rule.text_of(ids)), schema)


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"exclusiveMinimum": 1, "maximum": 1.5}, "1.01", "1"),
        ({"exclusiveMaximum": 1}, "0.995", "0." + "9" * 20),
        ({"$schema": DRAFT_4, "minimum": 0, "exclusiveMinimum": True}, "0.1", "0"),
        ({"type": "integer", "minimum": -(2**63), "maximum": 2**63 - 1}, "-7", "9" * 19),
        ({"const": {"type": "string", "format": "x"}}, '{"type": "string", "format": "x"}', "{}"),
        ({"$schema": "http://json-schema.org/schema#", "type": "null", "format": "x"}, "null", "1"),
        ({"properties": {"format": {"pattern": r"^\W$"}}}, '{"format": "-"}', '{"format": "é"}'),
        ({"pattern": r"^[^\d][\s\S]$"}, r'"a\n"', '"\u0663a"'),
        ({"patternProperties": {"^a": {"type": "null"}}}, '{"a": null}', r'{"\u0061": 1}'),
        ({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, '{"a": 1}', '{"a": 1, "b": 1}'),
        ({"oneOf": [{"properties": {"a": {"const": n}}} for n in (1, 2)]}, '{"a": 2}', "{}"),
        ({"dependentRequired": {"a": ["b"]}}, '{"b": 1}', '{"a": 1}'),
        ({"const": "\1", "uniqueItems": False}, r'"\u0001"', '""'),
    ],
)
def test_the_grammar_agrees_with_jsonschema_where_llguidance_would_not(schema, valid, invalid):
    for text in valid, invalid:
        matcher = BYTES.matcher(grammar_of("json_schema", schema))
        validator = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        is_match = matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()
        assert is_match == validator(schema).is_valid(json.loads(text)) == (text == valid)


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        ({"items": {"multipleOf": 0.1}}, "multipleOf"),
        ({"minProperties": 2}, "minProperties"),
        ({"enum": [{"id": 2**53 + 1}]}, "digits"),
        ({"pattern": "[[:alpha:]]"}, "classes"),
        ({"$schema": DRAFT_4.replace("4", "3"), "divisibleBy": 3}, "drafts"),
        ({"name": "pet", "schema": {"type": "object"}}, "wrapper"),
    ],
)
def test_what_would_only_be_approximated_is_refused(schema, reason):
    with pytest.raises(beamcli.InputError, match=reason):
        grammar_of("json_schema", schema)


def test_parts_of_characters_keep_their_bytes():
    pieces, texts = ["<0xC3>", "ĠÃ", "▁a", "<s>"], ["\ufffd", " \ufffd", " a", "<s>"]
    assert token_bytes(pieces, texts, {3}) == [b"\xc3", b" \xc3", b" a", b""]


@pytest.mark.parametrize(
    ("flag", "content", "message"),
    [
        ("--json-schema", '{"type": "object",}', "is not JSON"),
        ("--json-schema", "[1]", "is not a schema"),
        ("--json-schema", "false", "cannot be used"),
        ("--json-schema", '{"type": "array", "uniqueItems": true}', "uniqueItems"),
        ("--json-schema", '{"$ref": "http://example.invalid/a.json"}', "cannot be used"),
        ("--json-schema", '{"type": "object"}', "has no '{'"),
        ("--grammar", 'start: /[a-d ]+/ "猫"', "has no '猫'"),
        ("--grammar", "start: missing", "missing"),
        ("--grammar", "//\n" * MAX_GRAMMAR_CHARACTERS, "over the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_what_cannot_be_met_is_refused_with_its_reason(decode, tmp_path, flag, content, message):
    (tmp_path / "given").write_text(content, "utf-8")
    code, out, err = decode("a\n", flag, tmp_path / "given")
    assert (code, out) == (2, "")
    assert message in err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_grammar_as_windows_saves_it(decode, tmp_path, encoding):
    (tmp_path / "g.lark").write_bytes('start: first " é"\r\nfirst: "a" | "b"\r\n'.encode(encoding))
    assert decode("b c\n", "--grammar", tmp_path / "g.lark").out == "b é\n"


def test_a_record_brings_its_own_and_a_bad_one_loses_only_its_line(decode):
    records = [{"source": "a b", "regex": pattern} for pattern in ("a( [cd])", "a(", None)]
    lines = "".join(json.dumps(record) + "\n" for record in records)
    _, out, err = decode(lines, "--input-format", "jsonl", "--on-error", "skip")
    assert "only copied" not in err
    assert re.fullmatch("a [cd]\n\na b\n", out)


@pytest.mark.parametrize("flags", [("--stop-text", "b"), ("--protect",), ("--grammar", __file__)])
def test_nothing_may_change_a_matching_output(decode, flags):
    assert "decides the whole output" in decode("a\n", "--regex", "a", *flags).err
