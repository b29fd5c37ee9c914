"""The released flags, config keys and Python names stay. Adding to them is free.

Run as a script, this prints the snapshot of the beamcli that Python imports.
"""

import dataclasses
import inspect
import json
import re
from pathlib import Path

import pytest
import typer

import beamcli
from beamcli.cli.app import app
from beamcli.search.methods import METHODS

SNAPSHOT = Path(__file__).parent / "released" / "interface.json"
# Users get instances of these from a call, and never make them.
RETURNED_CLASSES = {"Calibration", "Decoder", "DiversityReport", "SweepReport"}
PROTOCOL_METHODS = {"__enter__", "__exit__"}
REQUIRED, ANY_DEFAULT = "required", "optional"


def commands():
    root = typer.main.get_command(app)
    return {"beamcli": root, **root.commands}


def describe_command(command):
    flags, arguments = {}, []
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            arguments.append("several" if parameter.nargs == -1 else "single")
            continue
        for spelling in (*parameter.opts, *parameter.secondary_opts):
            traits = ["switch" if parameter.is_flag else "value"]
            traits += ["repeatable"] if parameter.multiple else []
            traits += ["negation"] if spelling in parameter.secondary_opts else []
            traits += [f"${parameter.envvar}"] if parameter.envvar else []
            flags[spelling] = " ".join(traits)
    synonyms = [
        " ".join((*parameter.opts, *parameter.secondary_opts))
        for parameter in command.params
        if len(parameter.opts) + len(parameter.secondary_opts) > 1
    ]
    return {"arguments": arguments, "flags": flags, "synonyms": synonyms}


def config_keys(command):
    spellings = [spelling for parameter in command.params for spelling in parameter.opts]
    keys = [spelling.removeprefix("--") for spelling in spellings if len(spelling) > 2]
    return [key for key in keys if key not in ("config", "help-all")]


def describe_default(default):
    if default is inspect.Parameter.empty:
        return REQUIRED
    is_opaque = callable(default) or repr(default) == "<factory>"
    return ANY_DEFAULT if is_opaque else repr(default)


def describe_parameters(function):
    """`**keywords` is left out, and the name of `*arguments`: no caller can depend on them."""
    described = {"positional": [], "variadic": False, "defaults": {}}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            described["variadic"] = True
        elif parameter.kind is not parameter.VAR_KEYWORD and name != "self":
            if parameter.kind is not parameter.KEYWORD_ONLY:
                described["positional"].append(name)
            if parameter.kind is not parameter.POSITIONAL_ONLY:
                described["defaults"][name] = describe_default(parameter.default)
    return described


def field_names(exported):
    is_dataclass = dataclasses.is_dataclass(exported)
    return [field.name for field in dataclasses.fields(exported)] if is_dataclass else []


def member_names(exported):
    """Some attributes exist only on an instance."""
    if exported is beamcli.Decoder:
        names = dir(beamcli.load(device="cpu"))
    elif issubclass(exported, Exception):
        names = {*dir(exported("message"))} - {*dir(Exception)}
    else:
        names = {*dir(exported), *field_names(exported)}
    return sorted(name for name in names if not name.startswith("_") or name in PROTOCOL_METHODS)


def describe_name(name):
    exported = getattr(beamcli, name)
    if not inspect.isclass(exported):
        return {"calls": {name: describe_parameters(exported)} if callable(exported) else {}}
    members = member_names(exported)
    calls = {} if name in RETURNED_CLASSES else {name: describe_parameters(exported)}
    for member in members:
        if inspect.isfunction(getattr(exported, member, None)) and member not in PROTOCOL_METHODS:
            calls[member] = describe_parameters(getattr(exported, member))
    bases = [base.__name__ for base in exported.__mro__[1:]]
    return {
        "bases": [base for base in bases if base in (*beamcli.__all__, "Exception")],
        "fields": field_names(exported),
        "attributes": [member for member in members if member not in calls],
        "calls": calls,
    }


def snapshot():
    described = {name: describe_command(command) for name, command in commands().items()}
    export_keys = [key.replace("-", "_") for key in config_keys(commands()["export"])]
    return {
        "commands": described,
        "config": {
            name: config_keys(command)
            for name, command in commands().items()
            if "--config" in described[name]["flags"]
        },
        "python": {name: describe_name(name) for name in beamcli.__all__},
        "export_keywords": [key for key in export_keys if key not in ("source", "output", "quiet")],
    }


RELEASED = snapshot() if __name__ == "__main__" else json.loads(SNAPSHOT.read_text())


@pytest.mark.parametrize("name", RELEASED["commands"])
def test_a_command_keeps_its_flags(name):
    released, current = RELEASED["commands"][name], describe_command(commands()[name])
    assert current["arguments"][: len(released["arguments"])] == released["arguments"]
    for spelling, traits in released["flags"].items():
        assert spelling in current["flags"]
        assert current["flags"][spelling].split()[0] == traits.split()[0], spelling
        assert {*traits.split()} <= {*current["flags"][spelling].split()}, spelling
    for spellings in released["synonyms"]:
        assert any({*spellings.split()} <= {*now.split()} for now in current["synonyms"]), spellings


@pytest.mark.parametrize("name", RELEASED["commands"])
@pytest.mark.parametrize("flag", ["-h", "--help"])
def test_a_command_has_help(run, name, flag):
    code, out, err = run(flag) if name == "beamcli" else run(name, flag)
    assert code == 0, err
    assert "Usage" in out


def test_decodes_help_names_every_ranking_method(run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")  # or a name might be broken at its hyphen
    out = run("decode", "--help").out
    assert not set(METHODS) - set(re.findall(r"[\w-]+", out)), out


@pytest.mark.parametrize("name", RELEASED["config"])
def test_a_command_keeps_its_config_keys(run, decode, tmp_path, name):
    """Any command checks the keys of every table, but uses the values of its own alone."""
    config = tmp_path / "beamcli.toml"

    def read_table(keys):
        config.write_text(f"[{name}]\n" + "".join(f"{key} = 1\n" for key in keys))
        if name == "decode":
            return run("diversity-stats", SNAPSHOT.with_name("decoded.jsonl"), "--config", config)
        return decode("a\n", "--config", config)

    for separator in "-_":
        code, _, err = read_table(key.replace("-", separator) for key in RELEASED["config"][name])
        assert code == 0, err
    code, _, err = read_table(["nonsense"])
    assert "nonsense" in err
    assert code == 2, err


def check_call(label, released, current):
    assert current["positional"][: len(released["positional"])] == released["positional"], label
    if released["variadic"]:
        assert current["variadic"], label
        assert current["positional"] == released["positional"], label
    for parameter, default in released["defaults"].items():
        assert parameter in current["defaults"], label
        if default == ANY_DEFAULT:
            assert current["defaults"][parameter] != REQUIRED, f"{label}({parameter})"
        elif default != REQUIRED:
            assert current["defaults"][parameter] == default, f"{label}({parameter})"
    for parameter in current["defaults"].keys() - released["defaults"].keys():
        assert current["defaults"][parameter] != REQUIRED, f"{label}({parameter}) is new"


@pytest.mark.parametrize("name", RELEASED["python"])
def test_a_python_name_keeps_its_members_and_parameters(name):
    assert name in beamcli.__all__
    released, current = RELEASED["python"][name], describe_name(name)
    for kind, members in released.items():
        assert {*members} - {*current[kind]} == set(), f"{name} has lost these {kind}"
    for call, parameters in released["calls"].items():
        check_call(call, parameters, current["calls"][call])


@pytest.mark.parametrize("keyword", RELEASED["export_keywords"])
def test_export_keeps_its_keywords(tmp_path, keyword):
    """An unknown keyword would be a TypeError."""
    values = {"source_marks": "both", "time_first": True, "encoding": "latin-1"}
    values |= dict.fromkeys(["tokenizer", "target_tokenizer"], tmp_path / "words.txt")
    keywords = {"tokenizer": values["tokenizer"], keyword: values.get(keyword, 8)}
    with pytest.raises(beamcli.BeamcliError, match=r"missing\.pt"):
        beamcli.export(tmp_path / "missing.pt", tmp_path / "out.pt", **keywords)


if __name__ == "__main__":
    print(json.dumps(RELEASED, indent=1))
