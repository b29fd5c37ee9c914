"""Memories, glossaries and lists give the clean file's result, or an error that names the cause."""

import pytest

from beamcli import InputError
from beamcli.io.glossary import Glossary, read_words
from beamcli.io.translations import read_translations

LANGUAGES = ("en", "de")
PAIRS = [("red, car", "Wagen"), ("door", "Tür")]
TSV = "red, car\tWagen\ndoor\tTür\n"
HEADERS = [
    "English\tGerman",
    "Englisch\tDeutsch",
    "en\tde",
    "en-US\tde_DE",
    "Source text\tTarget text",
    "source_en\ttarget_de",
    "Term\tTranslation",
    "English\tTranslation",
]
SAVED = {
    **{header: ("a.tsv", f"{header}\n{TSV}") for header in HEADERS},
    "trailing tabs": ("a.tsv", "red, car\tWagen\t\t\r\n\t\t\r\ndoor\tTür\t\r\n"),
    "Excel's quotes": ("a.tsv", '"red, car"\tWagen\ndoor\tTür\n'),
    "all quoted": ("a.tsv", '"red, car"\t"Wagen"\t""\n"door"\t"Tür"\t""\n'),
    "numbered": ("a.tsv", "1\tred, car\tWagen\n2\tdoor\tTür\n"),
    "named columns": ("a.tsv", "de\tfr\ten\nWagen\tauto\tred, car\nTür\t\tdoor\n"),
    "notes": ("a.tsv", 'source\ttarget\tnote\nred, car\tWagen\t"a\nb"\ndoor\tTür\n'),
    "commas": ("a.csv", '"red, car",Wagen\r\ndoor,Tür\r\n'),
    "semicolons": ("a.CSV", "English;German\nred, car;Wagen\ndoor;Tür\n"),
    "named separator": ("a.csv", "sep=|\nred, car|Wagen\ndoor|Tür\n"),
}


@pytest.fixture
def saved(tmp_path):
    def saved(name, text, encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return saved


def pairs_in(path):
    return [pair[:2] for pair in read_translations(path, "utf-8", LANGUAGES)]


@pytest.mark.parametrize("form", SAVED)
def test_a_table_gives_the_clean_files_pairs(saved, form):
    path = saved(*SAVED[form], "utf-16")
    assert pairs_in(path) == PAIRS
    glossary = Glossary(path, "utf-8", LANGUAGES)
    assert list(glossary.lines) == ["Wagen", "Tür"]
    assert glossary.terms_of("The red, car door") == [("Wagen",), ("Tür",)]


@pytest.mark.parametrize(
    "row",
    ["German\tDeutsch", "it\tes", "source\tQuelle", "penalty\tperson", "source code\tZiel"],
)
def test_an_entry_is_not_taken_for_a_header(saved, row):
    assert pairs_in(saved("a.tsv", f"{row}\n{TSV}")) == [tuple(row.split("\t")), *PAIRS]


def test_a_memorys_third_column_is_ignored(saved):
    assert pairs_in(saved("a.tsv", "red, car\tWagen\tCC BY 2.0\ndoor\tTür\n")) == PAIRS


def test_a_quoted_cell_may_hold_a_tab(saved):
    assert pairs_in(saved("a.tsv", '"a\tb"\tc\nd\t"e\tf"\n')) == [("a\tb", "c"), ("d", "e\tf")]


def test_a_quotation_over_two_rows_is_not_one_cell(saved):
    path = saved("a.tsv", '"Go.\t"Geh.\nNow."\tJetzt."\n')
    assert pairs_in(path) == [('"Go.', '"Geh.'), ('Now."', 'Jetzt."')]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.tsv", f"English\tFrench\n{TSV}", "line 1: the header names English, French, but not"),
        ("a.tsv", "en\ta\tde\tb\nen\tc\tde\td\n", "line 1: has a language in each row"),
        ("a.tsv", "car\t\ta note\ndoor\t\tanother\n", "has an empty column"),
        ("a.txt", "car,Wagen\n", r"line 1: .*ends in \.csv"),
        ("a.csv", "door,Tür\nred, car,Wagen\n", "line 2: has 3 columns"),
        ("a.csv", 'door,Tür\n"car,Wagen\n', "line 2: is not CSV"),
    ],
)
def test_a_table_that_is_unclear_is_refused(saved, name, text, cause):
    with pytest.raises(InputError, match=cause):
        pairs_in(saved(name, text))
    with pytest.raises(InputError, match=cause):
        Glossary(saved(name, text), "utf-8", LANGUAGES)


@pytest.mark.parametrize(
    ("name", "text"), [("a.txt", "yes\tja\n"), ("a.csv", "yes,ja\n"), ("a.csv", "yes;ja\n")]
)
def test_a_list_with_two_columns_is_refused(saved, name, text):
    with pytest.raises(InputError, match="line 1: has 2 columns"):
        read_words(saved(name, text), "utf-8")


def test_a_stray_separator_is_text(saved):
    assert read_words(saved("a.csv", "yes\nno\nso; so\n"), "utf-8") == ["yes", "no", "so; so"]


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
def test_a_list_loses_what_a_spreadsheet_adds(saved, name):
    path = saved(name, '"Yes, sir"\t\r\n"two\r\nlines"\t\r\nNo\t\r\n')
    assert read_words(path, "utf-8") == ["Yes, sir", "two lines", "No"]


def test_a_list_that_may_have_a_header_gets_a_warning(decode, saved):
    assert "if it is a header" in decode("a\n", "--choices", saved("c", "Labels\na\n")).err


@pytest.mark.parametrize(
    ("flag", "row"),
    [
        ("--translation-memory", ("The dog is sleeping here.", "Der Hund schläft hier.")),
        ("--glossary", ("dog", "Hund")),
    ],
)
@pytest.mark.slow
def test_swapped_columns_get_a_warning(decode, saved, flag, row):
    def warnings(cells):
        path = saved("a.tsv", "\t".join(cells))
        return decode("The dog is sleeping.\n" * 2, flag, path, model="sample:en-de").err

    assert warnings(row) == ""
    assert warnings(row[::-1]).count("columns are swapped") == 1
