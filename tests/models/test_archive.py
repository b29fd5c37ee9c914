import json
import zipfile

import pytest
import torch
from torch import Tensor

from tests.toy_models import EchoModel, save_toy

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")


def rewritten(archive, target, suffix, change):
    with zipfile.ZipFile(archive) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith(suffix) else old.read(name))
    return target


def with_metadata(archive, target, **changes):
    return rewritten(
        archive, target, "beamcli.json", lambda data: json.dumps(json.loads(data) | changes)
    )


def assert_refused(result, path, cause):
    assert result.code == 2, result.err
    assert result.out == ""
    assert result.err.count("\n") == 1, result.err
    assert str(path) in result.err
    assert cause in result.err


def test_plain_torch_opens_an_archive(transformer):
    extra = {"beamcli.json": ""}
    model = torch.jit.load(transformer, _extra_files=extra)
    assert json.loads(extra["beamcli.json"])["format_version"] == 1
    assert all(hasattr(model, name) for name in ("encode", "step", "step_beams"))


@pytest.mark.parametrize("name", ["missing.pt", "/no/such/model", "./missing", "sample:xx-yy"])
def test_a_missing_model(decode, name):
    assert_refused(decode("a", model=name), name, "there is no")


@pytest.mark.parametrize("share", [0, 0.5, 0.99])
def test_a_truncated_model(decode, echo, tmp_path, share):
    path, data = tmp_path / "cut.pt", echo.read_bytes()
    path.write_bytes(data[: int(len(data) * share)])
    assert_refused(decode("a", model=path), path, "cut short")


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"),
        lambda path: torch.save({"weight": torch.zeros(2)}, path),
        lambda path: torch.jit.save(torch.jit.script(torch.nn.Linear(2, 2)), path),
    ],
)
def test_a_foreign_file(decode, tmp_path, write):
    write(path := tmp_path / "foreign.pt")
    assert_refused(decode("a", model=path), path, "not a beamcli archive")


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        ("beamcli.json", "not valid"),
        ("tokenizer.json", "damaged"),
        ("data.pkl", "cannot be loaded"),
    ],
)
def test_a_damaged_part(decode, echo, tmp_path, part, cause):
    path = rewritten(echo, tmp_path / "bad.pt", part, lambda data: data[:20])
    assert_refused(decode("a", model=path), path, cause)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format_version": 3}, "upgrade beamcli"),
        ({"forbidden_ids": [1]}, "end token cannot be forbidden"),
        ({"end_id": "1"}, "whole numbers"),
        ({"end_id": 9999}, "beyond"),
        ({"config": {"width": 3}}, "disagree"),
    ],
)
def test_unusable_metadata(decode, transformer, tmp_path, changes, cause):
    path = with_metadata(transformer, tmp_path / "bad.pt", **changes)
    assert_refused(decode("a", model=path), path, cause)


def test_a_model_without_the_contract(decode, tmp_path):
    path = save_toy(tmp_path / "linear.pt", torch.nn.Linear(2, 2))
    assert_refused(decode("a", model=path), path, "no `encode`")


class ExtraDimension(torch.nn.Module):
    def encode(self, source: Tensor, mask: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        return [source], [source]

    def step(
        self, tokens: Tensor, position: Tensor, memory: list[Tensor], state: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        return torch.zeros(len(tokens), 1, 5), state


def test_a_broken_contract_is_not_blamed_on_a_line(decode, tmp_path):
    path = save_toy(tmp_path / "wrong.pt", ExtraDimension())
    code, out, err = decode("a", "--on-error", "skip", "-q", model=path)
    assert "breaks its contract" in err
    assert code == 2, err
    assert out == ""


def test_the_rebuilt_and_the_stored_program_decode_alike(decode, transformer, tmp_path):
    stored = with_metadata(transformer, tmp_path / "stored.pt", architecture=None)
    lines = "a b c\nd\nb b a é c d\n"
    assert decode(lines, "-n", 5, model=stored) == decode(lines, "-n", 5, model=transformer)


def test_the_archives_prompt_is_the_default(decode, tmp_path):
    path = save_toy(tmp_path / "prompted.pt", EchoModel(), prompt="d ")
    assert decode("a", model=path).out == "d a\n"
    assert decode("a", "--prompt", "", model=path).out == "a\n"
