"""What a user types reaches the model as it was typed, and one line's trouble stays its own."""

import json
from dataclasses import replace

import pytest
import torch

import beamcli
from beamcli import DecodeOptions, ScoreOptions
from beamcli.pipeline.treatment import Treatment
from tests.models.test_beam_against_transformers import Checkpoint


@pytest.fixture(scope="module")
def sample():
    with beamcli.load(device="cpu", threads=1) as decoder:
        yield decoder


def result_of(decoder, line, **options):
    return next(decoder.decode([line], DecodeOptions(**options)))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["bart", "mt5"])
def test_the_name_of_a_special_token_is_text_but_in_the_prompt(family, tmp_path):
    decoder = Checkpoint(family, tmp_path).decoder
    model, text = decoder.pipeline.model, "a <pad> cat </s> a"
    special = {model.metadata.pad_id, model.metadata.end_id}
    (scored,) = decoder.score([("a", text)])
    assert special.isdisjoint(scored.hypotheses[0].ids[:-1])
    assert special.isdisjoint(model.source_encoder(DecodeOptions()).encode(text, 1).ids[:-1])
    assert special.isdisjoint(model.targets.spelling(text, is_inner=True))
    prompted = model.source_encoder(DecodeOptions(prompt="<pad> ")).encode(text, 1)
    assert prompted.ids.count(model.metadata.pad_id) == 1


@pytest.mark.parametrize("options", [{}, {"strategy": "sample", "seed": 1}], ids=["c", "torch"])
def test_a_prefix_keeps_its_last_space(sample, options):
    line = "The garden door is open."
    assert result_of(sample, line, prefix="Die Garten", **options).text.startswith("Die Gartent")
    for prefix in "Die Garten ", "Die  Garten\t":
        assert result_of(sample, line, prefix=prefix, **options).text.startswith("Die Garten ")


def test_excluding_the_source_leaves_no_blank(sample):
    assert result_of(sample, "Tom.", beam=1, exclude_source=True).text not in ("", "Tom.")


def test_a_distinct_diverse_list_is_filled_but_keeps_its_winner(sample):
    line = "She knitted a warm scarf for her husband last winter."
    options = {"strategy": "diverse", "beam": 10, "n_best": 10, "distinct": True, "margin": 1}
    plain, filled = (result_of(sample, line, plain=each, **options) for each in (True, None))
    assert len(plain.hypotheses) < len({found.text for found in filled.hypotheses}) == 10
    assert filled.hypotheses[0] == plain.hypotheses[0]


def test_a_reranker_that_fails_on_one_line_loses_only_that(sample):
    def choosy(sources, lists):
        assert "Hi!" not in sources
        return [[-len(found.text) for found in pool] for pool in lists]

    lines = ["I am tired.", "Go home.", "Hi!", "Good morning."]
    results = sample.decode(lines, DecodeOptions(select=choosy, on_error="skip"))
    assert [bool(result.error) for result in results] == [False, False, True, False]
    results = sample.decode(lines, DecodeOptions(select=choosy))
    assert all(next(results).text for _ in range(2))
    with pytest.raises(beamcli.RunError, match=r"line 3: your .*test_users_text\.py"):
        next(results)


@pytest.mark.parametrize("dtype", [torch.long, torch.uint8, torch.float32])
def test_a_mask_of_numbers_is_refused(sample, dtype):
    class Masking(beamcli.HardRule):
        def forbidden(self, step):
            return (torch.arange(999) == 934).to(dtype)

    with pytest.raises(beamcli.RunError, match=r"Masking returned a mask of numbers.*bool"):
        result_of(sample, "I am tired.", rule=[Masking()])


def test_a_record_is_scored_with_its_own_template(sample, decode, run, tmp_path):
    flags = "-f", "jsonl", "--template", "Well, {source}"
    (path := tmp_path / "out.jsonl").write_text(
        decode("I am tired.", *flags, model="sample:en-de").out
    )
    scored, decoded = (
        json.loads(run("score", path, "-f", "jsonl").out),
        json.loads(path.read_text()),
    )
    logprob = pytest.approx(decoded["hypotheses"][0]["logprob"], abs=1e-3)
    assert (scored["hypotheses"][0]["logprob"], scored["read_with"]) == (
        logprob,
        decoded["read_with"],
    )
    result = result_of(sample, "I am tired.", template="Well, {source}")
    own, other = (
        next(sample.score([result], ScoreOptions(template=t))) for t in (None, "{source}")
    )
    assert own.hypotheses[0].logprob == logprob != other.hypotheses[0].logprob


def test_the_checks_count_sentences_in_the_language_that_is_given(sample):
    def count(**options):
        treatment = Treatment(sample.pipeline.model, DecodeOptions(**options))
        return len(treatment.sentences("Er kommt bzw. Sie gehen am 3. Mai."))

    assert count(split_lang="de") == 1 < count()


@pytest.mark.parametrize("bad", ["a\0", "a\udcff"])
def test_steering_that_is_not_text_is_refused(sample, bad):
    texts = dict.fromkeys(["prompt", "prefix", "system"], bad) | {"template": bad + "{source}"}
    for name, value in (texts | {name: [bad] for name in ("term", "ban", "boost")}).items():
        with pytest.raises(beamcli.UsageError, match=f"--{name} is not valid text"):
            result_of(sample, "Go.", **{name: value})
    for name, value in ("prompt", bad), ("prefix", bad), ("terms", [bad]):
        line = beamcli.DecodeInput("Go.", **{name: value})
        assert f'in its "{name}"' in result_of(sample, line, on_error="skip").error
    with pytest.raises(beamcli.InputError, match="--prompt is not valid text"):
        list(sample.score([replace(result_of(sample, "Go."), prompt=bad)]))
