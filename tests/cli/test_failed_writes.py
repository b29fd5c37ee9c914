"""A write that fails gives one message and exit code 3, and leaves the older file and no other."""

import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest


@contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "export sample:en-de -o old.safetensors",
        "export model.safetensors -o old.pt",
        "score --source in --target in --summary -f json -o old.json",
        "sweep-beam in --beams 1 --methods raw -f json -o old.json",
        "sweep-beam in --ref in --beams 1 --methods raw --min-bleu 0 --junit old.xml",
        "diversity-stats in -n 1 -o old.txt",
        "diversity-stats in -n 1 --per-sentence -f json -o old.json",
        "info -o old.txt",
        "decode in --input-format markdown -o old.md",
    ],
)
def test_the_older_file_is_untouched(line, tmp_path, run, monkeypatch):
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)
    Path("in").write_text("I am tired.\n\n" * 9)
    assert run("export", "sample:en-de", "-o", "model.safetensors").code == 0
    (old := Path(line.split()[-1])).write_text("earlier work")
    before = sorted(folder.iterdir())
    with files_of_at_most(64):
        command = [sys.executable, "-B", "-m", "beamcli", *line.split(), "-q"]
        environment = {"PYTHONPATH": str(Path(__file__).parents[2])}
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 3, done.stderr
    assert done.stderr.count("\n") == 1, done.stderr
    assert f"cannot write {old}" in done.stderr
    assert old.read_text() == "earlier work"
    assert sorted(folder.iterdir()) == before


def test_a_report_keeps_its_link_and_its_mode(run, tmp_path):
    (real := tmp_path / "real").write_text("earlier work")
    real.chmod(0o640)
    (link := tmp_path / "link").symlink_to(real)
    assert run("info", "-o", link).code == 0
    assert link.is_symlink()
    assert real.read_text() == run("info").out
    assert real.stat().st_mode & 0o777 == 0o640
