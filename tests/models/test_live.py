"""Models that are objects in this process."""

import threading

import pytest
import torch
from torch import nn

import beamcli
from beamcli.options import ExportOptions
from beamcli.store.check import check_model
from beamcli.store.export import live_archive
from tests.models.test_custom import LINES, Faulty, Summing, plain_greedy
from tests.toy_models import WORDS, random_transformer

OPTIONS = beamcli.DecodeOptions(plain=True, beam=3, max_length=8)


class Uncompilable(Summing):
    def __init__(self):
        super().__init__()
        self.dropout = nn.Dropout(0.5)
        self.cached = self.source.weight * 2  # which deepcopy refuses

    def forward(self, *inputs):
        return self.dropout(super().forward(*inputs))


class Plain:
    def __init__(self, inner):
        self.inner, self.lock = inner, threading.Lock()

    def encode(self, source, mask):
        assert not self.inner.training
        return self.inner.encode(source, mask)

    def step(self, *arguments):
        return self.inner.step(*arguments)


def hypotheses(decoder, options=OPTIONS):
    return [result.hypotheses for result in decoder.decode(LINES, options)]


def test_a_forward_decodes_in_eval_mode_and_is_never_compiled(words):
    decoder = beamcli.load(Uncompilable(), tokenizer=words, device="cpu")
    found = hypotheses(decoder, beamcli.DecodeOptions(plain=True, beam=1, max_length=8))
    for line, (best,) in zip(LINES, found, strict=True):
        assert list(best.ids) == plain_greedy(Summing(), [*map(WORDS.index, line.split()), 1])


@pytest.mark.slow_except("<lambda>-Plain-float32")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("make", "wrap"),
    [(random_transformer, None), (lambda: Faulty(""), None), (lambda: Faulty(""), Plain)],
)
def test_a_model_decodes_as_its_archive_and_stays_as_it_was(words, tmp_path, make, wrap, dtype):
    module = make().requires_grad_(True).train()
    layers, weights = list(module.modules()), [weight.clone() for weight in module.parameters()]
    beamcli.export(module, tmp_path / "out.pt", tokenizer=words)
    live = beamcli.load(
        wrap(module) if wrap else module, tokenizer=words, device="cpu", dtype=dtype
    )
    stored = beamcli.load(tmp_path / "out.pt", device="cpu", dtype=dtype)
    assert hypotheses(live) == hypotheses(stored)
    assert list(module.modules()) == layers
    assert all(layer.training for layer in layers)
    torch.testing.assert_close(list(module.parameters()), weights, atol=0, rtol=0)


def test_the_hash_is_of_the_weights_at_the_time_of_loading(words):
    model, options = Summing(), ExportOptions(tokenizer=words)
    before = live_archive(model, options)
    before.load_module().to("cpu", torch.bfloat16)
    model.source.weight.data[3, 0] += 1
    assert before.hash == live_archive(Summing(), options).hash
    assert before.hash != live_archive(model, options).hash


def test_a_live_model_is_checked(words):
    findings = dict(check_model(live_archive(Summing(), ExportOptions(tokenizer=words))))
    assert "causal" in findings
    assert set(findings.values()) == {None}


def test_what_cannot_be_loaded_or_saved_says_why(words, tmp_path):
    options, locked = ExportOptions(tokenizer=words), Summing()
    locked.lock = threading.Lock()
    with pytest.raises(beamcli.UsageError, match="needs a tokenizer"):
        live_archive(Summing(), ExportOptions())
    with pytest.raises(beamcli.ModelError, match="`encode` and `step`"):
        live_archive(Summing().state_dict(), options)
    with pytest.raises(beamcli.ModelError, match="cannot be copied"):
        live_archive(locked, options)
    with pytest.raises(beamcli.UsageError, match="cannot be saved"):
        live_archive(Plain(Faulty("")), options).check_can_save_as(tmp_path / "out.pt")
