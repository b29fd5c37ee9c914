import pytest

from beamcli.text.languages import closest_code, languages_in, short_code

NLLB = ["acm_Arab", "arb_Arab", "deu_Latn", "gle_Latn", "glg_Latn", "zho_Hans", "zho_Hant"]


@pytest.mark.parametrize(
    "spelling", ["de", "deu", "deu_Latn", "de-DE", "de_DE", "German", "german"]
)
def test_every_spelling_finds_a_models_code(spelling):
    assert short_code(spelling) == "de"
    for codes in (NLLB, ["__en__", "__de__"], ["en_XX", "de_DE"], ["fra", "deu"]):
        assert "de" in closest_code(spelling, codes)


@pytest.mark.parametrize(
    ("wanted", "code"),
    [
        ("ga", "gle_Latn"),
        ("ar", "arb_Arab"),
        ("zh", "zho_Hans"),
        ("zh-TW", "zho_Hant"),
        ("fr", None),
        ("qq!", None),
    ],
)
def test_similar_languages_are_told_apart(wanted, code):
    assert closest_code(wanted, NLLB) == code


@pytest.mark.parametrize(
    ("prompt", "languages"),
    [
        ("translate English to German: ", ("en", "de")),
        ("Translate this from French into Simplified Chinese.", ("fr", "zh")),
        ("English: {source}\nGerman:", ("en", "de")),
        ("<2de> ", (None, "de")),
        ("Question: {source}\nAnswer:", (None, None)),
        ("Reply to the user.", (None, None)),
    ],
)
def test_the_languages_of_a_prompt(prompt, languages):
    assert languages_in(prompt) == languages
