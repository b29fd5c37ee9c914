"""A translated document is held to its source by the format's parser, and by msgfmt."""

import re
import shutil
import subprocess
from pathlib import Path

import polib
import pytest
import srt
from markdown_it import MarkdownIt
from mdit_py_plugins.front_matter import front_matter_plugin

MARKDOWN = """\
---
title: I am tired.
---

# I am tired

[![Build](https://a.org/b.svg)](https://a.org) Read the [book][guide] and
the `notes.txt`. It is **very _good_**.\\
Go home.

    I am code.

```sh
echo "I am tired."
```

> - [ ] Open the window.
>   1. Where is the station?

| The name | The price |
|---|--:|
| `a \\| b` | I am tired. |
| The dog | The dog |

<!-- I am a comment. -->

The end
-------

See the [guide].

[guide]: https://a.org/guide "The guide"
"""
SUBTITLES = """\
1
00:00:01,000 --> 00:00:02,500
Where is
the station?

2
00:00:03,000 --> 00:00:04,000
- <i>I am tired.</i>
- Go home.

7
00:00:05,000 --> 00:00:06,000
{\\an8}♪ ♪

"""
CATALOGUE = r"""# A comment
msgid ""
msgstr ""
"Content-Type: text/plain; charset=UTF-8\n"
"Plural-Forms: nplurals=2; plural=(n != 1);\n"

#: main.c:1
#, c-format
msgid "I cannot open \"%s\": %m\n"
msgstr ""

msgctxt "state"
msgid ""
"I am "
"tired."
msgstr ""

#, c-format
msgid "I have %d book."
msgid_plural "I have %d books."
msgstr[0] ""
msgstr[1] ""

msgid "Yes"
msgstr "Jawohl"

#~ msgid "Old"
#~ msgstr ""
"""
DOCUMENTS = {"markdown": MARKDOWN, "srt": SUBTITLES, "po": CATALOGUE}


@pytest.fixture
def translate(decode):
    def translate(content, kind, *flags):
        flags = "--input-format", kind, "-b", 2, "--threads", 1, *flags
        return decode(content, *flags, model="sample:en-de")

    return translate


def tree(markdown):
    """All but the text. Inline markup may move within its block."""
    parser = MarkdownIt().enable(["table", "strikethrough"]).use(front_matter_plugin)

    def node(token):
        children = [c for c in token.children or () if c.type not in ("text", "softbreak")]
        content = "" if token.type in ("inline", "image") else token.content
        return token.type, token.tag, str(token.attrs), content, sorted(map(node, children))

    return list(map(node, parser.parse(markdown)))


def test_markdown_keeps_its_structure(translate):
    code, out, err = translate(MARKDOWN, "markdown")
    assert code == 0, err
    assert tree(out) == tree(MARKDOWN), out
    assert "left as it was" not in err
    for line in "# Ich bin müde\n", "| `a \\| b` | Ich bin müde. |", "| Der Hund | Der Hund |":
        assert line in out
    assert "> - [ ] " in out
    assert '[guide]: https://a.org/guide "The guide"' in out


@pytest.mark.slow
def test_our_readme_keeps_its_structure(translate):
    readme = (Path(__file__).parents[3] / "README.md").read_text("utf-8")
    code, out, err = translate(readme, "markdown", "--truncate")
    assert code == 0, err
    assert tree(out) == tree(readme)
    assert "left as it was" not in err


def test_subtitles_keep_their_timings_and_two_lines_are_one_text(translate):
    code, out, err = translate(SUBTITLES, "srt")
    assert code == 0, err
    before, after = (list(srt.parse(text)) for text in (SUBTITLES, out))
    assert [(s.index, s.start, s.end) for s in after] == [(s.index, s.start, s.end) for s in before]
    question, dialogue, music = (subtitle.content for subtitle in after)
    assert question == "Wo ist der\nBahnhof?"
    assert dialogue.startswith("- <i>Ich bin müde.</i>\n- Geh")
    assert music == before[2].content


@pytest.mark.parametrize(
    "layout",
    [
        "> [!NOTE]\n> {0}\n",
        "::: warning\n{0}\n:::\n",
        "[^1]: {0}\n[^note]: {0}\n",
        "$$\nx = a + b\n$$\n\n{0} $x + y$\n",
    ],
)
def test_the_common_extensions_of_markdown_are_kept(translate, layout):
    assert translate(layout.format("I am tired."), "markdown").out == layout.format("Ich bin müde.")


@pytest.mark.parametrize(
    "layout", ["-{0}\n-{0}", "{{\\an8}}- {0}\n<i>- {0}</i>", "TOM: {0}\nANN: {0}"]
)
def test_each_speaker_keeps_a_line(translate, layout):
    layout = f"1\n00:00:01,000 --> 00:00:02,500\n{layout}\n\n"
    assert translate(layout.format("I am tired."), "srt").out == layout.format("Ich bin müde.")


def test_a_catalogue_keeps_rare_escapes_and_names_its_new_charset(translate):
    header = 'msgid ""\nmsgstr "Content-Type: text/plain; charset=ISO-8859-1\\n"\n'
    out = translate(header + r'msgid "\aI see \033[1m in C:\\apps."' + '\nmsgstr ""\n', "po").out
    assert "charset=UTF-8" in out
    assert re.findall(r"\\+\w", out.splitlines()[-1]) == [r"\a", r"\0", r"\\a"], out


def test_only_empty_entries_are_filled_and_marked_fuzzy(translate):
    code, out, err = translate(CATALOGUE, "po")
    assert code == 0, err
    message, state, books, answered, obsolete = polib.pofile(out)
    assert message.msgstr.endswith(": %m\n")
    assert '"%s"' in message.msgstr
    assert message.flags == ["fuzzy", "c-format"]
    assert (state.msgstr, state.fuzzy) == ("Ich bin müde.", True)
    assert list(books.msgstr_plural.values()) == ["Ich habe %d Buch.", "Ich habe %d Bücher."]
    assert (answered.msgstr, answered.fuzzy) == ("Jawohl", False)
    assert (obsolete.msgstr, obsolete.fuzzy) == ("", False)
    assert translate(out, "po").out == out


@pytest.mark.skipif(not shutil.which("msgfmt"), reason="needs gettext")
def test_msgfmt_accepts_the_fuzzy_entries(translate):
    command = ["msgfmt", "--check", "--use-fuzzy", "-o", "-", "-"]
    done = subprocess.run(
        command, input=translate(CATALOGUE, "po").out.encode(), capture_output=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("kind", DOCUMENTS)
def test_a_document_as_editors_save_it_equals_the_clean_one(translate, kind):
    text = DOCUMENTS[kind]
    clean = translate(text, kind)
    assert translate("\ufeff" + text.replace("\n", "\r\n"), kind) == clean
    assert translate(text.encode("utf-16"), kind, "--encoding", "utf-16") == clean
    assert translate("", kind) == (0, "", "")


@pytest.mark.parametrize(
    ("kind", "old", "new", "line"),
    [
        ("po", '"tired."', '"tired.', 15),
        ("po", 'msgstr "Jawohl"', "", 24),
        ("po", 'msgctxt "state"', "state", 12),
        ("srt", "00:00:03,000 -->", "00:00:03,000 ->", 6),
        ("srt", "1\n00:00:01,000 --> 00:00:02,500\n", "", 1),
        ("srt", "00:00:03,000 --> 00:00:04,000\n", "", 6),
        ("markdown", "Go home.", "Go\0home.", 9),
        ("markdown", "Open the window.", "word " * 500, 17),
    ],
)
def test_a_bad_document_names_its_line_and_writes_nothing(
    translate, tmp_path, kind, old, new, line
):
    (kept := tmp_path / "kept").write_text("earlier work")
    code, _, err = translate(DOCUMENTS[kind].replace(old, new), kind, "-o", kept)
    assert code == 2, err
    assert f"input.txt, line {line}: " in err
    assert kept.read_text() == "earlier work"


def test_a_skipped_passage_stays_as_it_was(translate):
    long = "word " * 500
    code, out, err = translate(f"I am tired.\n\n{long}\n", "markdown", "--on-error", "skip")
    assert code == 0, err
    assert out == f"Ich bin müde.\n\n{long}\n"
    assert "line 3 skipped" in err


@pytest.mark.parametrize("flags", [["-f", "jsonl"], ["-n", 2], ["--shard", "1/2"]])
def test_a_document_has_one_output_in_its_own_format(translate, flags):
    code, _, err = translate("a", "markdown", *flags)
    assert code == 2, err
    assert "leave out" in err
