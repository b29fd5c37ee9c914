import logging
from typing import get_args

import pytest
import torch

import beamcli
from beamcli.options import DiversityName
from beamcli.search.methods import METHODS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(autouse=True)
def _no_fallback(monkeypatch):
    logger = logging.getLogger("beamcli.engine.graphs")
    monkeypatch.setattr(logger, "warning", lambda message, *values: pytest.fail(message % values))


LINES = ["I am tired.", "Where is the station?", "", "She bought a new car yesterday."]


@pytest.mark.parametrize(
    "given",
    [
        *({"method": method} for method in METHODS),
        *({"strategy": "diverse", "diversity": name} for name in get_args(DiversityName)),
        {"strategy": "sample", "seed": 1, "top_p": 0.9},
        {"sibling_penalty": 1},
    ],
)
def test_float32_equals_the_cpu(given):
    options = beamcli.DecodeOptions(beam=10, n_best=3, **given)
    on_cpu, on_gpu = (
        [
            h
            for r in beamcli.load(device=device, dtype="float32").decode(LINES, options)
            for h in r.hypotheses
        ]
        for device in ("cpu", "cuda")
    )
    assert [hypothesis.ids for hypothesis in on_gpu] == [hypothesis.ids for hypothesis in on_cpu]
    assert [hypothesis.score for hypothesis in on_gpu] == pytest.approx(
        [hypothesis.score for hypothesis in on_cpu], abs=1e-3
    )


@pytest.mark.parametrize("dtype", ["auto", "float16"])
@pytest.mark.parametrize(
    "given",
    [{}, {"method": "gnmt"}, {"prune": 2}, {"strategy": "diverse", "diversity": "embedding"}],
)
def test_the_narrow_dtypes_translate(dtype, given):
    decoder = beamcli.load(device="cuda", dtype=dtype)
    options = beamcli.DecodeOptions(batch_size=3, **given)
    texts = [result.text for result in decoder.decode(LINES * 9, options)]
    assert texts[::4] == ["Ich bin müde."] * 9


def test_a_scripted_lstm_translates():
    (result,) = beamcli.load("sample:zh-en", device="cuda").decode(["我很累。"])
    assert "tired" in result.text


def test_a_plain_torchscript_model_runs(echo):
    results = beamcli.load(echo, device="cuda").decode(["a b", "c"])
    assert [result.text for result in results] == ["a b", "c"]


@pytest.mark.parametrize("method", ["raw", "gnmt"])
def test_scores_equal_the_cpus(method):
    pairs, options = (
        [(line, ["Ich bin müde.", ""]) for line in LINES],
        beamcli.ScoreOptions(method=method),
    )
    on_cpu, on_gpu = (
        [
            h.score
            for r in beamcli.load(device=device, dtype="float32").score(pairs, options)
            for h in r.hypotheses
        ]
        for device in ("cpu", "cuda")
    )
    assert on_gpu == pytest.approx(on_cpu, abs=1e-3)


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_a_language_model_equals_the_cpu(family, tmp_path):
    pytest.importorskip("transformers")
    from tests.models.language_models import LINES, save_language_model

    save_language_model(tmp_path, family)
    options = beamcli.DecodeOptions(beam=4, max_length=12, stop_text=["q"])
    on_cpu, on_gpu = (
        [
            r.text
            for r in beamcli.load(tmp_path, device=device, dtype="float32").decode(LINES, options)
        ]
        for device in ("cpu", "cuda")
    )
    assert on_gpu == on_cpu
