import beamcli
from beamcli.models.locate import locate_archive

TRANSLATIONS = {
    "I am tired.": "Ich bin müde.",
    "Where is the station?": "Wo ist der Bahnhof?",
    "My sister has two cats.": "Meine Schwester hat zwei Katzen.",
}


def test_the_first_command(decode):
    source, target = ("\n".join(side) + "\n" for side in (TRANSLATIONS, TRANSLATIONS.values()))
    assert decode(source, "--method", "bp-norm", "-b", 10, model="sample:en-de") == (0, target, "")


def test_token_texts_add_up_to_the_text():
    decoder = beamcli.load()
    (result,) = decoder.decode(["Tom's refrigerator is unbelievably old."])
    texts = decoder.token_texts(result.hypotheses[0])
    assert ("".join(texts), len(texts)) == (result.text, result.hypotheses[0].length)


def test_it_is_small_enough_to_ship():
    assert locate_archive("sample:en-de").stat().st_size <= 15_000_000
