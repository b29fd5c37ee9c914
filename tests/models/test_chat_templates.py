"""Chat templates that take more than messages, and the flags that name languages."""

import pytest

import beamcli
from beamcli import DecodeOptions
from beamcli.text.languages import closest_code, short_code
from beamcli.text.templates import SOURCE, as_chat
from tests.models.language_models import save_language_model

# It takes its message in the form that TranslateGemma's does.
TRANSLATOR = """{% set names = {"en": "English", "de": "German", "de-CH": "German",
"zh-Hans": "Chinese", "zh-Hant": "Chinese"} %}
{% if messages[0].content | length != 1 %}{{ raise_exception("give one part") }}{% endif %}
{% set part = messages[0].content[0] %}
{{ names[part.source_lang_code] + ' to ' + names[part.target_lang_code] }} \
({{ part.target_lang_code }}): {{ part.text }}"""


@pytest.mark.slow
def test_a_template_is_filled_from_the_language_flags(tmp_path):
    _, tokenizer = save_language_model(tmp_path, "gemma3_text", TRANSLATOR)
    decoder = beamcli.load(tmp_path, device="cpu")
    for given, code in ("de", "de"), ("German", "de"), ("de_CH", "de-CH"), ("zh-TW", "zh-Hant"):
        options = DecodeOptions(source_lang="eng_Latn", target_lang=given, max_length=2)
        part = {"type": "text", "text": "a cat", "source_lang_code": "en", "target_lang_code": code}
        expected = tokenizer.apply_chat_template([{"role": "user", "content": [part]}])
        source = decoder.pipeline.model.source_encoder(options).encode("a cat", 1)
        assert source.ids == expected["input_ids"]
        assert next(decoder.decode(["a cat"], options)).hypotheses
    for target, message in (None, "needs --target-lang"), ("fr", "has no --target-lang 'fr'"):
        with pytest.raises(beamcli.UsageError, match=message):
            list(decoder.decode(["a"], DecodeOptions(source_lang="en", target_lang=target)))


@pytest.mark.parametrize(
    "is_off", ["enable_thinking is false", "thinking is false", "thinking_budget == 0"]
)
def test_thinking_is_off(is_off):
    template = "{{ messages[0].content }}{% if " + is_off + " %}<think></think>{% endif %}"
    assert as_chat(SOURCE, (), template, {}) == f"{SOURCE}<think></think>"


def test_a_code_of_three_letters_is_not_cut_to_two():
    codes = {"gle_Latn": "ga", "lit": "lt", "ind": "id", "pes": "fa", "zho_Hans": "zh"}
    assert {code: short_code(code) for code in codes} == codes
    known = ["glg_Latn", "gle_Latn", "zho_Hant", "zho_Hans", "lit_Latn", "ind_Latn", "pes_Arab"]
    assert all(closest_code(code, known).startswith(code) for code in codes)
    assert closest_code("zho_Hans", ["zh-TW", "zh-CN"]) == "zh-CN"


@pytest.mark.parametrize("code", ["xx", "nonsense", ""])
def test_an_unknown_split_lang_is_refused(decode, code):
    status, _, err = decode("a\n", "--split-lang", code)
    assert (status, f"--split-lang {code!r} is no language" in err) == (2, True), err
