"""Markdown. A parser without our rules renders the output, and lxml reads that."""

import re

import lxml.html
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from beamcli.errors import InputError
from beamcli.io.documents.markdown import Markdown

WORDS = {"house": "Haus", "home": "Haus", "door": "Tür", "gift": "Geschenk", "poison": "gift"}
render = MarkdownIt().enable(["table", "strikethrough"]).render


def read(text):
    return Markdown(text.split("\n"))


def texts(text):
    return [passage.text for passage in read(text).passages]


def in_german(text):
    """Targets, tags and expressions stay, as masking keeps them."""
    kept_or_word = r"\]\([^)]*\)|\]\[\w*\]|<kbd>.*?</kbd>|:\w+:|<[^>]*>|\{.*?\}|`.*?`|\w+"
    return re.sub(kept_or_word, lambda found: WORDS.get(found[0], found[0]), text)


def translated(text):
    return read(text).filled([in_german(found) for found in texts(text)]).removesuffix("\n")


def tree(markdown):
    """All but the text. Inline markup may move within its block."""

    def node(element):
        kept = sorted((name, value) for name, value in element.items() if name != "alt")
        code = element.text if element.tag == "code" else ""
        return str(element.tag), kept, (code or "").split(), sorted(map(node, element))

    blocks = [token.type for token in MarkdownIt().parse(markdown)]
    return blocks, node(lxml.html.fragment_fromstring(render(markdown), create_parent=True))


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


@pytest.mark.parametrize(
    "layout",
    [
        "![{0}](house.png 'house') and [![*{0}*](a)](b)",
        '| ![{0}](a) | <img src=house alt="{0}"> |\n|-|-|',
        "<details>\n<summary>{0}</summary>\n\n{0}\n\n</details>",
        '> <p title="{0}">\n>   {0}<br>\n>\t{0}\n> </p>',
        "- <div>\n  {0}\n\n  </div>{0}",
        "</div>\n{0}",
        "<div id='house'\nhouse",
        "<script>\nhouse",
        "<div><![house]>",
        "<!-- house -->{0}",
        "<div translate=no>\n\nhouse\n\n<p>house</p>\n\n</div>\n\n{0}",
        "<div><pre>\n\nhouse\n</pre></div>",
        "{0} <span translate=no>*house*</span> <kbd>house</kbd> :house:",
        "import house from 'house'\nimport {{\n  house\n}} from 'a'\n\nimport {0}",
        "export const a = {{\n  house: ')',\n\n  house: 1,\n}}\n\nexport the {0}",
        "<Tabs a={{[\n  {{house: 1}},\n]}}>\n  <Tab b='house'>\n\n    {0}\n  </Tab>\n</Tabs>",
        "{{/* house\n\nhouse */}}\n\n{0} {{a ? '}}' : house}}",
        "A <Link to={{() => house}}>{0}</Link>",
        "<div>\n<Card a={{b > house}} />\n<p>{0}</p>\n</div>",
        "<Name>\n\n    house",
        "# {0} {{#house}}",
    ],
)
def test_only_the_text_is_translated(layout):
    assert translated(layout.format("house")).expandtabs(4) == layout.format("Haus").expandtabs(4)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("# house\n[a](#house) `[a](#house)`", "# Haus\n[a](#haus) `[a](#house)`"),
        ("# house\n# home\n[a](#home) [b](#House)", "# Haus\n# Haus\n[a](#haus-1) [b](#haus)"),
        ("# door\n# door\n[a](<#door-1> 'b')", "# Tür\n# Tür\n[a](<#tür-1> 'b')"),
        ("# é door\n[a](#%C3%A9-door)", "# é Tür\n[a](#%C3%A9-t%C3%BCr)"),
        ("# *A* `b`: door?\n[c]:\n  #a-b-door", "# *A* `b`: Tür?\n[c]:\n  #a-b-tür"),
        ("<h2>door</h2>\n<a href='#door'>a</a>", "<h2>Tür</h2>\n<a href='#tür'>a</a>"),
        ('door\n===\nA <a href="#door">a</a>', 'Tür\n===\nA <a href="#tür">a</a>'),
        ("# door {#door}\n[a](#door)", "# Tür {#door}\n[a](#door)"),
        ("# door\n[a](b.md#door) [c](#other)", "# Tür\n[a](b.md#door) [c](#other)"),
        (
            "# gift\n# poison\n[a](#gift)\n\n[b](#poison)",
            "# Geschenk\n# gift\n[a](#geschenk)\n\n[b](#gift)",
        ),
    ],
)
def test_a_link_follows_its_heading_and_only_once(source, expected):
    assert translated(source) == expected
    assert read(source).filled(texts(expected)) == expected + "\n"
    assert read(source).filled(list(map(str, texts(expected)))) == expected + "\n"


def test_a_corrected_translation_is_written_as_it_was_read():
    source = "> See ![house](z) and\n> ![door](a)."
    corrected = "> Siehe\n> ![Tür](a), ![Haus](z) und\n> **[mehr](/de)**."
    assert texts(source)[1:] == ["door", "house"]
    assert texts(corrected)[1:] == ["Tür", "Haus"]
    assert read(source).filled(texts(corrected)) == corrected + "\n"


@pytest.mark.parametrize(
    ("source", "translation", "shown"),
    [
        ("a * b c*", "* B C*", "* B C*"),
        ("a > b", "> B", "> B"),
        ("May 3", "3. Mai", "3. Mai"),
        ('a*"b"*', "A *B*", "A *B*"),
        ("**a.** b", "**甲。**乙", "甲。乙"),
        ("a _b_", "A_B_", "AB"),
        ("a <div> b", "<div> B", "\u200b B"),
        ("a < b c >", "<b c >", "<b c >"),
        ("# a # b", "A #", "A #"),
    ],
)
def test_a_mark_keeps_its_meaning_in_a_new_place(source, translation, shown):
    out = read(source).filled([translation])
    assert tree(out) == tree(source)
    assert lxml.html.fromstring(render(out)).text_content().strip() == shown


ODD = [
    "*I am **tired***",
    "***I** am tired*",
    "*I [*am*](/a) tired*",
    "I read [the book](a(b(c))).",
    "I read [the book](<a)b>).",
    "I read [the book][a\\[].\n\n[a\\[]: /b",
    "I read [a][b][the book].\n\n[the book]: /b",
    "I read ``a  \nb`` today.",
    'I read <a href="a  \nb">the book</a>.',
    "I read <?php echo $a; ?> and <![CDATA[>&<]]>.",
    "*I am\\\ntired.*",
    "I am\n    # tired.",
    '<a href="a">\nI am</a> tired.',
]


def test_markup_that_only_a_parser_reads_rightly_is_translated(decode):
    flags = "--input-format", "markdown", "-b", 2, "--threads", 1
    code, out, err = decode(source := "\n\n".join(ODD) + "\n", *flags, model="sample:en-de")
    assert code == 0, err
    assert "left as it was" not in err
    assert tree(out) == tree(source), out
    assert not re.search("tired|I read", out), out


MARKUP = [
    *"*_`[]<!\\\n ",
    "**",
    "~~",
    "  \n",
    "](a)",
    "![",
    "<b>",
    "</b>",
    "<div>",
    "> ",
    "- ",
    "# ",
]


@settings(max_examples=60)
@given(st.lists(st.sampled_from([*MARKUP, *[" house ", "house"] * 4]), max_size=14).map("".join))
def test_any_markup_keeps_its_structure_and_its_passages(source):
    out = translated(source)
    assert tree(out) == tree(source)
    assert len(texts(out)) == len(texts(source))
    assert read(source).filled([None] * len(texts(source))) == source + "\n"
