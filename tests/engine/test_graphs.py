"""The GPU's way through a search, on a CPU and with nothing captured."""

import logging
import math
import sys
from typing import get_args
from unittest.mock import patch

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

import beamcli
from beamcli.engine.capture import Recorder
from beamcli.engine.device import checked_gpu_kernels, pad_vocabulary
from beamcli.engine.graphs import Graphs
from beamcli.errors import last_line
from beamcli.kernels.plain import Kernels
from beamcli.options import DiversityName
from beamcli.search.methods import METHODS

LINES = ["a b", "c", "", "d a b c a b é d a b c d a b c d a", "b b", "a c d", "é", "c c a"]
SETTINGS = [
    *({"method": method} for method in METHODS),
    *({"stop": stop, "prune": 1.0} for stop in ("top", "never")),
    *({"strategy": "diverse", "groups": 2, "diversity": name} for name in get_args(DiversityName)),
    {"strategy": "diverse", "diversity": "embedding", "diversity_order": 2},
    {"strategy": "diverse", "diversity_strength": (2, 0.5), "method": "gnmt"},
    {"strategy": "sample", "seed": 1, "top_p": 0.9, "top_k": 9, "epsilon": 0.01},
    {"sibling_penalty": 1},
    {"length": "draft"},
    {"repetition_penalty": 1.5, "term": ["a b"]},
    {"repetition_penalty": 1.5, "strategy": "sample", "seed": 1},
    {"prefix": "c", "term": ["a b"], "prune": 2.0, "ban": ["d", "b c"], "no_repeat_ngram": 2},
    {"strategy": "diverse", "term": ["a b", "d"], "min_length": 5},
    {"boost": ["a b", "d"]},
    {"strategy": "diverse", "groups": 2, "margin": 0.3, "distinct": True, "exclude_source": True},
]


class Counting(Recorder):
    def __init__(self):
        self.steps = []

    def record(self, step):
        self.steps.append(step)
        return step


def with_graphs(archive, recorder, load_kernels=Kernels):
    with patch("beamcli.engine.backend.cpu_library", lambda: None):
        decoder = beamcli.load(archive, device="cpu", threads=1)
    backend = decoder.pipeline.scheduler.backend
    backend.takes_turns, backend.tensors.graphs = (
        False,
        Graphs(*backend.models, load_kernels, recorder),
    )
    return decoder


def assert_as_ordinary(decoder, archive, **given):
    options = beamcli.DecodeOptions(beam=4, n_best=3, **given)
    graphed, ordinary = (
        [hypothesis for result in either.decode(LINES, options) for hypothesis in result.hypotheses]
        for either in (decoder, beamcli.load(archive, device="cpu"))
    )
    assert [hypothesis.ids for hypothesis in graphed] == [hypothesis.ids for hypothesis in ordinary]
    assert [hypothesis.score for hypothesis in graphed] == pytest.approx(
        [hypothesis.score for hypothesis in ordinary], abs=1e-4
    )


@pytest.fixture
def warnings(monkeypatch):
    seen = []
    logger = logging.getLogger("beamcli.engine.graphs")
    monkeypatch.setattr(logger, "warning", lambda message, *values: seen.append(message % values))
    return seen


@pytest.mark.slow_except("{'method': 'raw'}", "{'length': 'draft'}")
@pytest.mark.parametrize("given", SETTINGS, ids=str)
def test_it_equals_the_ordinary_search(transformer, warnings, given):
    assert_as_ordinary(with_graphs(transformer, Recorder()), transformer, batch_size=5, **given)
    assert warnings == []


@pytest.mark.slow
def test_a_translation_memory_works_in_a_graph(transformer, warnings, tmp_path):
    (memory := tmp_path / "memory.tsv").write_text("a c b\td d a\nb b\tc a\n")
    decoder = with_graphs(transformer, recorder := Counting())
    assert_as_ordinary(decoder, transformer, translation_memory=memory)
    assert warnings == []
    run_on_fake_tensors(recorder.steps[0])


@pytest.mark.slow
@pytest.mark.parametrize("given", [{}, {"strategy": "diverse", "diversity": "embedding"}], ids=str)
def test_a_padded_vocabulary_changes_nothing(transformer, warnings, given):
    decoder = with_graphs(transformer, Recorder())
    pad_vocabulary(module := decoder.pipeline.scheduler.backend.models[0])
    assert len(module.output.weight) == 64
    assert_as_ordinary(decoder, transformer, max_length=9, **given)
    assert warnings == []


@pytest.mark.slow
@pytest.mark.skipif(
    sys.platform != "linux" or torch.cuda.is_available(), reason="interprets Triton"
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_search_on_the_triton_kernels(transformer, warnings):
    kernels = checked_gpu_kernels(torch.device("cpu"), torch.float32)
    options = beamcli.DecodeOptions(beam=2, n_best=2, max_length=4, strategy="diverse")
    decoders = with_graphs(transformer, Recorder(), lambda: kernels), beamcli.load(transformer)
    graphed, ordinary = (next(each.decode(["a b"], options)).hypotheses for each in decoders)
    assert ([h.ids for h in graphed], warnings) == ([h.ids for h in ordinary], [])


def test_a_cuda_error_is_reported_by_its_cause():
    advice = (
        "For debugging consider passing CUDA_LAUNCH_BLOCKING=1\nCompile with `TORCH_USE_CUDA_DSA`"
    )
    assert (
        last_line(RuntimeError(f"CUDA error: illegal access\n{advice}"))
        == "CUDA error: illegal access"
    )


@pytest.mark.slow
def test_a_graph_serves_later_batches_and_later_calls(transformer, warnings):
    decoder = with_graphs(transformer, recorder := Counting())
    for _ in range(2):
        assert_as_ordinary(
            decoder, transformer, batch_size=1, strategy="diverse", max_length=9, plain=True
        )
    assert (len(recorder.steps), warnings) == (1, [])


class NoHost(TorchDispatchMode):
    """Fake tensors have no values to read. These calls need none, but would break a capture."""

    def __torch_dispatch__(self, function, types, arguments=(), named=None):
        name = function.__name__.partition(".")[0]
        assert name not in ("lift_fresh", "bincount"), "a tensor is made on the host"
        if name in ("index", "index_put", "index_put_"):
            assert all(index is None or index.dtype == torch.long for index in arguments[1])
            assert arguments[3:] != (True,), "accumulating checks its indices on the host"
        return function(*arguments, **named or {})


def run_on_fake_tensors(step):
    with torch.inference_mode(), FakeTensorMode(allow_non_fake_inputs=True), NoHost():
        step()


@pytest.mark.slow_except("{'method': 'raw'}")
@pytest.mark.parametrize("given", SETTINGS, ids=str)
def test_a_step_never_consults_the_host(transformer, given):
    decoder = with_graphs(transformer, recorder := Counting())
    assert list(decoder.decode(["a b", "c"], beamcli.DecodeOptions(beam=4, max_length=6, **given)))
    assert recorder.steps
    for step in recorder.steps:
        run_on_fake_tensors(step)


@pytest.mark.parametrize(
    "fault",
    [
        lambda values: int(values.sum()),
        lambda values: values.nonzero(),
        lambda values: values[values > 0],
        lambda values: values[[0, 1]],
        lambda values: values.tolist(),
    ],
)
def test_consulting_the_host_would_be_noticed(fault):
    values = torch.ones(3)
    with pytest.raises((AssertionError, RuntimeError)):
        run_on_fake_tensors(lambda: fault(values + 1))


class Refusing(Recorder):
    def record(self, step):
        raise RuntimeError("operation not permitted when stream is capturing")


class Stale(Recorder):
    def record(self, step):
        return lambda: None


def no_triton():
    raise ModuleNotFoundError("No module named 'triton'")


@pytest.mark.slow_except("Recorder-no_triton-triton")
@pytest.mark.parametrize(
    ("recorder", "kernels", "cause"),
    [
        (Refusing, Kernels, "capturing"),
        (Stale, Kernels, "differs"),
        (Recorder, no_triton, "triton"),
    ],
)
def test_a_failure_falls_back_with_one_warning(transformer, warnings, recorder, kernels, cause):
    assert_as_ordinary(with_graphs(transformer, recorder(), kernels), transformer, batch_size=2)
    assert len(warnings) == 1, warnings
    assert cause in warnings[0]


def test_a_broken_sentence_harms_neither_its_neighbours_nor_the_next_batch(transformer, warnings):
    decoder = with_graphs(transformer, Recorder())
    module = decoder.pipeline.scheduler.backend.models[0]
    module.output.weight = torch.nn.Parameter(module.embedding.clone(), requires_grad=False)
    module.embedding[10] = math.nan  # "nan"
    options = beamcli.DecodeOptions(beam=1, max_length=2, batch_size=2, on_error="skip")
    results = decoder.decode(["nan a", "a b", "a", "b"], options)
    assert [bool(result.error) for result in results] == [True] + [False] * 3
    assert warnings == []


class Cramped(Recorder):
    def record(self, step):
        raise torch.OutOfMemoryError("CUDA out of memory.")


@pytest.mark.slow
def test_a_sentence_too_large_for_a_graph_takes_the_ordinary_loop(transformer, warnings):
    assert_as_ordinary(with_graphs(transformer, Cramped()), transformer)
    assert warnings == []


@pytest.mark.slow
def test_a_second_job_records_nothing_anew(transformer):
    recorder = Counting()
    decoder, counts = with_graphs(transformer, recorder), []
    for _ in range(2):
        assert_as_ordinary(decoder, transformer, strategy="diverse", diversity="embedding")
        counts.append(len(recorder.steps))
    assert counts[0] == counts[1] > 0
