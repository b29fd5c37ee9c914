"""--update. The echo model repeats its source, so all that is in capitals has been kept."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from beamcli import DecodeJob
from beamcli.errors import UsageError
from beamcli.io.documents.document import Version
from beamcli.io.documents.markdown import Markdown
from beamcli.jobs.update import update_of


def cues(*texts, shift=0):
    return "".join(
        f"{n}\n00:00:0{n + shift},000 --> 00:00:0{n + shift},900\n{text}\n\n"
        for n, text in enumerate(texts, 1)
    )


# A source and its corrected translation, in which only "b b" and "B B" are to change
CASES = {
    "markdown": (
        "# a\n\n- a c\n- b b\n- a c\n\n```\ncode\n```\n\n| a | c |\n|-|-|\n| d | 1 |\n",
        "# A\n\n* A\n  *C*\n- B B\n- C\n  A\n\n```\nCODE\n```\n\n| A   | C |\n|-|-|\n| d | 1 |\n",
    ),
    "html": (
        '<html lang="en">\n<p>a\nc</p><p>b b</p>\n<td>d</td>\n<p><a href="x">c</a> d</p>\n',
        '<html lang="de">\n<p>A&#65;\n\nC</p><p>B B</p>\n<td>-</td>\n<p>D <a href="y">C</a></p>\n',
    ),
    "srt": (cues("a c", "d a.", "- b b", "(c)"), cues("A.", "C\nD A", "- B B", "(C)")),
    "json": (
        '{"x": "a", "y": "b b", "z": ["a", "a"]}\n',
        '{\n  "z": ["\\u0041", "AA"],\n  "y": "B B", "more": "M", "x": "a"\n}\n',
    ),
    "yaml": (
        "en:\n  x: a c\n  y: b b\n  z: a c\n",
        "de:\n  z: >\n    A\n    C\n  # mine\n  y: B B\n  x: 'C'\n",
    ),
    "text": ("a\n\nb b\na\n", "A\n\nB B\nAA\n"),
}


@pytest.fixture
def update(decode, tmp_path):
    def update(kind, source, output, new, *flags):
        (old := tmp_path / "old").write_text(source, "utf-8")
        (out := tmp_path / "out").write_text(output, "utf-8")
        done = decode(new, "--input-format", kind, "--update", old, out, "-o", out, *flags)
        return done._replace(out=out.read_text("utf-8"))

    return update


@pytest.mark.parametrize("kind", CASES)
def test_only_the_changed_passage_changes(update, kind):
    source, output = CASES[kind]
    assert update(kind, source, output, source) == (0, output, "")
    done = update(kind, source, output, source.replace("b b", "d d d"), "--plain")
    assert done == (0, output.replace("B B", "d d d"), "")


def test_a_new_key_that_is_translated_already_is_kept(update):
    done = update("json", '{"x": "a"}\n', '{"x": "A", "y": "B"}\n', '{"x": "a", "y": "b"}\n')
    assert done == (0, '{"x": "A", "y": "B"}\n', "")


@settings(max_examples=25)
@given(st.lists(st.integers(0, 7), unique=True), st.sampled_from(["{}\n\n", "- {}\n"]))
def test_paragraphs_may_come_and_go_and_move(order, shape):
    def version(texts):
        return Version("", "".join(map(shape.format, texts)).split("\n")[:-1], Markdown)

    def corrected(n):
        return f"Satz\n  *Nummer* {n}" if n % 2 else f"Satz\n  Nummer {n}"

    sources = [f"text number {n}" for n in range(8)]
    old = version(sources[:5]), version(map(corrected, range(5)))
    document = update_of(version(sources[n] for n in order), *old, "markdown")
    assert [passage.text for passage in document.passages] == [sources[n] for n in order if n > 4]
    expected = version(corrected(n) if n < 5 else "neu" for n in order)
    assert document.filled(["neu"] * len(document.passages)) == expected.text


def test_a_cell_and_a_renumbered_item_keep_their_markup(update):
    source, output = "| a | b |\n|-|-|\n\n1. c\n", "| *A*  | B |\n|-|-|\n\n1. *C*\n   C\n"
    done = update("markdown", source, output, source.replace("b", "d").replace("1.", "1. d\n2."))
    assert done == (0, output.replace("B", "d").replace("1.", "1. d\n2."), "")


def test_subtitles_take_their_new_times(update):
    source, output = ("a c", "d a.", "B d."), ("A.", "C\nD A", "und D.")
    done = update("srt", cues(*source), cues(*output), cues(*source, shift=2))
    assert done.out == cues(*output, shift=2)


def test_keys_may_come_and_go(update):
    source = {"gone": "a", "renamed": "b", "lacking": "c", "list": ["a", "b"], "size": 1}
    output = {"size": 2, "list": ["A", "B"], "renamed": "BB", "gone": "A"}
    new = {"new": "d", "name": "b", "lacking": "c", "list": ["d", "a", "b"], "size": 1}
    done = update("json", *(json.dumps(tree, indent=1) for tree in (source, output, new)))
    assert json.loads(done.out) == new | {"name": "BB", "list": ["d", "A", "B"], "size": 2}


def test_a_new_key_leaves_the_translators_lines(update):
    source, output = "en:\n  x: a\n  y: b\n", "de:\n  # mine\n  x: 'A'\n  few: F\n  y: B\n"
    assert update("yaml", source, output, f"{source}  z: d\n").out == f"{output}  z: d\n"


def test_a_catalogue_keeps_its_entries(update):
    def header(day, more=""):
        return f'msgid ""\nmsgstr ""\n"POT-Creation-Date: {day}\\n"\n{more}\n'

    source = header(1) + '#: x:1\nmsgid "a"\nmsgstr ""\n\nmsgid "b"\nmsgstr ""\n'
    mine, kept = '"Language: de\\n"\n', '# mine\n#: x:1\nmsgid "a"\nmsgstr ""\n"A"\n\n'
    output = header(1, mine) + kept + 'msgid "b"\nmsgstr "B"\n'
    new = source.replace(": 1", ": 2").replace("x:1", "x:5").replace('"b"', '"d"')
    expected = header(2, mine) + kept.replace("x:1", "x:5") + '#, fuzzy\nmsgid "d"\nmsgstr "d"\n'
    assert update("po", source, output, new).out == expected


def test_the_old_pairs_and_the_users_own_are_one_memory(update, tmp_path):
    (memory := tmp_path / "memory.tsv").write_text("a\tb\nc\td\n")
    done = update("text", "a\n", "a a\n", "a\na\nc\n", "--translation-memory", memory)
    assert done.out == "a a\na a\nd\n"


@pytest.mark.parametrize(
    ("kind", "source", "output", "lines"),
    [
        ("markdown", f"a\n\n{'b ' * 40}\n\nc\n\nd\n", "A\n\nC\n\nD\n", (3, 3)),
        ("markdown", "a\n\n# b\n", "A\nA\n\nB\n", (3, 4)),
        ("html", "<p>a</p>\n<ul><li>b</ul>\n", "\n<p>A</p>\n<p>B</p>\n", (2, 3)),
        ("srt", cues("a", "b"), cues("A"), (6, 4)),
        ("json", '{"x": ["a", "b"]}', '{\n"x": ["A"]}', (1, 2)),
        ("yaml", "x: a\ny: b\n", "\nv: A\nw: B\n", (1, 2)),
        ("po", 'msgid "a"\nmsgstr ""\n', '\nmsgid "b"\nmsgstr "B"\n', (1, 2)),
    ],
    ids=range(7),
)
def test_files_that_do_not_correspond_are_refused(update, kind, source, output, lines):
    done = update(kind, source, output, source)
    assert (done.code, done.out) == (2, output)
    assert f"old, line {lines[0]} and " in done.err
    assert f"out, line {lines[1]} do not correspond" in done.err


def test_a_removed_and_an_added_paragraph_do_not_cancel_out(update):
    texts = [f"{'a ' * (5 + 60 * (n % 2))}{n}" for n in range(9)]
    source, output = "\n\n".join(texts), "\n\n".join([*texts[:2], *texts[3:], "b"])
    assert "old, line 5 and " in update("markdown", source, output, source).err


def test_a_malformed_old_file_is_named(update):
    assert "out, line 2: is not valid JSON" in update("json", "{}", "{\n,}", "{}").err


def test_the_old_source_is_not_overwritten(update, tmp_path):
    assert "also the old source" in update("text", "a", "A", "a", "-o", tmp_path / "old").err


def test_python_must_give_two_paths():
    with pytest.raises(UsageError, match="pair of paths"):
        DecodeJob(update="ab")
