"""The examples in the docs run as written."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import sentencepiece

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def shell(script, folder):
    own = f'beamcli() {{ {shlex.quote(sys.executable)} -m beamcli "$@"; }}'
    command = ["bash", "-euo", "pipefail", "-c", f"{own}\n{script}"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def run_example(page, folder):
    (folder / "example.py").write_text("\n".join(blocks(page, "python")), "utf-8")
    runpy.run_path(str(folder / "example.py"), run_name="__main__")


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_api_examples_translate(page, tmp_path, capsys):
    run_example(page, tmp_path)
    assert "Ich bin müde." in capsys.readouterr().out


def test_the_own_model_page_leads_to_two_archives_that_decode(tmp_path):
    with open(tmp_path / "spm.model", "wb") as file:
        sentences = iter(["Hello.", "How are you?"])
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=sentences, model_writer=file, model_type="char", minloglevel=2
        )
    (tmp_path / "example.py").write_text("\n".join(blocks("docs/own-model.md", "python")), "utf-8")
    commands = [f"{shlex.quote(sys.executable)} example.py", *blocks("docs/own-model.md", "sh")]
    done = shell("\n".join(commands), tmp_path)
    assert (done.returncode, "fails the check" in done.stderr) == (0, False), done.stderr


def test_the_steering_examples_obey(tmp_path):
    done = shell(blocks("docs/steering.md", "sh")[0], tmp_path)
    prefixed, banned, glossed, record = done.stdout.splitlines()
    assert (prefixed.split()[0], "Auto" in banned, "Wagen" in glossed) == ("Gestern", False, True)
    assert json.loads(record)["page"] == 7


def test_the_ci_recipe_passes_and_then_fails_on_a_worsened_setting(tmp_path):
    (config,), (workflow,) = blocks("docs/ci.md", "toml"), blocks("docs/ci.md", "yaml")
    save, check = blocks("docs/ci.md", "sh")
    assert f"- run: {check}" in workflow
    for name, copy in (("source.txt", "dev.en"), ("reference.txt", "dev.de")):
        (tmp_path / copy).write_bytes((ROOT / "tests/released" / name).read_bytes())
    (tmp_path / "beamcli.toml").write_text(config)
    passed = shell(save + check, tmp_path)
    assert passed.returncode == 0, passed.stderr

    (tmp_path / "beamcli.toml").write_text(f"max-length = 5\n{config}")
    failed = shell(check, tmp_path)
    assert (failed.returncode, "BLEU fell by" in failed.stderr) == (1, True)
    assert "<failure" in (tmp_path / "gates.xml").read_text("utf-8")


def test_the_filter_keeps_the_true_translation(tmp_path):
    script = blocks("docs/score.md", "sh")[0]
    spoilt = script.replace("# Keep", "sed -i '1a no tab\\n' pairs.tsv\n# Keep")
    done = shell(spoilt, tmp_path)
    assert (done.returncode, "line 2 skipped" in done.stderr) == (0, True), done.stderr
    assert (tmp_path / "kept.tsv").read_text("utf-8") == "I am tired.\tIch bin müde.\n"


def test_the_diverse_examples_give_translations(tmp_path):
    done = shell(blocks("docs/diverse.md", "sh")[0], tmp_path)
    assert (done.returncode, done.stdout.count("\n"), "Fenster" in done.stdout) == (0, 7, True)
