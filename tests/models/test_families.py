"""Each family against transformers: token ids, logits, scores and greedy output."""

import json
import os
import re
from dataclasses import replace

import pytest
import torch

import beamcli
from beamcli.engine.capture import Recorder
from beamcli.store.check import check_model
from beamcli.store.locate import open_archive
from beamcli.store.torchscript import load_program
from beamcli.text.sources import Source
from tests.engine.test_graphs import with_graphs
from tests.models.checkpoints import MAKERS, TEXTS, make_checkpoint

LINES = [*TEXTS, "a quiz"]  # the last has letters that most of the vocabularies lack
pytestmark = pytest.mark.filterwarnings("ignore:Recommended. pip install sacremoses")


class Checkpoint:
    def __init__(self, family, root):
        self.family, self.folder, self.archive = family, root / "checkpoint", root / "model.pt"
        self.tokenizer, self.model, self.languages = make_checkpoint(family, self.folder)
        beamcli.export(self.folder, self.archive)
        self.opened = open_archive(str(self.archive))
        self.decoder = beamcli.load(self.archive, device="cpu")
        self.options = beamcli.DecodeOptions(plain=True, beam=1, max_length=12, **self.languages)

    def decoder_inputs(self, text):
        """As transformers trains on them, and how many of them come before the text's own."""
        labels = self.tokenizer(text_target=text).input_ids
        if self.family == "mbart":
            return [labels[-1], *labels[:-1]], 1
        start = self.model.config.decoder_start_token_id
        has_lead = self.languages or self.family == "bart"
        return [2 if start is None else start, *labels], 2 if has_lead else 1


@pytest.fixture(scope="module", params=MAKERS)
def checkpoint(request, tmp_path_factory):
    return Checkpoint(request.param, tmp_path_factory.mktemp("family"))


def source_ids(decoder, options, lines=LINES):
    return [decoder.pipeline.model.source_encoder(options).encode(line, 1).ids for line in lines]


def test_source_ids(checkpoint):
    assert (
        source_ids(checkpoint.decoder, checkpoint.options) == checkpoint.tokenizer(LINES).input_ids
    )


def test_each_head_attends_as_in_transformers(checkpoint):
    backend, model = checkpoint.decoder.pipeline.scheduler.backend, checkpoint.model
    sources = [Source(ids, len(ids)) for ids in source_ids(checkpoint.decoder, checkpoint.options)]
    outputs = [checkpoint.decoder_inputs(line)[0] for line in reversed(LINES)]
    in_torch = backend.tensors.read(checkpoint.opened.load_module(), sources, 0)
    model.set_attn_implementation("eager")
    name = "EncDecAttention.v" if "t5" in checkpoint.family else "encoder_attn.v_proj"
    projections = [part for own, part in model.named_modules() if own.endswith(name)]
    for encoding in backend.encode(sources)[0], in_torch:
        for found, source, ids in zip(
            encoding.attention(outputs, ()), sources, outputs, strict=True
        ):
            inputs = {"input_ids": [source.ids], "decoder_input_ids": [ids]}
            with torch.no_grad():
                seen = model(
                    **{k: torch.tensor(v) for k, v in inputs.items()}, output_attentions=True
                )
                weights, states = (
                    torch.cat(seen.cross_attentions, 1)[0],
                    seen.encoder_last_hidden_state,
                )
                values = torch.cat([part(states[0]) for part in projections], 1)
            weights *= values.unflatten(1, (len(weights), -1)).norm(dim=2).T[:, None]
            found = torch.tensor(found[:, : len(ids), : len(source.ids)])
            torch.testing.assert_close(found, weights / weights.sum(2, True), atol=1e-4, rtol=0)


def test_a_checkpoint_without_tokenizer_json_gives_the_same_ids(checkpoint, tmp_path):
    if checkpoint.family == "nllb":
        pytest.skip("NLLB's languages are in that file alone")
    for file in checkpoint.folder.iterdir():
        if file.name != "tokenizer.json":
            os.link(file, tmp_path / file.name)
    assert (
        source_ids(beamcli.load(tmp_path), checkpoint.options)
        == checkpoint.tokenizer(LINES).input_ids
    )


def test_logits(checkpoint):
    batch = checkpoint.tokenizer(LINES, padding=True, return_tensors="pt")
    inputs = torch.randint(4, 30, (len(LINES), 20))
    expected = checkpoint.model(**batch, decoder_input_ids=inputs, use_cache=False).logits
    for ours in (checkpoint.opened.load_module(), load_program(checkpoint.archive)):
        found = ours(batch.input_ids, batch.attention_mask.bool(), inputs)
        torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("method", ["raw", "gnmt"])  # in one pass, and step by step
def test_target_ids_and_scores(checkpoint, method):
    pairs = list(zip(LINES, reversed(TEXTS), strict=False))
    results = checkpoint.decoder.score(
        pairs, beamcli.ScoreOptions(method=method, **checkpoint.languages)
    )
    for (source, target), result in zip(pairs, results, strict=True):
        ids, lead = checkpoint.decoder_inputs(target)
        inputs = torch.tensor([checkpoint.tokenizer(source).input_ids]), torch.tensor([ids[:-1]])
        logits = checkpoint.model(inputs[0], decoder_input_ids=inputs[1], use_cache=False).logits
        expected = logits[0].log_softmax(1)[range(len(ids) - 1), ids[1:]][lead - 1 :]
        assert list(result.hypotheses[0].ids) == ids[lead:]
        assert result.hypotheses[0].token_logprobs == pytest.approx(expected.tolist(), abs=3e-4)


@pytest.mark.slow_except("nllb")
def test_greedy_output_with_no_repeats(checkpoint):
    ids, lead = checkpoint.decoder_inputs("a")
    options = replace(checkpoint.options, no_repeat_ngram=3, min_length=6)
    for line, result in zip(LINES, checkpoint.decoder.decode(LINES, options), strict=True):
        expected = checkpoint.model.generate(
            torch.tensor([checkpoint.tokenizer(line).input_ids]),
            decoder_input_ids=torch.tensor([ids[:lead]]),
            decoder_start_token_id=ids[0],
            **{"max_new_tokens": 12, "min_new_tokens": 5, "use_cache": False},
            forced_eos_token_id=checkpoint.model.config.eos_token_id,
            suppress_tokens=checkpoint.opened.metadata.forbidden_ids,
            logits_processor=[NoRepeats(lead)],
        )[0, lead:]
        assert list(result.hypotheses[0].ids) == expected.tolist()


class NoRepeats:
    """transformers' own would count the start tokens too."""

    def __init__(self, lead):
        self.lead = lead

    def __call__(self, ids, scores):
        from transformers import NoRepeatNGramLogitsProcessor

        return NoRepeatNGramLogitsProcessor(3)(ids[:, self.lead :], scores)


def test_text_comes_back(checkpoint):
    for text in ("the cat sat on the mat.", "A dog, a frog and a café!"):
        assert (
            checkpoint.decoder.pipeline.model.targets.text(checkpoint.decoder_inputs(text)[0])
            == text
        )


@pytest.mark.slow_except("bart")
def test_the_check_int8_and_the_fixed_shapes(checkpoint):
    assert [finding for finding in check_model(checkpoint.opened) if finding.problem] == []
    options = replace(checkpoint.options, beam=3, method="gnmt", max_length=15)
    results = list(checkpoint.decoder.decode(LINES, options))
    fixed = with_graphs(checkpoint.archive, Recorder())
    for result, other in zip(results, fixed.decode(LINES, options), strict=True):
        assert result.hypotheses[0].ids == other.hypotheses[0].ids
    assert not fixed.pipeline.scheduler.backend.tensors.graphs._broken
    int8 = beamcli.load(checkpoint.archive, device="cpu", dtype="int8")
    scored = int8.score(results, beamcli.ScoreOptions(**checkpoint.languages))
    for result, other in zip(results, scored, strict=True):
        assert result.hypotheses[0].logprob == pytest.approx(other.hypotheses[0].logprob, rel=0.05)


@pytest.mark.slow
def test_marian_takes_its_tag_from_the_line_or_the_flag_and_never_pads(tmp_path):
    checkpoint = Checkpoint("marian", tmp_path)
    expected = checkpoint.tokenizer([">>deu<< a cat"]).input_ids
    assert source_ids(checkpoint.decoder, checkpoint.options, [">>deu<< a cat"]) == expected
    assert (
        source_ids(checkpoint.decoder, replace(checkpoint.options, target_lang="deu"), ["a cat"])
        == expected
    )
    other = replace(checkpoint.options, target_lang="fra")
    assert source_ids(checkpoint.decoder, other, [">>deu<< a cat"]) == expected
    assert checkpoint.tokenizer.pad_token_id in checkpoint.opened.metadata.forbidden_ids
    with pytest.raises(beamcli.InputError, match="line 2: the model has no language >>xx<<"):
        list(checkpoint.decoder.decode(["a", ">>xx<< a"]))


@pytest.mark.slow
def test_marian_keeps_its_tag_over_a_split_and_warns_without_one(tmp_path, decode):
    checkpoint = Checkpoint("marian", tmp_path)
    options = replace(checkpoint.options, split_long=True, plain=True, max_length=None)
    short, long = checkpoint.decoder.decode(
        [">>deu<< A cat.", ">>deu<<" + " A cat." * 200], options
    )
    assert long.hypotheses[0].ids == short.hypotheses[0].ids * 200
    for text, count in ("a\nb\n", 1), (">>deu<< a\n\n", 0):
        assert decode(text, model=checkpoint.archive).err.count("--target-lang") == count


def test_tokenised_input_may_bring_the_models_own_marks(checkpoint):
    expected = checkpoint.tokenizer(LINES).input_ids
    lines = [" ".join(map(str, ids)) for ids in expected]
    assert (
        source_ids(checkpoint.decoder, replace(checkpoint.options, input_as="ids"), lines)
        == expected
    )


@pytest.mark.slow
def test_a_missing_or_unknown_language_names_the_codes(tmp_path, decode):
    archive = Checkpoint("nllb", tmp_path).archive
    assert "needs --target-lang" in decode("a\n", "--source-lang", "eng_Latn", model=archive).err
    assert "like deu_Latn" in decode("a\n", "--target-lang", "deu_Cyrl", model=archive).err


@pytest.mark.slow
def test_generation_settings_are_honoured_or_shown(tmp_path, run):
    checkpoint = Checkpoint("bart", tmp_path)
    first, second, *_ = next(checkpoint.decoder.decode(LINES, checkpoint.options)).hypotheses[0].ids
    settings = {"bad_words_ids": [[first, second], [7]], "suppress_tokens": [9], "num_beams": 4}
    settings["forced_bos_token_id"] = 0
    (checkpoint.folder / "generation_config.json").write_text(json.dumps(settings))
    ids = next(beamcli.load(checkpoint.folder).decode(LINES, checkpoint.options)).hypotheses[0].ids
    assert ids[0] == first
    assert ids[1] != second
    facts = json.loads(run("info", checkpoint.folder, "-f", "json").out)
    assert (facts["forbidden_ids"], facts["generation"]) == ([1, 7, 9], {"num_beams": 4})


class Program:
    def __reduce__(self):
        return print, ("ran",)


@pytest.mark.slow
def test_a_pickle_gives_its_weights_and_never_runs(tmp_path, run):
    checkpoint = Checkpoint("bart", tmp_path)
    (checkpoint.folder / "model.safetensors").unlink()
    torch.save(checkpoint.model.state_dict(), checkpoint.folder / "pytorch_model.bin")
    expected = list(checkpoint.decoder.decode(LINES, checkpoint.options))
    assert (
        list(beamcli.load(checkpoint.folder, device="cpu").decode(LINES, checkpoint.options))
        == expected
    )
    torch.save({"weight": Program()}, checkpoint.folder / "pytorch_model.bin")
    code, out, err = run("info", checkpoint.folder)
    assert "never run" in err
    assert code == 2, err
    assert out == ""


def test_protect_keeps_its_pieces_whatever_the_model_writes(checkpoint):
    options = replace(checkpoint.options, protect=True, beam=3, n_best=3)
    (result,) = checkpoint.decoder.decode(["the %s cat <b>sat</b> on %d {soft} mats"], options)
    for hypothesis in result.hypotheses:
        assert re.findall("%.?", hypothesis.text) == ["%s", "%d"]
        assert re.findall("<.*?>", hypothesis.text) == ["<b>", "</b>"]
        assert hypothesis.text.count("{soft}") == 1
