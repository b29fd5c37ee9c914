"""Archives whose bytes have changed, and files that are no archives."""

import json
import shutil

import pytest

import beamcli
from beamcli.store.locate import open_archive
from tests.models.test_safetensors import hypotheses
from tests.models.test_t5 import make_checkpoint
from tests.toy_models import random_transformer, save_toy


def zero(path, name):
    """A part of one tensor."""
    data = bytearray(path.read_bytes())
    start = 8 + int.from_bytes(data[:8], "little")
    first, end = next(v for k, v in json.loads(data[8:start]).items() if name in k)["data_offsets"]
    data[start + (first + end) // 2 : start + end] = bytes(end - (first + end) // 2)
    path.write_bytes(data)


@pytest.mark.slow
@pytest.mark.parametrize("part", ["embedding", "extra/"])
@pytest.mark.parametrize("finder", ["check", "packing", "torch"])
def test_a_damaged_cache_is_made_again(tmp_path, part, finder):
    make_checkpoint(folder := tmp_path / "t5")
    expected, archive = hypotheses(folder), open_archive(str(folder))
    weights = archive.load_module().embedding.clone()
    zero(archive.path, part)
    if finder == "check":
        assert set(beamcli.info(folder, check=True)["checks"].values()) == {"ok"}
        assert not list(archive.path.parent.glob("*.packed"))
    elif finder == "torch":
        assert open_archive(str(folder)).load_module().embedding.equal(weights)
    else:
        for packed in archive.path.parent.glob("*.packed"):
            packed.unlink()
    assert hypotheses(folder) == expected
    assert beamcli.info(archive.path, check=True)["checks"]["checksum"] == "ok"


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".safetensors", ".pt"])
def test_a_damaged_archive_is_neither_run_nor_copied(tmp_path, run, decode, suffix):
    path = save_toy(tmp_path / f"toy{suffix}", model := random_transformer())
    row = model.embedding.detach()[3].numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(row, bytes(len(row))))
    code, out, _ = run("info", path, "--check")
    assert (code, "does not match its checksum" in out) == (1, True)
    for done in decode("a", model=path), run("export", path, "-o", tmp_path / f"copy{suffix}"):
        assert (done.code, "does not match its checksum" in done.err) == (2, True)
    assert not list(tmp_path.glob("cache/*.packed"))


@pytest.mark.slow_except("model.gguf", "blob", "someone/Model-GGUF:Q4_K_M")
@pytest.mark.parametrize("name", ["model.gguf", "blob", "someone/Model-GGUF:Q4_K_M", "folder"])
def test_a_gguf_model_is_named(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "folder").mkdir()
    (tmp_path / "blob").write_bytes(b"GGUF\3\0\0\0" + (123).to_bytes(8, "little") + bytes(99))
    for copy in "model.gguf", "folder/model.gguf":
        shutil.copy("blob", copy)
    with pytest.raises(beamcli.ModelError, match=r"in the GGUF format.*give the Hugging Face name"):
        beamcli.info(name)
