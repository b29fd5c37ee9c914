"""Conversion, held to transformers on small checkpoints with random weights."""

import json
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
import sentencepiece
import torch
import transformers

import beamcli
from beamcli.store.locate import open_archive
from tests.toy_models import END, PAD, WORDS, word_tokenizer


def make_checkpoint(folder, flan=False, **saving):
    torch.manual_seed(1)
    config = transformers.T5Config(
        vocab_size=len(WORDS) + 3,
        d_model=16,
        d_kv=6,
        d_ff=24,
        num_layers=2,
        num_decoder_layers=3,
        num_heads=2,
        relative_attention_num_buckets=8,
        relative_attention_max_distance=12,
        feed_forward_proj="gated-gelu" if flan else "relu",
        tie_word_embeddings=not flan,
        decoder_start_token_id=PAD,
    )
    model = transformers.T5ForConditionalGeneration(config).eval().requires_grad_(False)
    if flan:
        model.lm_head.weight = torch.nn.Parameter(torch.empty_like(model.shared.weight), False)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, mean=float(weight.dim() == 1), std=0.4)
    model.save_pretrained(folder, **saving)
    (folder / "tokenizer.json").write_bytes(word_tokenizer().data)
    return model


@pytest.fixture
def folder(tmp_path):
    make_checkpoint(tmp_path / "t5")
    return tmp_path / "t5"


@pytest.mark.parametrize("flan", [False, True])
@pytest.mark.parametrize("saving", [{}, {"max_shard_size": "10KB"}])
def test_logits_match_transformers(tmp_path, flan, saving):
    theirs = make_checkpoint(tmp_path / "t5", flan, **saving)
    ours = open_archive(str(tmp_path / "t5")).load_module()
    source, inputs = torch.randint(3, len(WORDS), (2, 2, 30))
    mask = torch.arange(30) < torch.tensor([[30], [9]])
    expected = theirs(input_ids=source, attention_mask=mask, decoder_input_ids=inputs).logits
    torch.testing.assert_close(ours(source, mask, inputs), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("flan", [False, True])
def test_scores_match_the_loss_of_transformers(tmp_path, flan):
    theirs = make_checkpoint(tmp_path / "t5", flan)
    pairs = [("a b c d", "d"), ("d", "c c a é b a"), ("c a", "")]
    for pair, result in zip(
        pairs, beamcli.load(tmp_path / "t5", device="cpu").score(pairs), strict=True
    ):
        source, labels = (torch.tensor([[*word_tokenizer().encode(text), END]]) for text in pair)
        loss = theirs(input_ids=source, labels=labels, use_cache=False).loss.item()
        (scored,) = result.hypotheses
        assert -scored.logprob / scored.length == pytest.approx(loss, abs=1e-4)


@pytest.mark.parametrize("flan", [False, True])
def test_greedy_output_matches_transformers(tmp_path, flan):
    theirs = make_checkpoint(tmp_path / "t5", flan)
    lines = ["a b c d", "d", "c c a é b a"]
    options = beamcli.DecodeOptions(plain=True, beam=1, max_length=15, prompt="b a ")
    results = beamcli.load(tmp_path / "t5", device="cpu").decode(lines, options)
    for line, result in zip(lines, results, strict=True):
        expected = theirs.generate(
            torch.tensor([[*word_tokenizer().encode("b a " + line), END]]),
            max_new_tokens=15,
            use_cache=False,  # theirs fails with more decoder than encoder layers
            forced_eos_token_id=END,
            suppress_tokens=[PAD, *range(len(WORDS), len(WORDS) + 3)],
        )
        assert list(result.hypotheses[0].ids) == expected[0, 1:].tolist()


def test_a_folder_is_converted_once_and_again_when_it_changes(folder, run):
    assert "converting" in run("info", folder).err
    assert run("info", folder).err == ""
    make_checkpoint(folder, flan=True)
    assert json.loads(run("info", folder, "-f", "json").out)["config"]["gated"]


def test_a_checkpoint_with_sentencepiece_alone(folder):
    (folder / "tokenizer.json").unlink()
    with open(folder / "spiece.model", "wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["ab ba", "abc cab"]),
            model_writer=file,
            model_type="char",
            **{"pad_id": PAD, "eos_id": END, "unk_id": 2, "bos_id": -1},
        )
    pieces = sentencepiece.SentencePieceProcessor(str(folder / "spiece.model"))
    (result,) = beamcli.load(folder).decode(["ab"], beamcli.DecodeOptions(beam=1))
    spoken = [token for token in result.hypotheses[0].ids if token != 2]
    assert result.text == pieces.decode(spoken).strip()
    forbidden = open_archive(str(folder)).metadata.forbidden_ids
    assert forbidden == [PAD, *range(len(pieces), len(WORDS) + 3)]


def test_a_hub_name_follows_its_revision_and_works_offline(tmp_path, monkeypatch):
    commit, downloads = "aaa", []
    make_checkpoint(tmp_path / "aaa")
    make_checkpoint(tmp_path / "bbb", flan=True)

    def download(name, revision, allow_patterns):
        downloads.append(name)
        return str(tmp_path / (revision or commit))

    def ask(url, timeout):
        if commit is None:
            raise OSError("no network")
        return SimpleNamespace(commit_hash=commit)

    def located(name="someone/t5"):
        downloads.clear()
        metadata = open_archive(name).metadata
        return metadata.revision, metadata.config["gated"], bool(downloads)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", ask)
    assert [located(), located()] == [("aaa", False, True), ("aaa", False, False)]
    commit = "bbb"
    assert located() == ("bbb", True, True)
    assert [located("someone/t5@aaa") for _ in "12"] == [
        ("aaa", False, True),
        ("aaa", False, False),
    ]
    commit = None
    assert located() == ("bbb", True, False)


def test_an_unsupported_model_is_refused_before_its_weights_are_fetched(folder, monkeypatch, run):
    (folder / "config.json").write_text('{"model_type": "no-such-type"}')
    asked = []

    def download(name, revision, allow_patterns):
        asked.extend(allow_patterns)
        return str(folder)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    code, _, err = run("info", "someone/gpt2")
    assert code == 2, err
    assert asked == ["config.json", "adapter_config.json"]
    assert "'no-such-type', which transformers" in err


def test_export_gives_what_the_folder_gives(folder, tmp_path, run, decode):
    done = run("export", folder, "-o", tmp_path / "out.pt")
    assert done.code == 0, done.err
    exported = decode("a b\n", "-f", "jsonl", model=tmp_path / "out.pt")
    assert exported.out == decode("a b\n", "-f", "jsonl", model=folder).out != ""


def test_a_failed_export_leaves_the_old_file_and_no_other(folder, tmp_path, run, monkeypatch):
    def fill_the_disk(module, path, **_):
        Path(path).write_bytes(b"half")
        raise RuntimeError("file write failed")

    (tmp_path / "out").mkdir()
    target = tmp_path / "out" / "model.pt"
    target.write_bytes(b"old")
    monkeypatch.setattr(torch.jit, "save", fill_the_disk)
    done = run("export", folder, "-o", target)
    assert done.code == 3, done.err
    assert [path.read_bytes() for path in target.parent.iterdir()] == [b"old"]


def test_export_does_not_overwrite_the_checkpoint(folder, run):
    code, _, err = run("export", folder, "-o", folder / "model.safetensors")
    assert "part of the checkpoint" in err
    assert code == 2, err


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
@pytest.mark.parametrize("fault", ["missing", "cut"])
def test_a_damaged_checkpoint_gets_one_message(folder, run, name, fault):
    file = folder / name
    file.unlink() if fault == "missing" else file.write_bytes(file.read_bytes()[:100])
    code, out, err = run("info", folder, "-q")
    assert code == 2, err
    assert out == ""
    assert err.count("\n") == 1, err
    assert name in err
