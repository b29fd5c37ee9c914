"""Files that releases stored, kept in released/, still open whole and go on."""

import gzip
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
import safetensors.torch
import srt

import beamcli
from tests.io.recordings import save_speech

RELEASED = Path(__file__).parent / "released"
DATA = (RELEASED / "source.txt", "--ref", RELEASED / "reference.txt")
SWEEP = ("sweep-beam", *DATA, "--beams", 3, "--methods", "bp-norm", "--dtype", "float32")

SAMPLES = RELEASED / "9611090"
COMMANDS = json.loads((SAMPLES / "commands.json").read_text())
ARCHIVES, REPORTS, JOBS = (
    {name: shlex.split(command) for name, command in COMMANDS[kind].items()}
    for kind in ("archives", "reports", "jobs")
)
HUB_JOBS = [name for name in JOBS if name.startswith("hub")]
TOLERANCE = 0.002  # another processor rounds otherwise


def test_a_saved_cell_gives_its_old_row_with_the_old_columns_first(run, tmp_path):
    cells = shutil.copytree(RELEASED / "cells", tmp_path / "cells")
    (row,) = json.loads(run(*SWEEP, "--save", cells, "-f", "json").out)["rows"]
    (old,) = json.loads((RELEASED / "sweep.json").read_text())["rows"]
    assert list(row.items())[: len(old)] == list(old.items())


def test_a_sweep_report_is_a_baseline(run):
    code, _, err = run(*SWEEP, "--baseline", RELEASED / "sweep.json")
    assert code == 0, err
    code, _, err = run(*SWEEP, "--baseline", RELEASED / "sweep.json", "--max-length", 3)
    assert "BLEU fell by" in err
    assert "save it again" in err
    assert code == 1, err


@pytest.mark.parametrize("name", ["decoded.jsonl", "9611090/beam.jsonl", "9611090/diverse.jsonl"])
def test_json_lines_are_scored_and_measured(run, name):
    path = RELEASED / name
    hypotheses = [entry for record in records(path) for entry in record["hypotheses"]]
    logprobs = [hypothesis["logprob"] for hypothesis in hypotheses if hypothesis["length"]]
    scores = run("score", path, "--dtype", "float32").out.split()
    assert list(map(float, scores)) == pytest.approx(logprobs, abs=1e-3)
    assert json.loads(run("diversity-stats", path, "-f", "json").out)["outputs"] == len(logprobs)


def test_a_killed_job_is_resumed(run, tmp_path):
    out = shutil.copytree(RELEASED / "job", tmp_path / "job") / "out.txt"
    command = "decode", DATA[0], "--dtype", "float32"
    code, _, err = run(*command, "-o", out, "--resume")
    assert "resuming after 2" in err
    assert code == 0, err
    assert out.read_text("utf-8") == run(*command).out


@pytest.fixture
def samples(request, tmp_path, monkeypatch):
    """A copy of the samples as the current folder, since their commands have relative paths."""
    folder = shutil.copytree(getattr(request, "param", SAMPLES), tmp_path / "samples")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def succeed(run, samples):
    def succeed(*arguments):
        done = run(*arguments)
        assert done.code == 0, done.err
        return done

    return succeed


@pytest.fixture(params=["old cache", "empty cache"])
def hub(request, samples, monkeypatch):
    """A mock of the hub, which serves the checkpoint in `hub.latest` under any name."""
    (checkpoint,) = (samples / "hub").iterdir()
    hub = SimpleNamespace(latest=checkpoint)

    def download(name, revision=None, **_):
        return str(checkpoint.with_name(revision) if revision else hub.latest)

    def file_metadata(url, **_):
        return SimpleNamespace(commit_hash=hub.latest.name)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", file_metadata)
    monkeypatch.setenv("BEAMCLI_CACHE", str(samples / "cache"))
    if request.param == "empty cache":
        shutil.rmtree(samples / "cache")
    return hub


def publish_other_weights(hub, name="decoder.final_layer_norm.weight"):
    hub.latest = shutil.copytree(hub.latest, hub.latest.with_name("b" * 40))
    weights = safetensors.torch.load((hub.latest / "model.safetensors").read_bytes())
    weights[name] = weights[name] + 0.5
    safetensors.torch.save_file(weights, hub.latest / "model.safetensors", {"format": "pt"})


def records(path):
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def check_same(found, released, place="record"):
    """Equal but for rounding, and for keys that were added since."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert key in found, place
            check_same(found[key], value, f"{place}.{key}")
    elif isinstance(released, list):
        assert len(found) == len(released), place
        for index, value in enumerate(released):
            check_same(found[index], value, f"{place}[{index}]")
    elif isinstance(released, float):
        assert found == pytest.approx(released, abs=TOLERANCE, rel=1e-4), place
    else:
        assert found == released, place


def released_report(name):
    report = json.loads((SAMPLES / name).read_text("utf-8"))
    for part in report.get("files", [report]):
        part.pop("signature", None)  # it names versions and the device
    return report


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive_decodes_and_scores_as_it_did(succeed, name):
    command, released = ARCHIVES[name], records(f"{name}.jsonl")
    check_same(list(map(json.loads, succeed(*command, "--plain").out.splitlines())), released)
    archive = command[command.index("-m") + 1]
    scores = succeed("score", f"{name}.jsonl", "-m", archive, "--dtype", "float32").out.split()
    hypotheses = [entry for record in released for entry in record["hypotheses"] if entry["length"]]
    check_same(list(map(float, scores)), [hypothesis["logprob"] for hypothesis in hypotheses])
    succeed("info", archive, "--check")


def test_a_calibrated_archive_keeps_its_predictor_and_defaults(succeed):
    described = json.loads(succeed("info", "calibrated.pt", "-f", "json").out)
    assert described["length_predictor"]
    assert described["prompt"] == "d "
    assert beamcli.load("calibrated.pt").default_method == "bp-norm"


def test_an_archive_keeps_its_hash(samples):
    (archive,) = Path("cache").iterdir()
    signature = json.loads(Path("sweep-hub.json").read_text())["signature"]
    assert beamcli.load(archive).model_hash == signature["model"]


@pytest.mark.parametrize("name", ["diversity.json", "diversity-two.json", "summary.json"])
def test_a_report_is_made_again(succeed, name):
    check_same(json.loads(succeed(*REPORTS[name], "-f", "json").out), released_report(name))


@pytest.mark.parametrize(
    "name",
    ["sweep.json", "sweep-lists.json", "diversity.json", "diversity-two.json", "summary.json"],
)
def test_a_report_passes_as_its_own_baseline(succeed, name):
    succeed(*REPORTS[name], "--baseline", name, "--max-drop", 0.1, "--junit", "gates.xml")
    assert "<testcase" in Path("gates.xml").read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "worsening", "figure"),
    [
        ("sweep.json", ["--max-length", 3, "--save", "other-cells"], "BLEU fell by"),
        ("diversity.json", ["-n", 1], "fell by"),
        ("summary.json", ["--prompt", "Tom said no. "], "perplexity rose by"),
    ],
)
def test_a_baseline_catches_a_worse_setting(run, samples, name, worsening, figure):
    code, _, err = run(*REPORTS[name], *worsening, "--baseline", name, "--max-drop", 0.1)
    assert figure in err
    assert "paired bootstrap" in err
    assert code == 1, err


def test_a_file_of_answers_is_found_counted_and_extended(succeed, samples):
    command = [sys.executable, "-m", "beamcli", *REPORTS["preference.json"], "-f", "json"]
    environment = os.environ | {"PYTHONPATH": str(Path(beamcli.__file__).parents[1])}
    (answers,) = samples.glob("answers-*.jsonl")
    before = records(answers)
    report = subprocess.check_output(command, input=b"", env=environment)
    check_same(json.loads(report), released_report("preference.json"))
    subprocess.check_output(command, input=b"t\nq\n", env=environment)
    assert records(answers)[:-1] == before


def check_cells_are_reused(succeed, name):
    """A cell that was decoded again would have another speed."""
    command = REPORTS[name]
    folder = command[command.index("--save") + 1]
    released = released_report(name)
    if len(released["rows"]) == 1:
        del released["verdict"]  # it advised the only cell that there was
    check_same(json.loads(succeed(*command, "-f", "json").out), released)
    saved = contents(folder)
    succeed(*command, "--beams", command[command.index("--beams") + 1] + ",2")
    assert contents(folder).items() > saved.items()


@pytest.mark.parametrize("name", ["sweep.json", "sweep-lists.json"])
def test_a_sweep_goes_on_from_its_saved_cells(succeed, name):
    check_cells_are_reused(succeed, name)


def test_a_sweep_of_a_hub_model_goes_on_from_its_saved_cell(succeed, hub):
    check_cells_are_reused(succeed, "sweep-hub.json")


def test_a_saved_cell_of_a_hub_model_is_refused_for_other_weights(run, hub):
    publish_other_weights(hub)
    code, _, err = run(*REPORTS["sweep-hub.json"])
    assert "another model" in err
    assert code == 2, err
    assert contents("hub-cells") == contents(SAMPLES / "hub-cells")


def check_job_goes_on(succeed, name, command=None):
    """What was done stays, to the byte. The rest is that of an unbroken run on this processor."""
    output, command = Path("jobs", name), [*(command or JOBS[name]), "--threads", 1]
    unpack = gzip.decompress if name.endswith(".gz") else bytes
    mark = json.loads(Path(f"{output}.resume").read_text())["mark"]
    done = unpack(output.read_bytes()[: mark["size"]])
    assert f"resuming after {mark['records']}" in succeed(*command, "-o", output, "--resume").err
    as_begun = ["--plain"] * (command[0] == "decode")
    lines = succeed(*command, *as_begun).out.encode().splitlines(keepends=True)
    rest = b"".join(lines[done.count(b"\n") :])
    assert rest.strip()
    assert unpack(output.read_bytes()).decode() == (done + rest).decode()
    assert "was finished" in succeed(*command, "-o", output, "--resume").err


@pytest.mark.parametrize("name", [name for name in JOBS if name not in HUB_JOBS])
def test_an_unfinished_job_goes_on(succeed, name):
    check_job_goes_on(succeed, name)


@pytest.mark.parametrize("name", HUB_JOBS)
def test_an_unfinished_job_on_a_hub_model_goes_on(succeed, hub, name):
    check_job_goes_on(succeed, name)


def check_job_is_refused(run, name, flags, cause):
    code, _, err = run(*JOBS[name], *flags, "-o", f"jobs/{name}", "--resume")
    assert f"{cause} changed" in err
    assert code == 2, err
    assert contents("jobs") == contents(SAMPLES / "jobs")


@pytest.mark.parametrize("name", HUB_JOBS)
def test_an_unfinished_job_on_a_hub_model_is_refused_for_other_weights(run, hub, name):
    publish_other_weights(hub)
    check_job_is_refused(run, name, [], "the model")


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("steered.jsonl.gz", ["--format", "moses"]),
        ("steered.jsonl.gz", ["--shard", "1/2"]),
        ("steered.jsonl.gz", ["--ban", "Maria"]),
        ("steered.jsonl.gz", ["--ban-file", "reference.de"]),
        ("scores.csv", ["--alpha", 1]),
        ("reranked.txt", ["--n-best", 3]),
    ],
)
def test_an_unfinished_job_is_refused_for_another_option(run, samples, name, flags):
    check_job_is_refused(run, name, flags, flags[0])


SECOND = RELEASED / "c19d9c8"
SECOND_COMMANDS = json.loads((SECOND / "commands.json").read_text())


@pytest.mark.parametrize("name", SECOND_COMMANDS["jobs"])
def test_a_job_from_before_the_new_defaults_ends_as_it_began(run, tmp_path, monkeypatch, name):
    monkeypatch.chdir(shutil.copytree(SECOND, tmp_path / "samples"))
    command = [*shlex.split(SECOND_COMMANDS["jobs"][name]), "-o", f"jobs/{name}", "--resume"]
    assert run(*command, "--no-plain").code == 2
    assert "resuming after" in run(*command).err
    assert Path("jobs", name).read_bytes() == Path("whole", name).read_bytes()
    for flags in [], ["--plain"]:  # its state is now in the new format
        assert "was finished" in run(*command, *flags).err


def test_a_new_job_is_not_resumed_with_another_treatment(decode, tmp_path):
    flags = "-o", tmp_path / "out", "--resume"
    assert decode("a\n", *flags, "--plain").code == 0
    assert "--plain changed" in decode("a\n", *flags).err


def test_a_cell_from_before_the_new_defaults_is_reused(run, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SECOND, tmp_path / "samples"))
    (row,) = json.loads(run(*shlex.split(SECOND_COMMANDS["sweep"]), "-f", "json").out)["rows"]
    assert [row] == json.loads(Path("sweep.json").read_text())["rows"]


SPEECH = RELEASED / "c19d9c8-speech"
SPEECH_COMMANDS = json.loads((SPEECH / "commands.json").read_text())
of_whisper = pytest.mark.parametrize("samples", [SPEECH], indirect=True, ids=["whisper"])


@pytest.mark.slow
@of_whisper
@pytest.mark.parametrize("hub", ["empty cache"], indirect=True)
def test_an_archive_of_whisper_still_runs_on_transformers(succeed, hub):
    command = shlex.split(SPEECH_COMMANDS["exported"])
    found = succeed(*command, "--plain").out.split("\n")[:-1]
    check_same(list(map(json.loads, found)), records("exported.jsonl"))
    save_speech("talk.wav", [1, 5], 7)
    subtitles = succeed("decode", "talk.wav", "-m", "whisper.safetensors", "-f", "srt").out
    assert {cue.start.seconds // 4 for cue in srt.parse(subtitles)} == {0, 1}


@of_whisper
@pytest.mark.parametrize("name", SPEECH_COMMANDS["jobs"])
def test_an_unfinished_job_on_whisper_goes_on(succeed, hub, name):
    check_job_goes_on(succeed, name, shlex.split(SPEECH_COMMANDS["jobs"][name]))


@of_whisper
def test_a_saved_cell_of_whisper_is_reused(succeed, hub):
    (row,) = json.loads(succeed(*shlex.split(SPEECH_COMMANDS["sweep"]), "-f", "json").out)["rows"]
    assert [row] == json.loads(Path("sweep.json").read_text())["rows"]


@of_whisper
@pytest.mark.parametrize("hub", ["old cache"], indirect=True)
def test_what_whisper_stored_is_refused_for_other_weights(run, hub):
    publish_other_weights(hub, "model.decoder.layer_norm.weight")
    job = *shlex.split(SPEECH_COMMANDS["jobs"]["out.jsonl"]), "-o", "jobs/out.jsonl", "--resume"
    assert "the model changed" in run(*job).err
    assert "another model" in run(*shlex.split(SPEECH_COMMANDS["sweep"])).err
    assert contents("jobs") == contents(SPEECH / "jobs")
