"""The models that transformers runs for us, held to its `generate`."""

import json
import sys
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import pytest
import torch
from PIL import Image

import beamcli
from beamcli import DecodeOptions
from beamcli.io.media import read_image
from beamcli.models.bridge import as_question
from tests.models.bridged import save_bridged, save_picture
from tests.models.language_models import LINES
from tests.models.media_commands import run_the_other_commands

pytestmark = pytest.mark.slow

KINDS = ["pegasus", "led", "byt5", "neox", "mamba", "captioner", "llava"]
NEW = 8


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    @cache
    def checkpoint(kind):
        folder = tmp_path_factory.mktemp(kind)
        model, tokenizer, processor = save_bridged(folder, kind)
        beamcli.export(folder, archive := tmp_path_factory.mktemp("archives") / "a.safetensors")
        decoder, sources = beamcli.load(archive, device="cpu", threads=1), LINES[:3]
        if processor:
            sources = [save_picture(archive.with_name(f"{seed}.png"), seed) for seed in range(3)]
        prompt = "the cat" if kind == "llava" else None
        options = DecodeOptions(plain=True, max_length=NEW, prompt=prompt, beam=3)
        return SimpleNamespace(**locals())

    return checkpoint


def generated(checkpoint, source, **settings):
    kind, processor = checkpoint.kind, checkpoint.processor
    if kind == "llava":
        inputs = processor(images=[Image.open(source)], text="<image>the cat:", return_tensors="pt")
    elif processor:
        inputs = processor(Image.open(source), return_tensors="pt")
    else:
        inputs = checkpoint.tokenizer(source, return_tensors="pt")
    ids = checkpoint.model.generate(**inputs, **settings)[0].tolist()
    read = 1 if checkpoint.model.config.is_encoder_decoder else inputs["input_ids"].size(1)
    return tuple(ids[read:])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("beam", [1, 3])
def test_outputs_equal_those_of_transformers(checkpoints, kind, beam):
    checkpoint = checkpoints(kind)
    settings = {"num_beams": beam, "early_stopping": beam > 1, "max_new_tokens": NEW}
    if kind in ("pegasus", "led", "byt5"):  # at the cap, these are made to write their end token

        def must_end(ids, scores):
            is_end = torch.arange(scores.size(1)) == 1
            return scores.where(is_end, -torch.inf) if ids.size(1) == NEW else scores

        settings["logits_processor"] = [must_end]
    results = list(
        checkpoint.decoder.decode(checkpoint.sources, replace(checkpoint.options, beam=beam))
    )
    for source, result in zip(checkpoint.sources, results, strict=True):
        assert result.hypotheses[0].ids == generated(checkpoint, source, **settings)
    assert len({result.hypotheses[0].logprob for result in results}) == 3


@pytest.mark.parametrize("kind", KINDS)
def test_every_search_is_scored_as_it_was_found(checkpoints, kind):
    checkpoint = checkpoints(kind)
    searches = [
        {"strategy": "diverse", "diversity": "embedding", "method": "bp-norm"},
        {"strategy": "sample", "seed": 1, "repetition_penalty": 1.3},
        {"prefix": "a", "ban": ["the"], "no_repeat_ngram": 2, "prune": 2.0, "method": "gnmt"},
    ]
    for search in searches:
        options = replace(checkpoint.options, n_best=3, **search)
        found = list(checkpoint.decoder.decode(checkpoint.sources, options))
        for before, after in zip(found, checkpoint.decoder.score(found), strict=True):
            expected = [h.logprob for h in before.hypotheses]
            assert [h.logprob for h in after.hypotheses] == pytest.approx(expected, abs=2e-3)


def test_an_input_is_encoded_once(checkpoints):
    checkpoint, rows = checkpoints("llava"), []
    model = checkpoint.decoder.pipeline.scheduler.backend.models[0].model
    encoder = model.model.vision_tower
    with encoder.register_forward_hook(lambda _, __, output: rows.append(len(output[0]))):
        list(
            checkpoint.decoder.decode(
                checkpoint.sources, replace(checkpoint.options, method="bp-norm")
            )
        )
    assert rows == [1, 1, 1]


@pytest.mark.parametrize("kind", ["pegasus", "led", "byt5"])
def test_an_encoder_decoder_aligns_alike_in_any_batch(checkpoints, kind):
    decoder, pairs = checkpoints(kind).decoder, [(line, line) for line in LINES[:3]]
    options = beamcli.ScoreOptions(align=True)
    together = [result.hypotheses[0].alignment for result in decoder.score(pairs, options)]
    assert together == [next(decoder.score([p], options)).hypotheses[0].alignment for p in pairs]
    assert any(together)


def test_an_image_is_turned_upright_and_put_on_white(tmp_path):
    upright, exif = Image.open(save_picture(tmp_path / "a.png")), Image.Exif()
    exif[0x0112] = 6  # it is to be turned clockwise
    upright.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    assert read_image(str(tmp_path / "turned.png")).tobytes() == upright.tobytes()
    Image.new("RGBA", (1, 1)).save(tmp_path / "clear.png")
    assert read_image(str(tmp_path / "clear.png")).getpixel((0, 0)) == (255, 255, 255)
    Image.new("I;16", (1, 1), 0x8000).save(tmp_path / "deep.png")
    assert read_image(str(tmp_path / "deep.png")).getpixel((0, 0)) == (128, 128, 128)


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "decode in --max-length 3 -o out --resume",
        "score --source in --target ref -o out --resume",
        "sweep-beam in --ref ref --beams 1 --methods raw --max-length 3 --save cells",
    ],
)
def test_no_job_goes_on_after_a_listed_picture_changed(
    checkpoints, run, tmp_path, monkeypatch, command
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ref").write_text("the cat\n")
    (tmp_path / "in").write_text(f"{save_picture(tmp_path / 'a.png', 0)}\n")
    arguments = *command.split(), "-m", checkpoints("captioner").archive
    assert [run(*arguments).code for _ in range(2)] == [0, 0]
    save_picture(tmp_path / "a.png", 1)
    code, _, err = run(*arguments)
    assert code == 2
    assert "listed file" in err or "a file that the input lists changed" in err


def test_a_path_can_name_a_text(decode, tmp_path):
    (tmp_path / "a.txt").write_bytes("\ufeffa b\r\nc\r\n".encode())
    flags = "--input-format", "paths", "-f", "jsonl", "--on-error", "skip"
    first, second = map(
        json.loads, decode(f"{tmp_path}/a.txt\n{tmp_path}\n", *flags).out.splitlines()
    )
    assert (first["source"], first["path"]) == ("a b\nc", f"{tmp_path}/a.txt")
    assert "a folder" in second["error"]


def test_the_other_commands_work(checkpoints, run, tmp_path):
    paths = [save_picture(tmp_path / f"{n}.png", n) for n in range(40)]
    tuned = run_the_other_commands(run, checkpoints("captioner").folder, paths, tmp_path)
    assert beamcli.info(tuned)["runs_on"] == "transformers"


def test_the_output_cannot_be_a_listed_file(decode, tmp_path):
    (text := tmp_path / "a.txt").write_text("a b\n")
    code, _, err = decode(f"{text}\n", "--input-format", "paths", "-o", text)
    assert (code, text.read_text()) == (2, "a b\n"), err


def test_an_archive_is_refused_once_its_checkpoint_has_changed(tmp_path):
    model, *_ = save_bridged(tmp_path / "model", "neox")
    beamcli.export(tmp_path / "model", archive := tmp_path / "a.safetensors")
    model.get_input_embeddings().weight.data += 1
    model.save_pretrained(tmp_path / "model")
    with pytest.raises(beamcli.ModelError, match="has changed"):
        beamcli.load(archive)


def test_remote_code_is_never_run(run, tmp_path):
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    code, _, err = run("info", tmp_path)
    assert (code, "never runs code" in err, (tmp_path / "ran").exists()) == (2, True, False), err


def test_without_the_extra_the_error_says_how_to_install_it(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    (tmp_path / "config.json").write_text('{"model_type": "pegasus"}')
    code, _, err = run("info", tmp_path)
    assert (code, 'pip install ".[transformers]"' in err) == (2, True), err


@pytest.mark.parametrize("length", [3, 11, 12, 13, 14])
@pytest.mark.parametrize("beam", [1, 3])
def test_longrope_starts_a_new_cache_past_its_original_length(checkpoints, length, beam):
    phi = checkpoints("phi3")
    source = "a" + "~" * (length - 2)
    assert len(phi.tokenizer(source).input_ids) == length
    (found,) = phi.decoder.decode([source], replace(phi.options, beam=beam, max_length=16))
    settings = {"num_beams": beam, "early_stopping": beam > 1, "max_new_tokens": 16}
    assert found.hypotheses[0].ids == generated(phi, source, **settings)


@pytest.mark.parametrize("kind", ["llava", "qwen3_5", "mistral3", "llama4"])
def test_a_chat_model_for_images_answers_text(checkpoints, decode, kind):
    model, message = checkpoints(kind), [{"role": "user", "content": LINES[1]}]
    if kind == "llava":
        text = f"{LINES[1]}:"
    else:
        text = model.tokenizer.apply_chat_template(
            message, add_generation_prompt=True, tokenize=False
        )
    inputs = model.tokenizer(text, add_special_tokens=False, return_tensors="pt")
    expected = model.model.generate(**inputs, num_beams=3, early_stopping=True, max_new_tokens=NEW)
    (found,) = model.decoder.decode([LINES[1]], replace(model.options, prompt=None))
    assert list(found.hypotheses[0].ids) == expected[0, inputs.input_ids.size(1) :].tolist()
    for line, flags in ("absent.png", ()), ("absent", ("--input-format", "paths")):
        code, _, err = decode(f"{line}\n", *flags, model=model.archive)
        assert (code, f"no file '{line}'" in err) == (2, True), err


def test_a_question_about_an_image_turns_thinking_off(checkpoints, monkeypatch):
    processor = checkpoints("llava").processor
    monkeypatch.setattr(processor, "chat_template", "{{ enable_thinking }}")
    assert as_question(processor, "a", None) == "False"
