"""--help is short, and no flag is lost by that."""

import re
import shlex

import pytest
import typer

from beamcli.cli.app import EXAMPLES, app

COMMANDS = typer.main.get_command(app).commands


def listed(text):
    """The flags in the left column, and not those that a description names."""
    columns = re.findall(r"^  (-.*?)(?:  |$)", text, re.M)
    return {word for column in columns for word in re.split("[, ]", column) if word[:1] == "-"}


@pytest.mark.parametrize("name", EXAMPLES)
def test_help_is_short_and_has_examples(run, monkeypatch, name):
    monkeypatch.setenv("COLUMNS", "100")
    out = run(name, "--help").out
    assert len(out.splitlines()) <= 70
    assert max(map(len, out.splitlines())) <= 100
    assert all(example in out for example in EXAMPLES[name])
    required = {entry.opts[0] for entry in COMMANDS[name].params if entry.required}
    assert {"--help-all", *(flag for flag in required if flag[0] == "-")} <= listed(out)


@pytest.mark.parametrize("name", EXAMPLES)
def test_help_all_has_every_flag(run, name):
    code, out, err = run(name, "--help-all")
    assert code == 0, err
    spellings = {s for entry in COMMANDS[name].params for s in entry.opts + entry.secondary_opts}
    assert listed(out) == {"-h", "--help", *(flag for flag in spellings if flag[0] == "-")}


def test_a_rare_flag_is_still_suggested_and_completed(run):
    assert "--sibling-penalty" not in run("decode", "--help").out
    assert "--sibling-penalty" in run("decode", "--sibling-penalti", "1").err
    context = COMMANDS["decode"].make_context("decode", [], resilient_parsing=True)
    offers = COMMANDS["decode"].shell_complete(context, "--sib")
    assert [offer.value for offer in offers] == ["--sibling-penalty"]


@pytest.mark.parametrize("example", [line for lines in EXAMPLES.values() for line in lines])
def test_an_example_has_only_real_flags(example):
    for command in example.split(" | "):
        program, name, *arguments = shlex.split(command)
        if program == "beamcli":
            assert COMMANDS[name].make_context(name, arguments).args == []


def test_several_files_are_told_to_come_as_a_list(run, tmp_path):
    code, out, err = run("decode", "a.mp3", "b.mp3")
    assert (code, out) == (2, "")
    assert "ls *.mp3 | beamcli decode --input-format paths" in err

    (tmp_path / "a.txt").write_text("I am tired.\n")
    (tmp_path / "list").write_text(f"{tmp_path / 'a.txt'}\n" * 2)
    code, out, err = run("decode", tmp_path / "list", "--input-format", "paths")
    assert (code, out) == (0, "Ich bin müde.\n" * 2), err
