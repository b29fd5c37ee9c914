"""Files that releases stored, kept in released/, still open whole."""

import json
import shutil
from pathlib import Path

import pytest

RELEASED = Path(__file__).parent / "released"
DATA = (RELEASED / "source.txt", "--ref", RELEASED / "reference.txt")
SWEEP = ("sweep-beam", *DATA, "--beams", 3, "--methods", "bp-norm", "--dtype", "float32")


def test_a_saved_cell_gives_its_old_row_with_the_old_columns_first(run, tmp_path):
    cells = shutil.copytree(RELEASED / "cells", tmp_path / "cells")
    (row,) = json.loads(run(*SWEEP, "--save", cells, "-f", "json").out)["rows"]
    (old,) = json.loads((RELEASED / "sweep.json").read_text())["rows"]
    assert list(row.items())[: len(old)] == list(old.items())


def test_a_sweep_report_is_a_baseline(run):
    assert run(*SWEEP, "--baseline", RELEASED / "sweep.json").code == 0
    code, _, err = run(*SWEEP, "--baseline", RELEASED / "sweep.json", "--max-length", 3)
    assert (code, "BLEU fell by" in err, "save it again" in err) == (1, True, True)


def test_json_lines_are_scored_and_measured(run):
    path = RELEASED / "decoded.jsonl"
    lists = [json.loads(line)["hypotheses"] for line in path.read_text("utf-8").splitlines()]
    logprobs = [one["logprob"] for own in lists for one in own if one["length"]]
    scores = run("score", path, "--dtype", "float32").out.split()
    assert list(map(float, scores)) == pytest.approx(logprobs, abs=1e-3)
    assert json.loads(run("diversity-stats", path, "-f", "json").out)["outputs"] == len(logprobs)


def test_a_killed_job_is_resumed(run, tmp_path):
    out = shutil.copytree(RELEASED / "job", tmp_path / "job") / "out.txt"
    command = "decode", DATA[0], "--dtype", "float32"
    code, _, err = run(*command, "-o", out, "--resume")
    assert (code, "resuming after 2" in err) == (0, True)
    assert out.read_text("utf-8") == run(*command).out
