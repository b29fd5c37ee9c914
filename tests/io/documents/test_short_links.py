"""Reference links whose text is their label. markdown-it renders the output."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from beamcli.io.documents.markdown import Markdown

DEFINITIONS = "\n\n[user guide]: /guide\n[license]: /license\n[`run`]: /run\n[Straße]: /s\n"
render = MarkdownIt().render


def read(text):
    return Markdown((text + DEFINITIONS).splitlines())


@pytest.mark.parametrize(
    ("text", "passage"),
    [
        ("See the [user guide][].", "See the [user guide][user guide]."),
        ("See [license].", "See [license][license]."),
        ("See [User\nGUIDE].", "See [User GUIDE][User GUIDE]."),
        ("[user   guide] *[STRASSE]*", "[user   guide][user   guide] *[STRASSE][STRASSE]*"),
        ("[![license]](/a)", "[![license][license]](/a)"),
        ("| a [license] |\n|-|", "a [license][license]"),
    ],
)
def test_a_short_link_is_read_in_full(text, passage):
    document = read(text)
    assert document.passages[0].text == passage
    rest = [None] * (len(document.passages) - 1)
    assert document.filled([None, *rest]) == document.filled([passage, *rest]) == text + DEFINITIONS


@pytest.mark.parametrize(
    "text",
    [
        "`[license]`",
        "`` ` [license][]``",
        r"\[license]",
        "[other]",
        "[license](/a)",
        "[a][license]",
    ],
)
def test_other_brackets_are_read_as_they_are(text):
    assert read(text).passages[0].text == text


def test_only_a_translated_link_is_written_in_full():
    out = read("See [user guide][], [`run`].").filled(["[Handbuch][user guide], [`run`][`run`]."])
    assert out == "[Handbuch][user guide], [`run`]." + DEFINITIONS


def test_a_link_does_not_become_a_definition():
    out = read("See [license]: here").filled(["[license][license]: hier"])
    assert render(out) == '<p><a href="/license">license</a>: hier</p>\n'


@given(st.lists(st.sampled_from(["[license]", "[]", "[User  guide]", "[b]", "`", " ", "!", "(c)"])))
def test_the_full_form_renders_alike(pieces):
    document = read(text := f"See {''.join(pieces)}.")
    out = document.filled([found.text.replace("See", "Siehe") for found in document.passages])
    assert render(out) == render(text + DEFINITIONS).replace("See", "Siehe")


def test_the_model_translates_a_short_link(decode):
    flags = "--input-format", "markdown", "-b", 2, "--threads", 1
    source = "I read the [book].\n\n[Book]: /b\n"
    out = decode(source, *flags, model="sample:en-de").out
    assert re.search('<a href="/b">[^<]*Buch', render(out)), out
