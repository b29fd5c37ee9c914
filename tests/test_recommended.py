"""--recommended, held to transformers' `generate` with the checkpoint's own settings."""

import json

import pytest
import transformers

import beamcli
from beamcli import DecodeOptions
from beamcli.pipeline.relevance import with_recommended
from beamcli.store.metadata import Metadata
from beamcli.store.recommended import recommendation
from tests.models.test_beam_against_transformers import LINES, Checkpoint
from tests.toy_models import EchoModel, save_toy

pytestmark = pytest.mark.slow

SUMMARISER = {"num_beams": 4, "length_penalty": 2.0, "early_stopping": True}
SUMMARISER |= {"min_length": 56, "max_length": 142, "no_repeat_ngram_size": 3}


def metadata_of(generation, **fields):
    ids = {"pad_id": 1, "start_id": 2, "end_id": 2, "before_target": [2, 0]}
    return Metadata(tokenizer="tokenizer.json", **ids, generation=generation, **fields)


@pytest.fixture(scope="module", params=["t5", "bart"])
def checkpoint(request, tmp_path_factory):
    return Checkpoint(request.param, tmp_path_factory.mktemp("recommended"))


@pytest.mark.parametrize(
    "settings",
    [
        {"min_length": 6, "max_length": 9},
        {"min_new_tokens": 6, "max_new_tokens": 9, "repetition_penalty": 1.5},
        {"num_beams": 3, "length_penalty": 0.0, "early_stopping": True, "min_length": 5},
        {"num_beams": 3, "length_penalty": 2.0, "early_stopping": True, "min_length": 5},
    ],
)
def test_the_outputs_are_those_of_generate(checkpoint, settings, tmp_path):
    model, tokenizer = checkpoint.model, checkpoint.tokenizer
    start_id, *forced = checkpoint.start_ids
    limit = {} if "max_new_tokens" in settings else {"max_length": 60}
    model.generation_config = transformers.GenerationConfig(
        **limit | settings,
        decoder_start_token_id=start_id,
        forced_bos_token_id=next(iter(forced), None),
        eos_token_id=checkpoint.end_id,
        forced_eos_token_id=checkpoint.end_id,
        pad_token_id=tokenizer.pad_token_id,
        suppress_tokens=[tokenizer.pad_token_id],
    )
    model.save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    with beamcli.load(tmp_path / "model", device="cpu") as decoder:
        results = list(decoder.decode(LINES, DecodeOptions(recommended=True, plain=True)))
    inputs = tokenizer(LINES, padding=True, return_tensors="pt")
    rows = model.generate(**inputs, use_cache=False)[:, len(checkpoint.start_ids) :].tolist()
    expected = [tuple(row[: row.index(checkpoint.end_id) + 1]) for row in rows]
    found = [result.hypotheses[0] for result in results]
    # At the cap, a beam in transformers gets its end token for free.
    same = [h.ids == ids for h, ids in zip(found, expected, strict=True) if len(ids) < 55]
    assert len(same) >= 3
    assert all(same)


@pytest.mark.parametrize(
    ("generation", "options", "unhonoured"),
    [
        ({"temperature": 0.7}, {"beam": 1}, []),
        ({"do_sample": True, "top_p": 0.9}, {"strategy": "sample", "top_k": 50, "top_p": 0.9}, []),
        ({"num_beams": 4, "do_sample": True}, {"beam": 4}, ["do_sample"]),
        ({"num_beams": 4, "length_penalty": -1}, {"beam": 4}, ["length_penalty"]),
        ({"num_beams": 4, "num_beam_groups": 2, "diversity_penalty": 1}, {"groups": 2}, []),
        ({"encoder_no_repeat_ngram_size": 3}, {}, ["encoder_no_repeat_ngram_size"]),
        ({"num_beams": "four"}, {}, ["num_beams"]),
    ],
)
def test_a_setting_is_honoured_or_named(generation, options, unhonoured):
    found = recommendation(metadata_of(generation))
    assert found.options.items() >= options.items()
    assert list(found.unhonoured) == unhonoured


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {"beam": 4, "alpha": 2, "stop": "beam", "min_length": 55, "max_length": 140}),
        ({"beam": 5}, {"beam": 5, "alpha": 2}),
        ({"n_best": 8}, {"beam": 8}),
        ({"method": "raw"}, {"method": "raw", "alpha": None, "stop": None}),
        ({"max_length": 20}, {"min_length": None, "max_length": 20}),
        ({"strategy": "sample"}, {"stop": None, "no_repeat_ngram": 3}),
    ],
)
def test_the_users_options_win(given, expected):
    options = with_recommended(DecodeOptions(recommended=True, **given), metadata_of(SUMMARISER))
    assert vars(options).items() >= expected.items()


def test_calibration_chooses_the_search_within_the_checkpoints_limits():
    calibrated = metadata_of(SUMMARISER, recommended={"method": "raw", "prune": None})
    limits = {"min_length": 55, "max_length": 140, "no_repeat_ngram": 3}
    assert recommendation(calibrated) == ({"method": "raw"} | limits, {})


def test_the_commands_name_and_apply_the_settings(run, decode, tmp_path):
    generation = {"num_beams": 2, "max_length": 4, "typical_p": 0.5}
    model = save_toy(tmp_path / "short.pt", EchoModel(), generation=generation)
    flags = "-b 2 --method length-norm --max-length 3"
    facts = json.loads(run("info", model, "-f", "json").out)
    assert (facts["recommended_flags"], facts["not_honoured"]) == (flags, {"typical_p": 0.5})
    assert flags in run("info", model).out

    _, out, err = decode("a b c\n", model=model)
    assert out == "a b c\n"
    assert (
        err == f"beamcli: this model has its own settings; --recommended applies them ({flags})\n"
    )
    assert decode("a b c\n", "-b", 5, model=model).err == ""
    _, out, err = decode("a b c\n", "--recommended", model=model)
    assert out == decode("a b c\n", *flags.split(), model=model).out != "a b c\n"
    assert "typical_p" in err

    sweep = "sweep-beam", tmp_path / "input.txt", "-m", model, "--recommended", "-f", "json"
    (row,) = json.loads(run(*sweep).out)["rows"]
    assert (row["beam"], row["method"]) == (2, "length-norm")
    assert row["length"] <= 3
    assert [r["method"] for r in json.loads(run(*sweep, "--methods", "raw").out)["rows"]] == ["raw"]


def test_limits_that_contradict_each_other_are_not_both_honoured():
    options, unhonoured = recommendation(metadata_of({"min_length": 56, "max_length": 20}))
    assert (options["min_length"], unhonoured) == (55, {"max_length": 20})


def test_a_sweep_in_python_starts_from_the_recommendation_too(tmp_path):
    advised = {"method": "length-norm", "prune": 1.0}
    with beamcli.load(save_toy(tmp_path / "m.pt", EchoModel(), recommended=advised)) as decoder:
        grid, options = beamcli.Grid(beams=[2]), DecodeOptions(recommended=True)
        (row,) = beamcli.sweep_beam(decoder, ["a b"], grid=grid, options=options).rows
    assert (row.cell.beam, row.cell.method, row.cell.prune) == (2, "length-norm", 1.0)
