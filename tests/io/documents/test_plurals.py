import polib
import pytest

from beamcli.io.documents.catalogue import Catalogue

POLISH = "nplurals=3; plural=n==1 ? 0 : n%10>=2 && n%10<=4 && (n%100<10 || n%100>=20) ? 1 : 2;"
ZERO_FIRST = "nplurals=3; plural=n==0 ? 0 : n==1 ? 1 : 2;"
TRANSLATIONS = {
    **{"%d file": "%d plik", "%d files": "%d plików"},
    **{"2 files": "2 pliki", "5 files": "5 plików", "0 files": "brak plików"},
}


@pytest.mark.parametrize(
    ("rule", "forms"),
    [
        (POLISH, ["%d plik", "%d pliki", "%d plików"]),
        (ZERO_FIRST, ["%d plików", "%d plik", "%d pliki"]),
        ("nplurals=2; plural=n != 1;", ["%d plik", "%d plików"]),
        ("nplurals=1; plural=0;", ["%d plików"]),
        ("nplurals=INTEGER; plural=EXPRESSION;", ["%d plik", "%d plików"]),
    ],
)
def test_each_form_is_translated_with_a_number_that_takes_it(rule, forms):
    header = ['msgid ""', f'msgstr "Plural-Forms: {rule}\\n"', ""]
    entry = ['msgid "%d file"', 'msgid_plural "%d files"', 'msgstr[0] ""', 'msgstr[1] ""']
    catalogue = Catalogue(header + entry)
    (filled,) = polib.pofile(catalogue.filled([TRANSLATIONS[p.text] for p in catalogue.passages]))
    assert list(filled.msgstr_plural.values()) == forms
