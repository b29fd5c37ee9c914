"""Message files are held to json.loads and yaml.safe_load."""

import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from beamcli.io.documents.json_messages import JsonMessages
from beamcli.io.documents.yaml_messages import YamlMessages

YAML = """\
# A comment
en:
  plain: &first Go home  # why
  single: 'It''s cold'
  double: !!str "It is\\twarm"
  again: *first
  flow: [Red wine, {inner: Old dog}, 3]
  wrapped: The dog is
    very old
  literal: |  # kept
    Two lines.
      Indented text

  folded: >-
    One long
    sentence

    Another one
  stepped: |2
      Far right
    Not so
  kept: [yes, 1.5, ~, 2020-01-01, "#ffcc00", "DD/MM/YYYY", camelCase]
"""
PARTS = ["a", "Haus", " ", ": ", " #", "'", '"', "\n", "\\", "yes", "-", ",", "]", "\x85", "ü", "*"]
texts = st.lists(st.sampled_from(PARTS), min_size=1).map("".join).map(str.strip).filter(bool)


def read(kind, text):
    return kind(text.split("\n")[:-1])


def leaves(tree):
    values = tree.values() if isinstance(tree, dict) else tree
    return [x for v in values for x in (leaves(v) if isinstance(v, dict | list) else [v])]


def test_yaml_keeps_all_but_its_words():
    document = read(YamlMessages, YAML)
    filled = document.filled([passage.text.upper() for passage in document.passages])
    assert filled.lower().split() == YAML.lower().split()
    assert len(filled.splitlines()) <= len(YAML.splitlines()) + 1
    before, after = (leaves(yaml.safe_load(text)) for text in (YAML, filled))
    assert after == [text.upper() for text in before[:6]] + after[6:11] + before[11:]
    assert after[7:11] == [text.upper() for text in before[7:11]]


@settings(max_examples=30)
@given(texts)
def test_any_translation_fits_any_style_of_yaml(text):
    document = read(YamlMessages, YAML)
    before = leaves(yaml.safe_load(YAML))
    after = leaves(yaml.safe_load(document.filled([text] * len(document.passages))))
    assert [x.strip() for x in after[:6] + after[7:11]] == [text] * 10
    assert after[11:] == before[11:]


@settings(max_examples=30)
@given(texts, st.booleans(), st.sampled_from([None, 2]))
def test_any_translation_fits_json(text, is_ascii, indent):
    def tree(value):
        return {"a b": [value, 1, None, {"": f" {value} "}], "c": {}, "d": "€", "e": []}

    def dumped(value):
        return json.dumps(tree(value), ensure_ascii=is_ascii, indent=indent) + "\n"

    assert read(JsonMessages, dumped("Go home")).filled([text] * 2) == dumped(text)


def test_json_keeps_comments_escapes_and_double_keys():
    text = '{ // "no"\n"a": "x \\u003cb\\/ y", /* , */ "a": "z // z"}\n'
    document = read(JsonMessages, text)
    assert document.filled(["<b/", "w"]) == '{ // "no"\n"a": "\\u003cb\\/", /* , */ "a": "w"}\n'


@pytest.mark.parametrize(
    ("tree", "expected"),
    [
        ({"k": {"message": "A", "description": "B", "placeholders": {"p": {"example": "C"}}}}, "A"),
        ({"k": {"message": "A", "description": "B"}, "title": "C"}, "ABC"),
        ([{"id": "B", "defaultMessage": "A", "description": "C"}], "A"),
        ({"@@locale": "en", "k": "A", "@k": {"description": "B"}}, "A"),
        ({"a": "rgb(0, 0, 0)", "b": "color: red;", "c": "MMM d, yyyy", "lang": "en"}, ""),
    ],
)
def test_only_messages_are_translated(tree, expected):
    passages = read(JsonMessages, json.dumps(tree) + "\n").passages
    assert "".join(passage.text for passage in passages) == expected


def test_links_and_placeholders_reach_no_model(decode):
    text = json.dumps({"k": "a @:common.name b $t(x.y) | c $NAME$ %<n>d :count"}) + "\n"
    assert decode(text, "--input-format", "json").out == text


@pytest.mark.parametrize(
    ("kind", "text", "cause"),
    [
        ("json", '{\n"a": "b",,\n}', "not valid JSON"),
        ("json", '{"a": "b"}\n{"a": "c"}', "JSON Lines"),
        ("json", "\n" + "[" * 5000, "nested"),
        ("yaml", "a: b\nc: d: e\n", "not valid YAML"),
        ("yaml", 'a: b\nc: "d\ne: f\n', "not valid YAML"),
        ("yaml", "a: b\nc: *d\n", "no anchor"),
        ("yaml", "\n" + "- " * 5000, "nested"),
    ],
    ids=range(7),
)
def test_a_malformed_file_names_its_line(decode, tmp_path, kind, text, cause):
    done = decode(text, "--input-format", kind, "-o", tmp_path / "out")
    assert done.code == 2
    assert "line 2" in done.err
    assert cause in done.err
    assert not (tmp_path / "out").exists()


def test_ruby_symbols_are_no_text():
    document = read(YamlMessages, 'order: [:day, :month]\n:k: {"a":Go, b: :c}\n')
    assert [passage.text for passage in document.passages] == ["Go"]


def test_aliases_are_not_expanded():
    levels = (f"k{n + 1}: &k{n + 1} [*k{n}, *k{n}]\n" for n in range(60))
    assert len(read(YamlMessages, "k0: &k0 Go\n" + "".join(levels)).passages) == 1
