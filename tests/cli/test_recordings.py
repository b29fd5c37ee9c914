"""The job around a speech model, which is a stand-in here that hears each file's name."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import soundfile
import srt
from PIL import Image

from beamcli.api import Decoder
from beamcli.cli.command import Call
from beamcli.cli.progress import ProgressBar
from beamcli.errors import RunError
from beamcli.io.sniffing import is_media
from beamcli.jobs import decode as job
from beamcli.results import EMPTY_HYPOTHESIS, Result, Segment
from tests.io.recordings import RATE, encode, speech


@pytest.fixture(autouse=True)
def _recordings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "a.wav", "b.wav":
        soundfile.write(name, speech(), RATE)
    Path("list").write_text("a.wav\nb.wav\n")


@pytest.fixture
def heard(monkeypatch):
    """The paths that were decoded. A file named `fails` stops the job at b.wav."""
    paths, load = [], Call.load

    def load_as_audio(call, where):
        decoder = load(call, where)
        decoding = decoder.pipeline.decoding
        plan = decoding(job.DecodeOptions(plain=True))
        monkeypatch.setattr(decoder.pipeline, "decoding", lambda options: plan)
        monkeypatch.setitem(vars(decoder.pipeline.model.metadata), "modality", "audio")
        return decoder

    def answer(path):
        if path == "b.wav" and Path("fails").exists():
            raise RunError("it failed")
        paths.append(path)
        found = {"hypotheses": (replace(EMPTY_HYPOTHESIS, text=path),), "prompt": ""}
        return Result(id=0, source=path, vocabulary="", segments=(Segment(1, 2.5, path),), **found)

    def decode_windows(self, windows, *_, **__):
        return (list(map(answer, window)) for window in windows)

    monkeypatch.setattr(Call, "load", load_as_audio)
    monkeypatch.setattr(Decoder, "decode_windows", decode_windows)
    return paths


@pytest.fixture
def transcribe(run, echo, heard):
    return lambda line: run("decode", "-m", echo, *line.split())


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("a.wav", "a.wav\n"),
        ("list", "a.wav\nb.wav\n"),
        ("a.wav -f vtt", "WEBVTT\n\n00:00:01.000 --> 00:00:02.500\na.wav\n"),
        ("a.wav -f pretty", "  00:00:01.000 --> 00:00:02.500  a.wav\n\n"),
    ],
)
def test_a_file_is_the_source_or_a_list(transcribe, line, expected):
    code, out, err = transcribe(line)
    assert (code, out[-len(expected) :]) == (0, expected), err


@pytest.mark.parametrize(("source", "named"), [("a.wav", "a.wav"), ("list", "a.wav, b.wav")])
def test_a_fault_is_told_of_the_recordings_speech(transcribe, monkeypatch, source, named):
    def faulty(*given):
        return add(given[0], replace(given[1], warnings=("omission",)))

    add = job.Diagnosis.add
    monkeypatch.setattr(job.Diagnosis, "add", faulty)
    assert f"seemed to leave out some of the speech ({named}); " in transcribe(source).err


def test_json_lines_have_segments(transcribe):
    record = json.loads(transcribe("a.wav -f jsonl")[1])
    assert record["segments"] == [{"start": 1, "end": 2.5, "text": "a.wav"}]


def test_the_outputs_name_chooses_subtitles(transcribe):
    Path("one").write_text("b.wav\n\n")
    for name, text in ("a.wav", "a.wav"), ("one", "b.wav"):
        transcribe(f"{name} -o out.SRT")
        assert [cue.content for cue in srt.parse(Path("out.SRT").read_text())] == [text]
    transcribe("a.wav -o out.SRT -f text")
    assert Path("out.SRT").read_text() == "a.wav\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("list -o out.srt", "one recording"),
        ("a.wav -f vtt -n 2", "leave out -n"),
        ("a.wav -o a.wav", "input"),
        ("list -o a.wav", "input"),
        ("a.wav --input-format paths", "is a recording, not text"),
    ],
)
def test_refusals_touch_no_file(transcribe, line, message):
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    code, _, err = transcribe(line)
    assert (code, message in err) == (2, True), err
    assert before == {path: path.read_bytes() for path in Path().glob("*.*")}


def test_each_long_recording_is_kept_for_resuming(transcribe, heard, monkeypatch):
    monkeypatch.setattr(job, "_RECORDED_BYTES", 1000)
    Path("fails").touch()
    assert transcribe("list -o out --resume")[0] == 3
    Path("fails").unlink()
    assert transcribe("list -o out --resume -f text")[0] == 0
    assert heard == Path("out").read_text().split() == ["a.wav", "b.wav"]


def test_a_finished_recording_is_not_decoded_again(transcribe, heard):
    assert [transcribe("a.wav -o a.vtt --resume")[0] for _ in range(2)] == [0, 0]
    assert heard == ["a.wav"]
    soundfile.write("a.wav", -speech(), RATE)
    assert "changed" in transcribe("a.wav -o a.vtt --resume")[2]


@pytest.mark.parametrize("line", ["a.wav", "a.mp3", "a.m4a", "list -f srt"])
def test_a_text_model_asks_for_a_speech_model(run, echo, line):
    if line.startswith("a.m"):
        encode(line, {"a.mp3": "mp3", "a.m4a": "aac"}[line], speech())
    code, _, err = run("decode", "-m", echo, *line.split())
    assert (code, "needs a speech model" in err) == (2, True), err


def test_content_tells_media_from_lists():
    Path("a.wav").rename("sound.txt")
    Path(encode("a.ts", "mp2", speech())).rename("stream")
    Image.new("RGB", (2, 2)).save("picture", "BMP")
    Path("page.mp4").write_text("<html>Not found</html>")
    Path("list.wav").write_text("b.wav\n")
    Path("wide").write_text("missing.wav\n", "utf-16")
    Path("latin").write_text("café.wav\n", "cp1252")
    names = ["sound.txt", "stream", "picture", "page.mp4", "list.wav", "wide", "latin"]
    assert [name for name in names if is_media(name, "utf-8")] == names[:4]


@pytest.mark.parametrize(("total", "steps", "shown"), [(1, 4, " 40%"), (3, 10, "1/3 lines")])
def test_the_bar_takes_fractions(total, steps, shown):
    with ProgressBar(True) as bar:
        bar.start(total)
        for _ in range(steps):
            bar.advance(0.1)
        with bar._bar.console.capture() as capture:
            bar._bar.console.print(bar._bar.get_renderable())
    assert shown in capture.get()
