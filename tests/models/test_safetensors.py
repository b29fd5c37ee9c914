"""Archives without code, and the cache that holds them."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import huggingface_hub
import pytest
import safetensors.torch
import torch

import beamcli
from beamcli.models.predictor import LengthPredictor
from beamcli.store.locate import open_archive
from beamcli.store.upgrades import former_hash
from tests.models.test_archive import assert_refused
from tests.models.test_t5 import make_checkpoint
from tests.toy_models import random_transformer, save_toy

LINES = ["a b c", "d", "b b a é c d"]


def hypotheses(model):
    return [result.hypotheses for result in beamcli.load(model, device="cpu").decode(LINES)]


@pytest.fixture
def folder(tmp_path):
    make_checkpoint(tmp_path / "t5")
    return tmp_path / "t5"


@pytest.fixture
def weights(tmp_path):
    return save_toy(tmp_path / "toy.safetensors", random_transformer(), length_ratio=1.5)


def test_a_checkpoint_converts_and_decodes_without_torchscript(folder, tmp_path, monkeypatch):
    beamcli.export(folder, tmp_path / "scripted.pt")
    expected = hypotheses(tmp_path / "scripted.pt")
    for name in ("load", "save", "script"):
        monkeypatch.delattr(torch.jit, name)
    beamcli.export(folder, tmp_path / "out.safetensors")
    assert hypotheses(folder) == expected
    assert hypotheses(tmp_path / "out.safetensors") == expected


@pytest.mark.slow
def test_export_turns_each_format_into_the_other(transformer, tmp_path, run):
    archive, predictor = open_archive(str(transformer)), LengthPredictor(16, 4)
    paths = [tmp_path / name for name in ("a.pt", "b.safetensors", "c.pt")]
    archive.save_as(paths[0], replace(archive.metadata, length_predictor=True), predictor)
    for source, output in pairwise(paths):
        assert run("export", source, "-o", output) == (0, "", "")
        written = open_archive(str(output))
        assert written.metadata == open_archive(str(source)).metadata
        assert written.load_predictor().to_bytes() == predictor.to_bytes()
        assert hypotheses(output) == hypotheses(source)
    assert "also an input" in run("export", paths[1], "-o", paths[1]).err


def test_a_model_with_code_cannot_become_safetensors(run, tmp_path):
    code, _, err = run("export", "sample:zh-en", "-o", tmp_path / "out.safetensors")
    assert "code of its own" in err
    assert code == 2, err
    assert list(tmp_path.iterdir()) == []


def test_the_hash_follows_the_content_alone(weights, tmp_path):
    def hash_of(model, **settings):
        return open_archive(str(save_toy(tmp_path / "x.safetensors", model, **settings))).hash

    original, changed = open_archive(str(weights)).hash, random_transformer()
    changed.decoder_norm.weight[3] += 1
    assert open_archive(str(shutil.copy(weights, tmp_path / "copy"))).hash == original
    assert hash_of(random_transformer(), length_ratio=1.5) == original
    assert hash_of(random_transformer(), length_ratio=1.6) != original
    assert hash_of(changed, length_ratio=1.5) != original


def test_the_file_is_ordinary_safetensors_with_ordinary_permissions(weights, tmp_path):
    stored = safetensors.torch.load_file(weights)
    assert torch.equal(stored["embedding"], random_transformer().embedding)
    (tmp_path / "plain").touch()
    assert weights.stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_loaded_model_outlives_its_file(weights):
    expected, decoder = hypotheses(weights), beamcli.load(weights, device="cpu")
    weights.unlink()
    assert [result.hypotheses for result in decoder.decode(LINES)] == expected
    assert len(decoder.model_hash) == 12


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
def test_a_truncated_file(decode, weights, share):
    os.truncate(weights, int(weights.stat().st_size * share))
    assert_refused(decode("a", model=weights), weights, "cut short")


def test_a_checkpoints_weights_are_no_archive(decode, folder):
    path = folder / "model.safetensors"
    assert_refused(decode("a", model=path), path, "give its folder")


def test_a_cache_of_torchscript_serves_offline_and_keeps_its_hash(folder, tmp_path, monkeypatch):
    def offline(*arguments, **keywords):
        raise OSError("no network")

    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", offline)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: str(folder))
    first = open_archive("someone/t5")
    assert first.is_converted
    assert former_hash(first) is None
    former = tmp_path / "cache" / "someone--t5-7de7334c17b0.pt"  # as commit 9611090 names it
    first.save_as(former, replace(first.metadata, conversion=0), None)
    first.path.unlink()

    served = open_archive("someone/t5")
    assert served.hash == former_hash(served) == open_archive(str(former)).hash

    latest = SimpleNamespace(commit_hash=folder.name)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", lambda *_, **__: latest)
    migrated = open_archive("someone/t5")
    assert migrated.hash == first.hash
    assert former_hash(migrated) == open_archive(str(former)).hash
    migrated.save_as(former, replace(migrated.metadata, revision="older"), None)
    assert former_hash(open_archive("someone/t5")) is None


def test_describing_an_archive_needs_no_torch(weights):
    script = f"""
import json, sys
from beamcli.store import check, description, export, locate, torchscript
record = description.describe(locate.open_archive({str(weights)!r}))
print(json.dumps([record["length_ratio"], "torch" in sys.modules]))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert done.stderr == b""
    assert json.loads(done.stdout) == [1.5, False]
