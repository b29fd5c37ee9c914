"""Programs from torch.export."""

import pytest
import torch
from torch.export import Dim

import beamcli
from beamcli.store.locate import open_archive
from tests.models.test_custom import LINES, Summing, plain_greedy
from tests.toy_models import WORDS

DYNAMIC = [{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}] * 2


def exported(model, shapes=DYNAMIC, time_first=False):
    example = [torch.ones(2, length, dtype=torch.long) for length in (5, 3)]
    inputs = tuple(tokens.T.contiguous() if time_first else tokens for tokens in example)
    return torch.export.export(model.eval(), inputs, dynamic_shapes=shapes)


@pytest.mark.slow_except("True")
@pytest.mark.parametrize("time_first", [False, True])
def test_a_program_decodes_without_torchscript(words, tmp_path, run, monkeypatch, time_first):
    torch.export.save(exported(Summing(time_first), time_first=time_first), tmp_path / "model.pt2")
    for name in ("load", "save", "script"):
        monkeypatch.delattr(torch.jit, name)
    flags = ["--tokenizer", words, "--source-marks", "none", *["--time-first"] * time_first]
    assert run("export", tmp_path / "model.pt2", "-o", tmp_path / "a.pt", *flags) == (0, "", "")
    assert run("export", tmp_path / "a.pt", "-o", tmp_path / "b.pt") == (0, "", "")
    options = beamcli.DecodeOptions(plain=True, beam=1, max_length=8)
    results = beamcli.load(tmp_path / "b.pt", device="cpu").decode(LINES, options)
    for line, result in zip(LINES, results, strict=True):
        source = list(map(WORDS.index, line.split()))
        assert list(result.hypotheses[0].ids) == plain_greedy(Summing(), source)


class Mixing(Summing):
    def forward(self, source, target):
        logits = super().forward(source, target)
        return logits @ torch.eye(len(WORDS), dtype=logits.dtype, device=logits.device)


@pytest.mark.slow
def test_the_tensors_that_a_program_makes_follow_its_device_and_dtype(words, tmp_path):
    beamcli.export(exported(Mixing()), tmp_path / "out.pt", tokenizer=words)
    archive, tokens = open_archive(str(tmp_path / "out.pt")), torch.tensor([[3, 4, 5]])
    logits = archive.load_module().to("cpu", torch.bfloat16).all_logits(tokens, tokens)
    assert torch.equal(logits, Mixing().bfloat16()(tokens, tokens))
    assert "device = 'meta'" in archive.load_module().to("meta", torch.float32).model.code


@pytest.mark.parametrize("shapes", [None, [{1: Dim.DYNAMIC}] * 2, [{0: Dim.DYNAMIC}] * 2])
def test_static_shapes_are_refused_with_the_remedy(words, tmp_path, shapes):
    with pytest.raises(beamcli.ModelError, match="dynamic_shapes="):
        beamcli.export(exported(Summing(), shapes), tmp_path / "out.pt", tokenizer=words)
    assert not (tmp_path / "out.pt").exists()


@pytest.mark.parametrize("write", [lambda path: path.write_text("x"), lambda p: torch.save({}, p)])
def test_another_kind_of_file_gets_one_message(words, tmp_path, run, write):
    write(path := tmp_path / "model.pt2")
    code, _, err = run("export", path, "-o", tmp_path / "out.pt", "--tokenizer", words)
    assert "torch.export.save" in err
    assert code == 2, err
    assert err.count("\n") == 1, err
