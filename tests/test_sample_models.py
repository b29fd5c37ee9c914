import pytest

import beamcli
from beamcli.store.locate import open_archive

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


def test_the_chinese_sample_translates(decode):
    code, out, err = decode("我累了。\n我喜欢喝咖啡。\n", model="sample:zh-en")
    assert (code, out) == (0, "I'm tired.\nI like drinking coffee.\n")
    assert "warning" not in err


@pytest.mark.parametrize(("name", "megabytes"), [("sample:en-de", 15), ("sample:zh-en", 10)])
def test_it_is_small_enough_to_ship(name, megabytes):
    assert open_archive(name).path.stat().st_size <= megabytes * 1_000_000
