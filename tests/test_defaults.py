"""With no flag, a translation is split, protected and repaired, and all else is left alone."""

import json
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import beamcli
from beamcli import DecodeInput, DecodeOptions, UsageError
from beamcli.pipeline.treatment import Treatment
from tests.toy_models import EchoModel, save_toy

PLAIN = DecodeOptions(plain=True)
PARAGRAPH = "Thanks! See you later. I am tired."
MESSY = [
    PARAGRAPH,
    "Hello {name}! Click <b>here</b>.",
    "It costs 1,050.75 dollars.",
    "  - WHERE IS THE STATION?",
    "I am tired.",
    "",
    "---",
]
T5_PROMPTS = ["summarize: ", "translate English to German: ", "translate English to French: "]


@pytest.fixture(scope="module")
def decoder():
    with beamcli.load(device="cpu", threads=1) as decoder:
        yield decoder


def result_of(decoder, line, **options):
    return next(decoder.decode([line], DecodeOptions(**options)))


def test_each_sentence_is_translated(decoder):
    each = [result.text for result in decoder.decode(re.findall(r"\w.*?[.!]", PARAGRAPH), PLAIN)]
    assert result_of(decoder, PARAGRAPH).text == " ".join(each)
    whole = result_of(decoder, PARAGRAPH, plain=True).text
    assert result_of(decoder, PARAGRAPH, split_sentences=False, repair=False).text == whole


def test_a_wrapped_sentence_is_one_sentence_and_a_list_is_not(decoder):
    wrapped, listed = decoder.decode(["I am\nvery tired.\nGo home.", "water\nbread"])
    assert wrapped.text == result_of(decoder, "I am very tired.\nGo home.").text
    assert (wrapped.text.count("\n"), listed.text.count("\n")) == (1, 1)


@pytest.mark.parametrize(
    ("line", "piece"),
    [
        ("Hello {name}!", "{name}"),
        ("Click <b>here</b>.", "<b>hier</b>"),
        ("Read https://example.org/a?b=c today.", "https://example.org/a?b=c"),
        ("I love cake 🎂", "🎂"),
        ("Add 1½ cups of milk.", "1½"),
        ("Dvořák wrote a song.", "Dvořák"),
        ("I like bread &amp; butter.", "&amp;"),
        ("PLEASE CLOSE THE DOOR.", "DIE TÜR"),
    ],
)
def test_a_line_that_needs_it_is_protected(decoder, line, piece):
    text = result_of(decoder, line).text
    assert piece in text
    assert text == result_of(decoder, line, protect=True).text
    assert piece not in result_of(decoder, line, protect=False).text


def test_a_plain_sentence_keeps_its_result_and_all_lines_stay_in_c(decoder, monkeypatch):
    lines = ["I am tired.", "  Good morning ", "Mr. Smith has 3 dogs."]
    expected = list(decoder.decode(lines, PLAIN))
    monkeypatch.delattr("beamcli.engine.batch.Batch._in_torch")
    assert list(decoder.decode([*lines, *MESSY]))[: len(lines)] == expected


def test_a_label_gets_no_full_stop(decoder):
    protected, plain = (result_of(decoder, "door slams", **{n: True}) for n in ("protect", "plain"))
    assert protected.hypotheses[0].ids == plain.hypotheses[0].ids


def test_markup_in_a_term_is_no_error(decoder):
    assert "50%" in result_of(decoder, "Hello {name}, it is half.", term=["50%"]).text


@pytest.mark.parametrize(
    ("metadata", "options", "translates"),
    [
        ({}, {}, False),
        ({"length_ratio": 1.0}, {}, True),
        ({"length_ratio": 0.2}, {}, False),
        ({"length_ratio": 1.0}, {"prompt": "summarize: "}, False),
        ({"length_ratio": 1.0, "prompts": T5_PROMPTS}, {}, False),
        ({"prompts": T5_PROMPTS}, {"target_lang": "de"}, True),
        ({}, {"prompt": "Translate to German: "}, True),
        ({}, {"prompt": "Summarize this translation: "}, False),
        ({}, {"prompt": "<2de> "}, True),
        ({}, {"template": r"English: {source}\nGerman:"}, True),
        ({}, {"template": r"Question: {source}\nAnswer:"}, False),
        ({}, {"prompt": "Auf Deutsch: ", "target_lang": "de"}, True),
    ],
)
def test_what_counts_as_a_translation(tmp_path, metadata, options, translates):
    with beamcli.load(save_toy(tmp_path / "toy.pt", EchoModel(), **metadata)) as toy:
        treatment = Treatment(toy.pipeline.model, DecodeOptions(**options))
    assert (treatment.splits, treatment.protects) == (translates, translates)
    assert "loop" in treatment.repairs


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    return save_toy(tmp_path_factory.mktemp("t5") / "t5.pt", EchoModel(), prompts=T5_PROMPTS)


def test_a_document_is_not_mangled_for_want_of_a_prompt(run, t5, tmp_path):
    (tmp_path / "a.md").write_text("a b\n")
    code, out, err = run("decode", tmp_path / "a.md", "-m", t5)
    assert (code, out) == (2, "")
    assert "--target-lang" in err
    assert run("decode", tmp_path / "a.md", "-m", t5, "--input-format", "text").out == "a b\n"


@pytest.mark.parametrize("language", ["fr", "fra", "fra_Latn", "fr-CA", "French"])
def test_the_target_language_picks_the_prompt(decode, t5, language):
    out = decode("a\n", "--target-lang", language, "-f", "jsonl", model=t5).out
    assert json.loads(out)["prompt"] == T5_PROMPTS[2]


def test_a_lines_own_prompt_decides_for_that_line(t5):
    lines = [DecodeInput("a\tb", prompt=prompt) for prompt in (None, *T5_PROMPTS)]
    with beamcli.load(t5, threads=1) as toy:
        results = toy.decode(lines, DecodeOptions(target_lang="de"))
        assert ["\t" in result.text for result in results] == [True, False, True, True]


def test_a_language_that_the_model_lacks_is_refused(decoder, decode, t5):
    assert "only for en:de, en:fr" in decode("a\n", "--target-lang", "es", model=t5).err
    flags = "--target-lang", "de", "--prompt", T5_PROMPTS[2]
    assert "the prompt asks for French" in decode("a\n", *flags, model=t5).err
    assert result_of(decoder, "I am tired.", target_lang="German").text == "Ich bin müde."
    with pytest.raises(UsageError, match="has only German"):
        result_of(decoder, "I am tired.", target_lang="fr")


def test_nothing_is_said_about_a_good_run(decode, t5):
    assert decode("I am tired.\n", model="sample:en-de") == (0, "Ich bin müde.\n", "")
    assert "has no prompt" not in decode("a\n", "--template", "b {source}", model=t5).err


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("a.MD", "# {}\n\n    I am code.\n"),
        ("a.html", "<p>{}</p><script>go()</script>\n"),
        ("a.srt", "1\n00:00:01,000 --> 00:00:02,000\n{}\n\n"),
    ],
)
def test_a_documents_format_comes_from_its_extension(run, tmp_path, echo, name, layout):
    (path := tmp_path / name).write_text(layout.format("I am tired."))
    assert run("decode", path).out == layout.format("Ich bin müde.")
    for flags in ["--plain"], ["--input-format", "text"]:
        assert run("decode", path, "-f", "jsonl", *flags).out.count("\n") == layout.count("\n")
    assert "--input-format text" in run("decode", path, "-f", "jsonl").err
    assert run("decode", path, "-f", "jsonl", "-m", echo).code == 0  # which translates nothing


@settings(max_examples=10)
@given(
    st.lists(st.sampled_from(MESSY), min_size=1, max_size=4),
    st.sampled_from([{}, {"n_best": 3}, {"max_length": 12}, {"stop_text": ["später"]}]),
)
def test_a_result_is_scored_as_it_was_decoded_whatever_its_neighbours(decoder, lines, options):
    results = list(decoder.decode(lines, DecodeOptions(**options)))
    for line, result, scored in zip(lines, results, decoder.score(results), strict=True):
        assert replace(result, id=0) == result_of(decoder, line, **options)
        logprobs = [found.logprob for found in result.hypotheses]
        assert [found.score for found in scored.hypotheses] == pytest.approx(logprobs, abs=1e-3)


def test_score_reads_split_and_repaired_records(decode, run, tmp_path):
    out = decode("\n".join(MESSY[:5]), "-f", "jsonl", model="sample:en-de").out
    (path := tmp_path / "out.jsonl").write_text(out, "utf-8")
    logprobs = [json.loads(line)["hypotheses"][0]["logprob"] for line in out.splitlines()]
    for _ in range(2):  # and its own
        scores = run("score", path).out.split()
        assert list(map(float, scores)) == pytest.approx(logprobs, abs=1e-3)
        path.write_text(run("score", path, "-f", "jsonl").out, "utf-8")
    path.write_text(out.replace("Danke", "Merci"), "utf-8")
    assert "changed after it was decoded" in run("score", path).err
    assert run("score", path, "--by-text").code == 0


@pytest.mark.parametrize(("flags", "is_plain"), [([], True), (["--no-plain"], False)])
def test_a_sweep_is_plain_unless_asked(decoder, run, tmp_path, flags, is_plain):
    (path := tmp_path / "source").write_text(PARAGRAPH)
    run("sweep-beam", path, "--beams", 5, "--methods", "bp-norm", "--save", tmp_path, *flags)
    (saved,) = tmp_path.glob("bp-norm*.txt")
    assert saved.read_text("utf-8").strip() == result_of(decoder, PARAGRAPH, plain=is_plain).text


@pytest.mark.slow
def test_explain_follows_a_reference_through_the_whole_line(decoder):
    plain, split = (result_of(decoder, PARAGRAPH, plain=plain).text for plain in (True, False))
    assert beamcli.explain(decoder, PARAGRAPH, reference=split).verdict == "found"
    explanation = beamcli.explain(decoder, PARAGRAPH, reference=plain)
    assert explanation.result.text == split
    assert explanation.record()["reference"]["setting"] == "--plain"


def test_a_sentence_in_capitals_keeps_them_among_others(decoder):
    shouted = result_of(decoder, "I am very tired.").text.upper()
    assert shouted in result_of(decoder, "Thanks. I AM VERY TIRED. See you later.").text


def test_a_price_stands_in_as_a_name_so_that_no_currency_is_added(decoder):
    price, amount = decoder.decode(["It costs $5.", "Hi {name}, it costs $5 million."])
    assert not re.search(r"\d", price.hypotheses[0].parts[0].source)
    assert re.search(r"\d million", amount.hypotheses[0].parts[0].source)
    assert "$5" in price.text


def test_a_catalogue_in_another_language_is_refused(decode):
    text = 'msgid ""\nmsgstr "Language: {}\\n"\n\nmsgid "I am tired."\nmsgstr ""\n'
    wrong, right = (
        decode(text.format(code), "--input-format", "po", model="sample:en-de")
        for code in ("fr_FR", "de_AT")
    )
    assert (wrong.code, wrong.out) == (2, "")
    assert "says fr" in wrong.err
    assert "Ich bin müde." in right.out


@pytest.mark.slow
def test_explain_tells_of_a_repair(decoder):
    line = "It costs 1,050.75 dollars."
    assert "failed the check number" in beamcli.explain(decoder, line).render()
    first = result_of(decoder, line, repair=False).text
    record = beamcli.explain(decoder, line, reference=first).record()
    assert record["reference"]["setting"] == "--no-repair"
