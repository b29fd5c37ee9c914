"""Accelerators in PO files. polib reads the output, and msgfmt counts its markers."""

import shutil
import subprocess

import polib
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamcli.io.documents.catalogue import Catalogue
from beamcli.io.documents.document import Translation

HEADER = {"Content-Type": "text/plain; charset=UTF-8"}


def written(*messages, marker=None):
    file = polib.POFile()
    file.metadata = HEADER | ({} if marker is None else {"X-Accelerator-Marker": marker})
    file.extend(polib.POEntry(msgid=message) for message in messages)
    return str(file)


def first(*messages, marker=None):
    return Catalogue(written(*messages, marker=marker).splitlines()).passages[0]


def filled(message, translation):
    return polib.pofile(Catalogue(written(message).splitlines()).filled([translation]))[0].msgstr


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ("Save _As", "Save As"),
        ("Save _as…", "Save as…"),
        ("&Print", "Print"),
        ("Cl&ose window", "Close window"),
        ("Pre_ferences", "Preferences"),
        ("E&xit", "Exit"),
        ("_OK", "OK"),
        ("Don't _Save", "Don't Save"),
        ("<b>_Name:</b>", "<b>Name:</b>"),
        ("_Open %s", "Open %s"),
        ("Save && &Quit", "Save && Quit"),
        ("_Set user_id", "Set user_id"),
        ("&Call AT&T", "Call AT&T"),
        ("打印(&P)...", "打印..."),
    ],
)
def test_the_model_reads_a_label_without_its_marker(message, text):
    assert first(message)[1:] == (text, None, message)


@pytest.mark.parametrize("others", [(), ("_Open", "&Print", "File name", "filename")])
@pytest.mark.parametrize(
    "message",
    [
        *("max_connections", "user_id", "pg_dump", "AT&T", "R&D", "&amp;", "&&", "Save & Quit"),
        *("_emphasis_", "It is _Very good_", "Set max_connections", "Run pg_dump", "User_id"),
        *("Invalid user_id", "Edit file_name", "MAX_SIZE", "Content_Type", "__init__", "&#39;"),
        *("See https://a.org/?a=1&b", "See www.a.org/A_b", "Open My_file.txt", "Hi {A_b}"),
        *("Tom&nbsp;Lee", 'Field "_id"', "Call _exit()", "Use `Foo_bar`", "Barnes&Noble"),
    ],
)
def test_these_have_no_accelerator(message, others):
    assert first(message, *others)[1:] == (message, None, None)


@pytest.mark.parametrize("message", ["Select a_ll", "Find ne_xt", "O_K", "New win_dow"])
def test_the_catalogue_settles_a_doubtful_one(message):
    label = message.replace("_", "")
    assert first(message, "A window").text == message
    assert first(message, "A window", "&Print").text == message
    assert first(message, "A window", "_Print").text == label
    assert first(message, "A window", marker="_").text == label


def test_one_odd_name_among_many_identifiers_is_no_evidence():
    others = [f"Set option_number{n}" for n in range(50)]
    assert first("Call md_atof", "Bad O_big", *others).original is None


def test_the_header_names_the_only_marker():
    assert first("Save ~As", marker="~").text == "Save As"
    assert first("Foo_bar", marker="&").text == "Foo_bar"


@pytest.mark.parametrize(
    ("message", "translation", "expected"),
    [
        ("Save _As", "Datei speichern als", "Datei speichern _als"),
        ("E&xit", "Beenden", "&Beenden"),
        ("Pre_ferences", "Préférences", "Pré_férences"),
        ("&Print", "Печать", "&Печать"),
        ("&Save %s", "%s ablegen", "%s &ablegen"),
        ("&Bold", "<b>Fett</b>", "<b>&Fett</b>"),
        ("_Menu", "&amp; Men&uuml;leiste", "&amp; _Men&uuml;leiste"),
        ("_Name {name}", "{name} Titel", "{name} _Titel"),
        ("_Set user_id", "user_id setzen", "user_id _setzen"),
        ("&Quit", "Speichern & Ende", "&Speichern & Ende"),
        ("&Print", "打印", "打印(&P)"),
        ("_Open URL...", "打开 URL...", "打开 URL(_O)..."),
        ("E&xit:", "終了:", "終了(&X):"),
        ("&Print", "Dru&cken", "Dru&cken"),
        ("&Print", "打印(&P)", "打印(&P)"),
        (" &Print\n", "Drucken", " &Drucken\n"),
    ],
)
def test_a_translation_gets_one_marker(message, translation, expected):
    assert filled(message, translation) == expected


@given(st.lists(st.sampled_from(["Datei", "als", "%s", "{a}", "<a>", "$A", "文件"]), min_size=1))
def test_the_marker_is_all_that_changes(words):
    result = filled("Save _As", translation := " ".join(words))
    assert result.count("_") == 1
    assert result.replace("(_A)", "").replace("_", "") == translation
    for piece in "%s", "{a}", "<a>", "$A":
        assert result.count(piece) == translation.count(piece)


def test_contexts_and_plurals():
    catalogue = Catalogue(
        [
            *('msgctxt "menu"', 'msgid "_Open"', 'msgstr "Ö_ffnen"'),
            *('msgid "&Print"', 'msgstr "打印(&P)"', 'msgid "Yes"', 'msgstr "Ja"'),
            *('msgctxt "tab"', 'msgid "_Tab"', 'msgid_plural "_Tabs"', 'msgstr[0] ""'),
            'msgstr[1] ""',
        ]
    )
    assert catalogue.translations() == [
        Translation("Open", "Öffnen", "menu"),
        Translation("_Open", "Ö_ffnen", "menu"),
        Translation("Print", "打印"),
        Translation("&Print", "打印(&P)"),
        Translation("Yes", "Ja"),
    ]
    assert catalogue.passages == [(9, "Tab", "tab", "_Tab"), (9, "Tabs", "tab", "_Tabs")]
    entry = polib.pofile(catalogue.filled(["Reiter", "Tabs"]))[-1]
    assert entry.msgstr_plural == {0: "Rei_ter", 1: "_Tabs"}


@pytest.mark.skipif(not shutil.which("msgfmt"), reason="needs gettext")
def test_msgfmt_finds_each_accelerator(decode):
    source = written("&Print", "Cl&ose the window", "E&xit", "Open %s && &go home")
    flags = "--input-format", "po", "-b", 2, "--threads", 1
    out = decode(source, *flags, model="sample:en-de").out
    assert all(entry.msgstr for entry in polib.pofile(out))
    command = ["msgfmt", "--check-accelerators=&", "--use-fuzzy", "-o", "-", "-"]
    done = subprocess.run(command, input=out.encode(), capture_output=True)
    assert done.returncode == 0, done.stderr
