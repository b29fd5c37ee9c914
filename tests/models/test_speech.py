"""Whisper on the tuned path, held to transformers, and whole recordings through it."""

import base64
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import combinations_with_replacement, pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import srt
import torch
import transformers

import beamcli
from beamcli import DecodeOptions
from beamcli.engine import backend
from beamcli.io import voice
from beamcli.models.spectrogram import log_mel
from beamcli.models.timing import first_frames
from tests.io.recordings import RATE, encode, save_speech, speech
from tests.models.media_commands import run_the_other_commands
from tests.models.whisper import save_sound, save_whisper
from tests.server.running import serving

NEW = 8
PLAIN = DecodeOptions(plain=True, max_length=NEW, beam=3)
STARTS = [1, 5, 11]  # of the sentences of a long recording


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    root = tmp_path_factory.mktemp("speech")
    model, tokenizer, extractor = save_whisper(folder := root / "whisper")
    beamcli.export(folder, archive := root / "whisper.safetensors")
    clips = [save_sound(root / f"{seed}.wav", seed) for seed in range(3)]
    save_speech(talk := str(root / "talk.wav"), STARTS, 14)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BEAMCLI_CACHE", str(root / "cache"))
        decoder = beamcli.load(archive, device="cpu", threads=1)
    with decoder:
        yield SimpleNamespace(**locals())


def features(whisper, path):
    return whisper.extractor(soundfile.read(path)[0], sampling_rate=RATE, return_tensors="pt")


def generated(whisper, path, **settings):
    settings = {"task": "transcribe", "max_new_tokens": NEW} | settings
    return whisper.model.generate(**features(whisper, path), **settings)[0].tolist()


def best(decoder, path, options=PLAIN, **changes):
    (result,) = decoder.decode([path], replace(options, **changes))
    return result.hypotheses[0]


def written(hypothesis):
    """Without the end token, as `generate` gives them."""
    return [token for token in hypothesis.ids if token != 1]


@pytest.mark.parametrize(("bins", "seconds"), [(80, 1.3), (128, 2.5), (80, 0.001)])
def test_the_spectrogram_equals_that_of_transformers(bins, seconds):
    samples = np.resize(speech()[4000:], int(seconds * RATE))
    extractor = transformers.WhisperFeatureExtractor(feature_size=bins, chunk_length=2)
    (expected,) = extractor(samples, sampling_rate=RATE).input_features
    found = log_mel(samples, SimpleNamespace(frames=100, mel_bins=bins))
    np.testing.assert_allclose(found.T, expected, atol=2e-4)


@pytest.mark.parametrize("beam", [1, 3])
def test_plain_outputs_equal_those_of_transformers(whisper, beam):
    results = list(whisper.decoder.decode(whisper.clips, replace(PLAIN, beam=beam)))
    for clip, result in zip(whisper.clips, results, strict=True):
        expected = generated(whisper, clip, num_beams=beam, early_stopping=beam > 1)
        assert written(result.hypotheses[0]) == expected
    assert len({result.hypotheses[0].logprob for result in results}) == 3


def test_speech_may_take_as_many_tokens_as_the_model_can_write(whisper):
    expected = generated(whisper, whisper.clips[0], max_new_tokens=60)
    assert len(expected) > 30, "one second of it"
    found = best(whisper.decoder, whisper.clips[0], beam=1, max_length=None)
    assert written(found)[:60] == expected


def test_the_kernels_equal_torch(whisper, monkeypatch):
    monkeypatch.setattr(backend, "cpu_library", lambda: None)
    with beamcli.load(whisper.archive, device="cpu", threads=1) as in_torch:
        assert not in_torch.pipeline.scheduler.backend.is_compiled
        for clip in whisper.clips:
            found, expected = best(whisper.decoder, clip), best(in_torch, clip)
            assert found.ids == expected.ids
            assert found.token_logprobs == pytest.approx(expected.token_logprobs, abs=1e-3)
            np.testing.assert_allclose(found.token_times, expected.token_times, atol=0.021)


def test_int8_is_close(whisper):
    found = list(whisper.decoder.decode(whisper.clips, PLAIN))
    with beamcli.load(whisper.archive, device="cpu", threads=1, dtype="int8") as rounded:
        for before, after in zip(found, rounded.score(found), strict=True):
            exact, close = before.hypotheses[0].logprob, after.hypotheses[0].logprob
            assert close != exact
            assert close == pytest.approx(exact, rel=0.05)


@pytest.mark.slow
def test_a_recording_needs_neither_torch_nor_transformers(whisper):
    script = (
        "import sys, beamcli\n"
        "(result,) = beamcli.load(sys.argv[1], device='cpu').decode([sys.argv[2]])\n"
        "print(bool(result.segments), *sys.modules.keys() & {'torch', 'transformers'})"
    )
    beamcli.load(whisper.archive, device="cpu").close()  # which packs the weights
    command = [sys.executable, "-c", script, whisper.archive, whisper.talk]
    assert subprocess.check_output(command, text=True).split() == ["True"]


@pytest.mark.parametrize(
    ("source", "target", "task"),
    [
        ("en", None, "transcribe"),
        ("de", None, "transcribe"),
        ("de", "de", "transcribe"),
        ("de", "en", "translate"),
        (None, "English", "translate"),
    ],
)
def test_the_languages_choose_the_task(whisper, source, target, task):
    clip, ids = whisper.clips[0], whisper.tokenizer.get_vocab()
    found = best(whisper.decoder, clip, beam=1, source_lang=source, target_lang=target)
    assert written(found) == generated(whisper, clip, language=source, task=task)
    language = f"<|{source or detected(whisper, clip)}|>"
    lead = [ids[n] for n in ("<|startoftranscript|>", language, f"<|{task}|>", "<|notimestamps|>")]
    inputs = torch.tensor([[*lead, *found.ids[:-1]]])
    logits = whisper.model(**features(whisper, clip), decoder_input_ids=inputs).logits[0, 3:]
    expected = logits.log_softmax(1)[range(found.length), found.ids].tolist()
    assert found.token_logprobs == pytest.approx(expected, abs=1e-3)


def test_it_translates_only_into_english(whisper):
    with pytest.raises(beamcli.UsageError, match="only into English"):
        best(whisper.decoder, whisper.clips[0], target_lang="de")


def detected(whisper, path):
    token = whisper.model.detect_language(features(whisper, path).input_features)
    return whisper.tokenizer.decode(token).strip("<|>")


def test_the_starts_of_several_pieces_tell_the_language(whisper, tmp_path, monkeypatch):
    clips, outvoted = [save_sound(tmp_path / f"{seed}.wav", seed) for seed in range(8)], set()
    for pair in pairwise(clips[::-1]):
        pieces = [voice.whole(clip, RATE, 2)[0] for clip in pair]
        monkeypatch.setattr(voice, "pieces", lambda *_, pieces=pieces: iter(pieces))
        starts = np.concatenate([piece.samples[: RATE // 2] for piece in pieces])
        soundfile.write(sample := tmp_path / "sample.wav", starts, RATE)
        language = detected(whisper, sample)
        found = {
            code: best(whisper.decoder, whisper.talk, source_lang=code).token_logprobs
            for code in (None, "en", "de")
        }
        assert found[None] == found[language]
        assert found["en"] != found["de"]
        outvoted |= {place for place in (0, 1) if detected(whisper, pair[place]) != language}
    assert 0 in outvoted, "the opening alone would have told another language"


def with_settings(whisper, folder, settings, file="generation_config.json"):
    path = shutil.copytree(whisper.folder, folder) / file
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    return folder


@pytest.mark.parametrize(
    ("stated", "language", "task"),
    [
        ({"language": "german"}, "de", "transcribe"),
        ({"language": "<|en|>", "task": "translate"}, "en", "translate"),
        ({"task": "translate", "forced_decoder_ids": ["<|de|>"]}, None, "translate"),
        ({"forced_decoder_ids": ["<|de|>", "<|translate|>"]}, "de", "translate"),
        ({"forced_decoder_ids": [None, "<|translate|>"]}, None, "translate"),
    ],
)
def test_the_generation_config_sets_language_and_task(whisper, tmp_path, stated, language, task):
    ids, clip = whisper.tokenizer.get_vocab(), whisper.clips[0]
    forced = [[n, ids.get(t)] for n, t in enumerate(stated.get("forced_decoder_ids", []), 1)]
    folder = with_settings(whisper, tmp_path / "a", stated | {"forced_decoder_ids": forced or None})
    with beamcli.load(folder, device="cpu", threads=1) as decoder:
        for asked in None, "en":
            expected = generated(whisper, clip, language=asked or language, task=task)
            assert written(best(decoder, clip, beam=1, source_lang=asked)) == expected
    assert not beamcli.info(folder)["generation"].keys() & {"language", "task"}


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_suppressed_tokens_are_not_written(whisper, tmp_path, file):
    clip = whisper.clips[0]
    first, *others = generated(whisper, clip)
    later = next(token for token in others if token != first)
    suppressed = {
        "suppress_tokens": [*whisper.model.generation_config.suppress_tokens, later],
        "begin_suppress_tokens": [1, first],
    }
    folder = with_settings(whisper, tmp_path / "a", suppressed, file)
    if file == "config.json":  # as in older checkpoints
        (folder / "generation_config.json").unlink()
    with beamcli.load(folder, device="cpu", threads=1) as decoder:
        found = written(best(decoder, clip, beam=1))
    assert found == generated(whisper, clip, **suppressed)
    assert found[0] != first
    assert later not in found


@pytest.mark.parametrize(
    "search",
    [
        {"strategy": "diverse", "method": "bp-norm"},
        {"strategy": "diverse", "diversity": "embedding"},
        {"strategy": "sample", "seed": 1, "repetition_penalty": 1.3},
        {"select": "mbr", "no_repeat_ngram": 2, "prune": 2.0, "method": "gnmt"},
    ],
)
def test_every_search_is_scored_as_it_was_found(whisper, search):
    options = replace(PLAIN, n_best=3, **search)
    found = list(whisper.decoder.decode(whisper.clips[:2], options))
    for before, after in zip(found, whisper.decoder.score(found), strict=True):
        expected = [h.logprob for h in before.hypotheses]
        assert [h.logprob for h in after.hypotheses] == pytest.approx(expected, abs=2e-3)
    (talk,) = whisper.decoder.decode([whisper.talk], replace(options, plain=None))
    assert talk.text
    assert talk.segments


@pytest.mark.parametrize("is_long", [False, True])
def test_a_prefix_a_term_and_a_ban_hold_for_the_whole_recording(whisper, is_long):
    path = whisper.talk if is_long else whisper.clips[0]
    options = replace(PLAIN, max_length=12)
    prefixed = best(whisper.decoder, path, options, prefix="zebra").text
    assert (prefixed[:5], prefixed.count("zebra")) == ("zebra", 1)
    assert best(whisper.decoder, path, options, term=["zebra"]).text.count("zebra") == 1
    assert "zebra" not in best(whisper.decoder, path, options).text


def test_a_banned_word_gives_way_to_another_choice(whisper, tmp_path):
    (choices := tmp_path / "choices").write_text("yes\nno\n")
    chosen = best(whisper.decoder, whisper.clips[0], choices=choices).text
    other = best(whisper.decoder, whisper.clips[0], choices=choices, ban=[chosen]).text
    assert {chosen, other} == {"yes", "no"}
    with pytest.raises(beamcli.InputError, match="too long for choices"):
        best(whisper.decoder, whisper.talk, choices=choices)


@pytest.mark.parametrize(("tokens", "frames"), [(1, 5), (3, 9), (4, 7), (5, 2), (2, 1)])
def test_token_times_are_those_of_the_best_of_all_paths(tokens, frames):
    for weights in np.random.default_rng(0).random((5, 3, tokens, frames)):
        spread = weights.std(1, keepdims=True) + 1e-9
        fits = ((weights - weights.mean(1, keepdims=True)) / spread).mean(0)

        def total(firsts, fits=fits):
            spans = pairwise([*firsts, frames])
            return sum(own[start:end].sum() for own, (start, end) in zip(fits, spans, strict=True))

        paths = [
            [0, *rest] for rest in combinations_with_replacement(range(frames + 1), tokens - 1)
        ]
        assert (found := first_frames(weights)) in paths
        assert total(found) == pytest.approx(max(map(total, paths)))


def test_silence_gives_no_text_but_a_warning(whisper, run, tmp_path):
    path = encode(tmp_path / "silence.mp4", "aac", np.zeros(5 * RATE), has_video=True)
    warning = f"beamcli: warning: no speech was found in {path}\n"
    assert run("decode", path, "-m", whisper.archive) == (0, "\n", warning)
    (result,) = whisper.decoder.decode([path])
    assert (result.text, result.segments) == ("", ())


@pytest.mark.parametrize("flags", [["--max-length", NEW], ["--plain"], []], ids=str)
def test_a_long_recording_has_ordered_cues_near_its_speech(whisper, run, flags):
    command = "decode", whisper.talk, "-m", whisper.archive, *flags
    record = json.loads(run(*command, "-f", "jsonl").out)
    times = [(segment["start"], segment["end"]) for segment in record["segments"]]
    assert all(before[1] <= after[0] for before, after in pairwise(times))
    length = len(speech()) / RATE
    sentences = [
        [at for at in STARTS if at - 0.5 < start < end < at + length + 1.5] for start, end in times
    ]
    assert all(sentences), times
    assert sorted({at for (at,) in sentences}) == STARTS
    said = "".join(segment["text"] for segment in record["segments"])
    assert "".join(said.split()) == "".join(record["hypotheses"][0]["text"].split())
    cues = srt.parse(run(*command, "-f", "srt").out)
    starts = [cue.start.total_seconds() for cue in cues]
    assert starts == pytest.approx([start for start, _ in times], abs=1e-3)


def test_a_bad_file_is_an_error_on_its_line_and_the_job_resumes(whisper, decode, tmp_path):
    (corrupt := tmp_path / "corrupt.wav").write_text("no sound")
    paths = whisper.talk, corrupt, "absent.wav", "", whisper.clips[0]
    lines, output = "".join(f"{path}\r\n" for path in paths), tmp_path / "out"
    flags = "--max-length", 3, "-f", "jsonl", "--plain"
    code, _, err = decode(lines, *flags, "-o", output, "--resume", model=whisper.archive)
    assert (code, "line 2: cannot read" in err) == (2, True), err
    flags += "--on-error", "skip"
    code, _, err = decode(lines, *flags, "-o", output, "--resume", model=whisper.archive)
    assert (code, "no file 'absent.wav'" in err) == (0, True), err
    records = list(map(json.loads, output.read_text("utf-8").split("\n")[:-1]))
    assert ["error" in record for record in records] == [False, True, True, False, False]
    assert output.read_text("utf-8") == decode(lines, *flags, model=whisper.archive).out


def test_the_error_of_one_recording_names_no_line(whisper, run, tmp_path):
    path = encode(tmp_path / "mute.mp4", None, None, has_video=True)
    error = f"beamcli: error: {path} has no sound track\n"
    assert run("decode", path, "-m", whisper.archive) == (2, "", error)


def test_score_takes_what_the_model_hears_at_once(whisper):
    pair = [(whisper.talk, "the cat")]
    with pytest.raises(beamcli.InputError, match="lasts over 2 seconds"):
        list(whisper.decoder.score(pair))
    with pytest.raises(beamcli.InputError, match="lasts over 2 seconds"):
        list(whisper.decoder.score(list(whisper.decoder.decode([whisper.talk], PLAIN))))
    (cut,) = whisper.decoder.score(pair, beamcli.ScoreOptions(truncate=True))
    assert cut.truncated
    assert cut.hypotheses[0].logprob < 0


@pytest.mark.parametrize("is_long", [False, True])
def test_explain_shows_the_search_of_decode(whisper, run, is_long):
    path = whisper.talk if is_long else whisper.clips[0]
    flags = "-m", whisper.archive, "--plain", "--max-length", NEW, "-b", 3
    code, out, err = run("explain", path, *flags, "-f", "json")
    assert code == 0, err
    record = json.loads(out)
    assert record["result"]["hypotheses"][0]["text"] == best(whisper.decoder, path).text
    assert len(record["searches"]) == (len(STARTS) if is_long else 1)
    code, out, err = run("explain", path, *flags, "--ref", "the cat")
    assert (code, "heard in several" in err, "Why not" in out) == (
        2 * is_long,
        is_long,
        not is_long,
    )


@pytest.mark.slow
def test_the_server_takes_a_recording(whisper):
    upload = {"data": base64.b64encode(Path(whisper.talk).read_bytes()).decode(), "name": "a.wav"}
    options = DecodeOptions(max_length=NEW)
    with serving(whisper.decoder, options) as client:
        (record,) = client("/decode", {"sources": [upload]})[1]["results"]
        assert client("/decode", {"sources": [whisper.talk]})[0] == 400
        assert client("/explain", {"source": upload})[0] == 200
    (expected,) = whisper.decoder.decode([whisper.talk], options)
    assert record["hypotheses"][0]["text"] == expected.text
    assert [cue["text"] for cue in record["segments"]] == [cue.text for cue in expected.segments]


@pytest.mark.slow
def test_the_other_commands_work(whisper, run, tmp_path):
    paths = [save_sound(tmp_path / f"{n}.wav", n / 8, 0.2 + n / 30) for n in range(40)]
    run_the_other_commands(run, whisper.archive, paths, tmp_path)
