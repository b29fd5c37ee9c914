from dataclasses import replace

import pytest
from libretranslatepy import LibreTranslateAPI

import beamcli
from beamcli import DecodeOptions, ServerOptions
from beamcli.server.languages import Languages
from beamcli.server.service import Service
from tests.server.running import serving

TIRED, MUEDE = "I am tired.", "Ich bin müde."
PAIR = {"source": "en", "target": "de"}


@pytest.fixture(scope="module")
def decoder():
    with beamcli.load(device="cpu") as decoder:
        yield decoder


@pytest.fixture(scope="module")
def client(decoder):
    with serving(decoder) as client:
        yield client


def test_its_own_client(client):
    api = LibreTranslateAPI(client.url)
    assert api.translate("I am tired.\n\nHello!\n", "en", "de") == "Ich bin müde.\n\nHallo!\n"
    assert {"code": "en", "name": "English", "targets": ["de"]} in api.languages()
    assert api.detect(TIRED) == [{"confidence": 0, "language": "en"}]
    for source, target in ("EN", "DE"), ("en-US", "de_AT"), ("AUTO", "de-DE"):
        assert api.translate(TIRED, source, target) == MUEDE


def test_settings_need_no_key_and_detection_does(decoder):
    with serving(decoder, api_key="secret") as client:
        status, settings = client("/frontend/settings")
        assert (status, settings["keyRequired"], settings["charLimit"]) == (200, True, 10_000)
        assert settings["language"]["target"] == {"code": "de", "name": "German"}
        assert client("/detect", {"q": TIRED})[0] == 403
        assert client("/detect", {"api_key": "secret"})[0] == 400


def test_lists_and_alternatives(client):
    body = {"q": [TIRED, ""], "source": "auto", "target": "de", "alternatives": 2}
    _, answer = client("/translate", body)
    assert answer["translatedText"] == [MUEDE, ""]
    assert answer["detectedLanguage"][0]["language"] == "en"
    assert len({MUEDE, *answer["alternatives"][0]}) > 1
    pages = [f"<p>{TIRED}</p>", "<hr>", f"<h1>{TIRED}</h1>"]
    _, marked = client("/translate", body | {"q": pages, "format": "html"})
    assert marked["translatedText"] == [page.replace(TIRED, MUEDE) for page in pages]
    assert marked["alternatives"][:2] == [[f"<p>{t}</p>" for t in answer["alternatives"][0]], []]


@pytest.mark.parametrize(
    "changes",
    [
        {"target": "fr"},
        {"target": "x-private"},
        {"target": "de" * 999},
        {"source": ["en"]},
        {"q": ""},
        {"q": [1]},
        {"q": "a\0b"},
        {"format": "pdf"},
        {"format": "html", "q": "<script>"},
        {"alternatives": "x"},
    ],
    ids=range(10),
)
def test_bad_requests(client, changes):
    assert client("/translate", PAIR | {"q": TIRED} | changes)[0] == 400


@pytest.mark.parametrize(
    "page",
    [
        "{}",
        "<p class='a' data-x='a > b'>{}</p>\r\n<script>var a = 'I am tired.';</script>\n",
        '<p translate="no">I am tired.</p><p>{}</p>',
        '<div class="notranslate"><p>I am tired.</p></div><!-- I am tired. --><li>{}',
        '<p>{} <span translate="no">:house:</span></p>',
        "<p>{} :house:</p>",
    ],
)
def test_html_keeps_all_but_its_text(client, page):
    for text in TIRED, "I am\n   tired.", "I\r\nam tired.":
        answer = client("/translate", PAIR | {"q": page.format(text), "format": "html"})
        assert answer == (200, {"translatedText": page.format(MUEDE)})


@pytest.mark.parametrize("kind", ["text", "html"])
@pytest.mark.parametrize("emoji", [":house:", ":+1:", ":red_car::house:", ":man-cook:"])
def test_the_name_of_an_emoji_is_kept(client, kind, emoji):
    _, answer = client("/translate", PAIR | {"q": f"I like my {emoji} very much.", "format": kind})
    assert f" {emoji}" in answer["translatedText"]


def test_a_code_chooses_among_a_models_languages(decoder, monkeypatch):
    service, model = Service(decoder, ServerOptions(), DecodeOptions()), decoder.pipeline.model
    own = dict.fromkeys(["eng_Latn", "deu_Latn", "por_Latn", "zho_Hans", "zho_Hant"], 0)
    many = replace(model.metadata, languages=own)
    monkeypatch.setattr(type(many), "frame_templates", [["source_lang", "target_lang"]])
    monkeypatch.setattr(model, "metadata", many)
    languages = Languages(service)
    service.close()
    for target, codes in {
        "deu_Latn": ["DE", "DEU_LATN"],
        "por_Latn": ["pt-BR", "pt-br", "pb", "pt"],
        "zho_Hans": ["zh-Hans", "zh", "zh-CN"],
        "zho_Hant": ["zh-hant", "zt", "zh-TW"],
    }.items():
        assert {languages.options("en", code)["target_lang"] for code in codes} == {target}
    assert {"zh-Hans", "zh-Hant", "pt"} < {entry["code"] for entry in languages.listed()}


def test_a_server_of_one_pair_refuses_another_script(decoder):
    with serving(decoder, languages="pb:zh") as client:
        for target, status in ("zh-Hans", 200), ("zh-Hant", 400), ("zt", 400):
            assert (
                client("/translate", {"q": "a", "source": "pt-BR", "target": target})[0] == status
            )
