"""HTML. lxml reads the input and the output."""

import re

import lxml.html
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamcli.errors import InputError
from beamcli.io.documents.web_page import WebPage

PAGE = """\
<!DOCTYPE html>
<HTML lang=en>
<head><meta charset="iso-8859-1"><title>I am tired.</title>
<style>p > a { content: "I am tired." }</style></head>
<body>
<nav><a href="/?a=1&b=2">I am tired.</a> <a href=/b>I am tired.</a></nav>
<P CLASS=a>I am
   tired.
<p>I read the <a href="/b" title="I am tired.">book</a> and <code>a &lt; b</code>.
<p>The dog is <span translate="no">Big Blue</span>. I see &lt;b&gt; here.
<ul><li translate=no>I am code.<li>I am tired.<br>
<img src=a.png alt='I am tired.'></ul>
<script>if (a<b) say("I am code.")</script>
"""


def texts(html):
    return [passage.text for passage in WebPage(html.split("\n")).passages]


def filled(html, *translations):
    return WebPage(html.split("\n")).filled(translations).removesuffix("\n")


def tree(html):
    def node(element):
        kept = {k: v for k, v in element.items() if k not in ("alt", "title", "charset")}
        return element.tag, element.keys(), kept, [node(child) for child in element]

    return node(lxml.html.document_fromstring(html))


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<p>One\n  two<P>three<ul><li>four<li>five</ul>", ["One two", "three", "four", "five"]),
        ("<div>One<p>two</p>three<hr>four<br>five</div>", ["One", "two", "three", "four", "five"]),
        ("<title>a <b> c</title>", ["a &lt;b&gt; c"]),
        ("Caf&eacute;&nbsp;&#39;n&#x27; R&amp;D a&shy;b", ["Café\xa0'n' R&D ab"]),
        ("Write &amp;lt; or &lt;b&gt;", ["Write &amp;lt; or &lt;b&gt;"]),
        ("<p>A <B>b <i>c</i></B> <a\nhref='>'>d</a>", ['A <b>b <i>c</i></b> <a id="1">d</a>']),
        ("<p><b><i>All</i></b></p>", ["All"]),
        ("<a href=a>Home</a> | <a href=b>Help</a>", ["Home", "Help"]),
        ("<b>I am</b> <i>here</i>", ["<b>I am</b> <i>here</i>"]),
        ("<a href=a><h2>One</h2><p>two</p></a>", ["One", "two"]),
        ("<p><i class=icon></i> Save <img src=a></p>", ["Save"]),
        ("<CODE>ls</code> lists <kbd>a</kbd>", ['<x id="1"></x> lists <x id="2"></x>']),
        ("I am <!-- so --> ti<wbr>red", ["I am tired"]),
        ("<p>1 &lt; 2</p><p>&nbsp;</p>", []),
        ("<pre>a <b title=b>c</b></pre><samp>d</samp><textarea><p>e</textarea>", []),
        ("<svg><title>a</title><text>b</text></svg><math><mi>c</mi></math><!-- d -->", []),
        ("<script>'<p>a'</script><style>b{}</style><link title=c>", []),
        ("<div translate=NO title=a><div>b</div>c<img alt=d></div>e", ["e"]),
        ("<p translate=no>a<p>b", ["b"]),
        ("<ul><li translate=no>a<ul><li>b</ul>c<li>d</ul>", ["d"]),
        ("<table><tr translate=no><td>a<td>b<tr><td translate=no>c<td>d</table>", ["d"]),
        ("<dl><dt translate=no>a<dd>b</dl><img translate=no alt=c>d", ["b", "d"]),
        ("<p translate=no>a <b translate=yes>b</b> c</p>", ["b"]),
        ("I like <i translate=no>Big <b>Blue</b></i>.", ['I like <x id="1"></x>.']),
        ("<input placeholder=a aria-label='b' value=c data-title=d>", ["a", "b"]),
        ('<img src="a alt=b" ALT = "c" title=""><textarea placeholder=d></textarea>', ["c", "d"]),
    ],
)
def test_what_is_translated(html, expected):
    assert texts(html) == expected
    assert filled(html, *[None] * len(expected)) == html


@pytest.mark.parametrize(
    ("html", "translations", "expected"),
    [
        ("<P>\n  One\n  two&nbsp;\n</P>", ["Eins\xa0zwei"], "<P>\n  Eins&nbsp;zwei&nbsp;\n</P>"),
        ("a &lt;b&gt;", ["&lt;b&gt; <b> & &copy"], "&lt;b&gt; &lt;b&gt; &amp; &amp;copy"),
        ("a &amp;lt;", ["b &amp;lt;"], "b &amp;lt;"),
        ("<img alt=a/b>", ['x "y"'], '<img alt="x &quot;y&quot;">'),
        ("<img alt='a'>", ["l'\"<"], "<img alt='l&#x27;\"&lt;'>"),
        (
            "a <A title=b>c</A> <img alt=d> e",
            ['<img id="2"> A <a id="1">C</a>', "B", "D"],
            '<img alt="D"> A <A title="B">C</A>',
        ),
        ("a <a title=b>c</a>", [None, "B"], 'a <a title="B">c</a>'),
        ("a <!--b--> c <b>d</b><!--e--> f", ["A <b>D</b> F"], "A <!--b--><b>D</b> F<!--e-->"),
    ],
)
def test_what_is_written(html, translations, expected):
    assert filled(html, *translations) == expected


@pytest.mark.parametrize(
    "translation", ["x", "<b>x</b> <i>y</i>", "<b><i>x</b></i>", "</b><i>x</i><b>"]
)
def test_a_translation_that_changes_the_tree_is_left_out(translation):
    assert filled(html := "a <b>b <i>c</i></b>", translation) == html


@pytest.mark.parametrize(
    "layout",
    [
        "<meta charset={}>",
        "<META CHARSET='{}'/>",
        '<meta content="text/html; charset={}" http-equiv="Content-Type">',
        '<?xml version="1.0" encoding="{}"?>',
    ],
)
def test_a_declared_encoding_becomes_the_outputs(layout):
    assert filled(layout.format("windows-1252")) == layout.format("utf-8")
    assert filled(layout.format("UTF-8")) == layout.format("UTF-8")


@pytest.mark.parametrize(
    "rest", ["<!-- a", '<a href="a>b', "<script>a", "<title>a", "<a " * 50_000]
)
def test_an_unfinished_page_names_its_line(rest):
    with pytest.raises(InputError, match="never closed") as raised:
        texts(f"<p>a</p>\n{rest}\n<p")
    assert raised.value.line == 2


def test_a_translation_with_another_order_can_be_read_and_written_again():
    page = "See <a href=z title=one>one</a>, <code>b</code>, <code>a</code> and <img alt=two>."
    text, *values = texts(page)
    link, first, second, image = re.findall(r"<a .*?</a>|<x .*?</x>|<img .*?>", text)
    out = filled(page, f"Siehe {image} {second} {first} {link}", *(v.upper() for v in values))
    assert (
        out == 'Siehe <img alt="TWO"> <code>a</code> <code>b</code> <a href=z title="ONE">one</a>'
    )
    assert filled(page, *texts(out)) == out


def test_passages_know_their_lines():
    lines = [passage.line for passage in WebPage(["<p>", "a <img", "alt=b> c", "<p>d"]).passages]
    assert lines == [2, 3, 4]


def test_deep_nesting_is_no_problem():
    assert texts("<div>" * 5000 + "<b>" * 5000 + "a" + "</b>" * 5000 + "</u>" * 5000) == ["a"]


PIECES = [
    *("word ", "\n", "&lt;b&gt;", "&amp;lt;", "&eacute;", "<!-- note -->", "<br>", "<p>", "</p>"),
    *("<b>", "</b>", "<I>", "</i>", "<a href=a title=word>", "</a>", "<li>", "<div>", "</div>"),
    *("<img alt='word'>", "<code>kept</code>", "<span translate=no>kept</span>"),
]


@given(st.lists(st.sampled_from(PIECES), max_size=25))
def test_only_the_words_change(pieces):
    html = f"<body>{''.join(pieces)}"
    out = filled(html, *(text.replace("word", "Wort") for text in texts(html)))
    assert tree(out) == tree(html)
    assert "kept" not in "".join(texts(html))
    before, after = (lxml.html.document_fromstring(page).text_content() for page in (html, out))
    assert re.sub(r"\s", "", after) == re.sub(r"\s", "", before).replace("word", "Wort")
    assert "word" not in out


def test_a_page_keeps_its_tree(decode):
    flags = "--input-format", "html", "-b", 2, "--threads", 1
    code, out, err = decode(PAGE, *flags, model="sample:en-de")
    assert code == 0, err
    assert "left as it was" not in err
    assert tree(out) == tree(PAGE)
    assert out.count("Ich bin müde.") == 7
    assert out.count("I am code.") == 2
    for kept in "<code>a &lt; b</code>", ">Big Blue<", "&lt;b&gt;", 'charset="utf-8"':
        assert kept in out
