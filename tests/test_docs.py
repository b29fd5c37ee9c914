"""The examples in the docs run as written."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest
import sentencepiece

from beamcli.cli.app import EXAMPLES
from tests.models.checkpoints import make_checkpoint

ROOT = Path(__file__).parents[1]
MEASUREMENTS = {"benchmarks.md"}
TESTED_APART = {"models.md", "python.md", "steering.md"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def shell(script, folder):
    launcher = f'beamcli() {{ {shlex.quote(sys.executable)} -m beamcli "$@"; }}'
    command = ["bash", "-euo", "pipefail", "-c", f"{launcher}\n{script}"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    streams = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    return subprocess.run(command, cwd=folder, env=environment, **streams)


def run_example(page, folder):
    examples = [block for block in blocks(page, "python") if "LogReward" not in block]  # no plugins
    (folder / "example.py").write_text("\n".join(examples), "utf-8")
    runpy.run_path(str(folder / "example.py"), run_name="__main__")


@pytest.mark.parametrize("page", ["docs/tour.md", "docs/python.md"])
def test_the_api_examples_translate(page, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_example(page, tmp_path)
    assert "Ich bin müde." in capsys.readouterr().out


@pytest.mark.slow
def test_the_custom_models_lead_to_archives_that_decode(tmp_path):
    with open(tmp_path / "spm.model", "wb") as file:
        sentences = iter(["Hello.", "How are you?"])
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=sentences, model_writer=file, model_type="char", minloglevel=2
        )
    (tmp_path / "example.py").write_text("\n".join(blocks("docs/models.md", "python")), "utf-8")
    commands = [f"{shlex.quote(sys.executable)} example.py", *blocks("docs/models.md", "sh")]
    done = shell("\n".join(commands), tmp_path)
    assert done.returncode == 0, done.stderr
    assert "fails the check" not in done.stderr


@pytest.mark.slow
def test_the_plugins_work_alike_as_objects_and_by_name(tmp_path):
    module, *examples = blocks("docs/python.md", "python")[-2:]
    (tmp_path / "mine.py").write_text(module, "utf-8")
    (tmp_path / "example.py").write_text("\n".join(examples), "utf-8")
    as_objects = shell(f"{shlex.quote(sys.executable)} example.py", tmp_path)
    assert as_objects.returncode == 0, as_objects.stderr
    by_name = shell("\n".join(blocks("docs/python.md", "sh")), tmp_path)
    assert by_name.returncode == 0, by_name.stderr
    assert by_name.stdout == as_objects.stdout

    ranked, without_commas, discouraged, reranked = by_name.stdout.splitlines()
    assert ranked == "Ich bin müde."
    assert "müde" in without_commas
    assert "," not in without_commas
    assert "Wagen" in discouraged
    assert reranked == "Wo ist der Bahnhof?"


@pytest.mark.slow
def test_the_steering_examples_obey(tmp_path):
    done = shell(blocks("docs/steering.md", "sh")[0], tmp_path)
    assert done.returncode == 0, done.stderr
    prefixed, banned, glossed, record = done.stdout.splitlines()
    assert prefixed.split()[0] == "Gestern"
    assert "Auto" not in banned
    assert "Wagen" in glossed
    assert json.loads(record)["page"] == 7


@pytest.mark.slow
def test_the_ci_recipe_passes_and_then_fails_on_a_worsened_setting(tmp_path):
    page = "docs/sweep-beam.md"
    (config,), (workflow,) = blocks(page, "toml"), blocks(page, "yaml")
    save, check = blocks(page, "sh")[-2:]
    assert f"- run: {check}" in workflow
    for name, copy in (("source.txt", "dev.en"), ("reference.txt", "dev.de")):
        (tmp_path / copy).write_bytes((ROOT / "tests/released" / name).read_bytes())
    (tmp_path / "beamcli.toml").write_text(config)
    passed = shell(save + check, tmp_path)
    assert passed.returncode == 0, passed.stderr

    (tmp_path / "beamcli.toml").write_text(f"max-length = 5\n{config}")
    failed = shell(check, tmp_path)
    assert failed.returncode == 1, failed.stderr
    assert "BLEU fell by" in failed.stderr
    assert "<failure" in (tmp_path / "gates.xml").read_text("utf-8")


@pytest.mark.slow
def test_the_filter_keeps_the_true_translation(tmp_path):
    script = blocks("docs/score.md", "sh")[0]
    spoilt = script.replace("# Keep", "sed -i '1a no tab\\n' pairs.tsv\n# Keep")
    done = shell(spoilt, tmp_path)
    assert done.returncode == 0, done.stderr
    assert "line 2 skipped" in done.stderr
    assert (tmp_path / "kept.tsv").read_text("utf-8") == "I am tired.\tIch bin müde.\n"


@pytest.mark.slow
def test_the_diverse_examples_give_translations(tmp_path):
    done = shell(blocks("docs/diverse.md", "sh")[0], tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("\n") == 7, done.stdout
    assert "Fenster" in done.stdout


@pytest.fixture
def workplace(tmp_path):
    """The files that the examples name. A folder stands in for each name on the hub."""
    people = {"I": "Ich", "Tom": "Tom", "He": "Er", "She": "Sie", "Mary": "Maria", "It": "Es"}
    states = {"old": "alt", "here": "hier", "sick": "krank", "cold": "kalt", "alone": "allein"}
    states |= {"tired": "müde", "young": "jung"}
    pairs = [(f"{a} was {b}.", f"{people[a]} war {states[b]}.") for a, b in product(people, states)]
    for side, language in enumerate(("en", "de")):
        for name, corpus in ("dev", pairs), ("news", pairs[:2]):
            text = "".join(f"{pair[side]}\n" for pair in corpus)
            (tmp_path / f"{name}.{language}").write_text(text, "utf-8")
    (tmp_path / "README.md").write_text("# I am tired.\n")
    lists = {
        "beam.jsonl": '{"id": %d, "source": "x", "hypotheses": [{"text": "Ich war alt."}]}',
        "diverse.jsonl": '{"id": %d, "source": "x", "hypotheses": [{"text": "Ich war da."}]}',
        "marian.nbest": "%d ||| Ich war alt. ||| F0= -1.5 ||| -0.3",
        "fairseq.out": "H-%d\t-0.3\tIch war alt.",
    }
    for name, line in lists.items():
        (tmp_path / name).write_text(f"{line % 0}\n{line % 1}\n")
    for name in ("google-t5/t5-small", "google/flan-t5-small"):
        (tmp_path / name).parent.mkdir()
        _, model, _ = make_checkpoint("mt5", tmp_path / name)
        task = {"prefix": "translate English to German: "}
        model.config.task_specific_params = {"translation_en_to_de": task}
        model.config.save_pretrained(tmp_path / name)
    return tmp_path


def scripts():
    """Installing is left to .ci/run."""
    examples = [line for name, lines in EXAMPLES.items() for line in lines if name != "serve"]
    yield pytest.param(
        ["echo '# I am tired.' > guide.md"]
        + [line for line in examples if not re.search("whisper|SmolLM", line)],  # no stand-ins
        id="--help",
    )
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))):
        commands = [block for block in blocks(page, "sh") if "pip install" not in block]
        if page.name == "sweep-beam.md":
            commands = commands[:-2]  # the CI recipe has its own test
        if commands and page.name not in MEASUREMENTS | TESTED_APART:
            yield pytest.param(commands, id=page.name)


@pytest.mark.slow
@pytest.mark.parametrize("script", list(scripts()))
def test_every_other_command_succeeds(script, workplace):
    done = shell("\n".join(script), workplace)
    assert done.returncode == 0, done.stderr
    assert done.stdout, done.stderr


def test_the_table_of_other_tools_names_only_our_real_flags(run):
    rows = re.findall(r"^\| `(-.*?)`", (ROOT / "docs/cli.md").read_text("utf-8"), re.M)
    flags = {word for row in rows for word in row.split() if word.startswith("-")}
    assert (
        flags - set(run("decode", "--help-all").out.replace(",", " ").replace("/", " ").split())
        == set()
    )


def test_the_links_lead_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("sample_models/*.md")):
        for name, anchor in re.findall(r"]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            assert anchor in anchors(target) if anchor else target.exists(), (page, name, anchor)
