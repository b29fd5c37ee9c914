"""Hub names and the cache of conversions, with a mock of the hub."""

import errno
import json
import os
import shutil
from dataclasses import replace
from types import SimpleNamespace

import huggingface_hub
import pytest
from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError

import beamcli
from beamcli.store import locate
from beamcli.store.convert import checkpoints
from beamcli.store.locate import open_archive
from beamcli.store.metadata import CONVERSION
from beamcli.store.upgrades import former_hash
from tests.models.published import noise, read, take_weights, write, write_weights
from tests.models.test_checkpoint_faults import add_tokens, without_tokenizer

pytestmark = pytest.mark.slow

NAME = "someone/model"


class Hub:
    """As the real client does, it fetches only the files asked for, and serves them offline."""

    def __init__(self, root):
        self.root, self.latest, self.fetched = root, {}, []
        self.is_reachable, self.error = True, None

    def commit(self, folder, name=NAME):
        number = len(list(self.root.glob("commits/*")))
        self.latest[name] = shutil.copytree(folder, self.root / "commits" / f"{number:040x}").name

    def download(self, name, revision, allow_patterns):
        if self.error:
            raise self.error
        commit = revision or self.latest[name]
        snapshot = self.root / "snapshots" / commit
        if not self.is_reachable and not snapshot.exists():
            raise LocalEntryNotFoundError("no network")
        snapshot.mkdir(parents=True, exist_ok=True)
        for pattern in allow_patterns if self.is_reachable else ():
            for file in (self.root / "commits" / commit).glob(pattern):
                shutil.copy(file, snapshot)
                self.fetched.append(file.name)
        return str(snapshot)

    def file_metadata(self, url, timeout):
        if not self.is_reachable:
            raise OSError("no network")
        return SimpleNamespace(commit_hash=next(c for n, c in self.latest.items() if n in url))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub(tmp_path / "hub")
    monkeypatch.setattr(huggingface_hub, "snapshot_download", hub.download)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", hub.file_metadata)
    return hub


def test_only_the_files_that_are_read_are_fetched(hub, layout):
    hub.commit(folder := layout("opus-mt-tc-big"))
    assert open_archive(NAME).hash == open_archive(str(folder)).hash, "a file was left behind"
    assert "pytorch_model.bin" not in hub.fetched, "it has safetensors too"
    add_tokens(folder := layout("mt5"), "mt5")
    hub.commit(folder)
    assert open_archive(NAME).hash == open_archive(str(folder)).hash, "a file was left behind"


@pytest.mark.parametrize("is_folder", [True, False])
def test_a_mended_converter_converts_again_once(hub, layout, run, monkeypatch, is_folder):
    hub.commit(folder := layout("opus-mt"))
    model = str(folder) if is_folder else NAME
    before = open_archive(model).hash
    for module in (locate, checkpoints):
        monkeypatch.setattr(module, "CONVERSION", CONVERSION + 1)
    assert "converting" in run("info", model).err, "the old conversion was served"
    assert run("info", model).err == "", "it was converted once more"
    assert open_archive(model).metadata.conversion == CONVERSION + 1, "the old one is still there"
    assert open_archive(model).hash == before, "the same model must keep its jobs"


def cache_older_conversion(suffix):
    """Of the hub's model, as a converter that had faults left it. -> its hash"""
    archive = open_archive(NAME)
    older = replace(archive.metadata, conversion=0, plain_punctuation=False)
    archive.save_as(path := archive.path.with_suffix(suffix), older, None)
    if path != archive.path:
        archive.path.unlink()
    return open_archive(str(path)).hash


@pytest.mark.parametrize("suffix", [".safetensors", pytest.param(".pt", marks=pytest.mark.slow)])
def test_an_older_conversion_serves_with_a_warning_until_the_hub_answers(hub, layout, run, suffix):
    hub.commit(layout("opus-mt"))
    older = cache_older_conversion(suffix)
    hub.is_reachable = False
    code, _, err = run("info", NAME)
    assert code == 0, err
    assert f"using an older conversion of {NAME}" in err, err
    assert open_archive(NAME).hash == older, "it was converted from a download that may be partial"
    hub.is_reachable = True
    _, out, err = run("info", NAME, "-f", "json")
    assert json.loads(out)["plain_punctuation"], err
    assert "older conversion" not in err, err


@pytest.mark.parametrize("obstacle", ["read-only", "No space left"])
def test_an_older_conversion_serves_if_no_new_one_can_be_stored(
    hub, layout, run, monkeypatch, obstacle
):
    hub.commit(layout("opus-mt"))
    cache_older_conversion(".safetensors")
    hub.fetched.clear()
    if obstacle == "read-only":  # a mode would not stop root
        monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    else:
        hub.error = OSError(errno.ENOSPC, "No space left on device")
    code, _, err = run("info", NAME)
    assert code == 0, err
    assert "using an older conversion" in err, err
    assert obstacle in err, err
    assert hub.fetched == [], "it was fetched in vain"


def test_a_model_that_a_mended_converter_changed_loses_its_former_hash(hub, layout):
    weights = take_weights(folder := layout("opus-mt"))
    stale = noise(*weights["model.shared.weight"].shape)
    write_weights(folder, weights | {"lm_head.weight": stale}, "pytorch_model.bin")
    hub.commit(folder)
    archive = open_archive(NAME)
    write(folder, config=read(folder, "config") | {"tie_word_embeddings": False})
    faulty = open_archive(str(folder))
    older = replace(faulty.metadata, conversion=0, revision=archive.metadata.revision)
    faulty.save_as(archive.path.with_suffix(".pt"), older, None)
    assert former_hash(open_archive(NAME)) is None, "a job would go on with another model"


def test_a_damaged_conversion_is_made_again(layout):
    archive = open_archive(folder := str(layout("t5")))
    os.truncate(archive.path, 100)
    assert open_archive(folder).hash == archive.hash, "it is another model"


def test_a_job_goes_on_after_a_commit_that_changes_only_the_readme(hub, layout, decode, tmp_path):
    hub.commit(folder := layout("mt5"))
    output = tmp_path / "out.txt"

    def resume():
        return decode("a cat\na dog\n", "--max-length", 4, "-o", output, "--resume", model=NAME)

    assert (begun := resume()).code == 0, begun.err
    (folder / "README.md").write_text("Now with a model card.")
    hub.commit(folder)
    code, _, err = resume()
    assert code == 0, err
    assert "after 2 records" in err, err
    assert open_archive(NAME).metadata.revision == hub.latest[NAME], "the commit was not followed"

    weights = take_weights(folder)
    weights["lm_head.weight"] += 0.5
    write_weights(folder, weights, "pytorch_model.bin")
    hub.commit(folder)
    code, _, err = resume()
    assert code == 2, err
    assert "the model changed" in err, err


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_gated_model_says_to_log_in(hub, run, is_wrapped):
    response = SimpleNamespace(headers={}, request=None, status_code=401)
    hub.error = gated = GatedRepoError("401 Client Error.", response=response)
    if is_wrapped:
        hub.error = LocalEntryNotFoundError("cannot locate the files")
        hub.error.__cause__ = gated
    code, _, err = run("info", NAME)
    assert code == 2, err
    assert "gated" in err, err
    assert "hf auth login" in err, err
    assert "network" not in err, err


def test_a_tokenizer_may_be_a_hub_name_whose_weights_are_not_fetched(hub, layout):
    hub.commit(folder := layout("opus-mt"), "someone/base")
    bare, expected = without_tokenizer(folder), open_archive(str(folder)).hash
    assert beamcli.load(bare, tokenizer="someone/base").model_hash == expected, "a local model"
    assert "pytorch_model.bin" not in hub.fetched, hub.fetched
    hub.commit(bare)
    assert beamcli.load(NAME, tokenizer="someone/base").model_hash == expected, "a hub model"
    hub.is_reachable = False
    assert beamcli.load(NAME, tokenizer="someone/base").model_hash == expected, "offline"


@pytest.mark.parametrize(
    ("file", "kind", "message"),
    [
        ("config", "CanineTokenizer", "its tokenizer is CanineTokenizer"),
        ("tokenizer_config", "CanineTokenizer", "its tokenizer is CanineTokenizer"),
        ("config", "T5Tokenizer", "--tokenizer"),
        ("tokenizer_config", "PreTrainedTokenizerFast", "--tokenizer"),
    ],
)
def test_a_model_without_a_usable_tokenizer_is_refused_before_its_weights_are_fetched(
    hub, layout, run, file, kind, message
):
    bare = without_tokenizer(layout("mt5"))
    write(bare, **{file: read(bare, file) | {"tokenizer_class": kind}})
    hub.commit(bare)
    code, _, err = run("info", NAME)
    assert code == 2, err
    assert message in err, err
    assert all(name.endswith(".json") for name in hub.fetched), hub.fetched
