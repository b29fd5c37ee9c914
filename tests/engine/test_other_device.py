"""Each kind of search is set up and stepped on the meta device, as it would be on a GPU.

That device has no values, but it shows any tensor that was left on the CPU.
"""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import beamcli
from beamcli.engine import backend, graphs, tensors
from beamcli.engine.capture import Recorder
from beamcli.kernels.plain import Kernels
from tests.engine.test_graphs import SETTINGS


class OneDevice(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), named=None):
        given = [leaf for leaf in tree_leaves((arguments, named)) if isinstance(leaf, torch.Tensor)]
        if any(tensor.is_cpu and tensor.dim() for tensor in given):
            raise OnTheHost(function)
        return function(*arguments, **named or {})


class Stepped(BaseException):
    """It ends the search, which could not go on without values."""


class OnTheHost(BaseException):
    pass


class Watching(Recorder):
    def record(self, step):
        with OneDevice():
            step()
        raise Stepped


@pytest.fixture
def on_meta(transformer, monkeypatch):
    monkeypatch.setattr(backend, "is_cpu", lambda device: False)
    monkeypatch.setattr(tensors, "choose_device", lambda name: torch.device("meta"))
    monkeypatch.setattr(tensors, "CudaRecorder", lambda device: Watching())
    monkeypatch.setattr(tensors, "checked_gpu_kernels", lambda *place: Kernels())
    monkeypatch.setattr(tensors.Tensors, "free_bytes", lambda self: 10**9)
    monkeypatch.setattr(torch.Tensor, "is_set_to", lambda *tensors: False, raising=False)
    monkeypatch.setattr(graphs, "_longest_cap", lambda sentences: 12)
    with beamcli.load(transformer, device="cuda", dtype="float32") as decoder:
        yield decoder


def check(decoder, **given):
    with pytest.raises(Stepped):
        list(decoder.decode(["a b", "c"], beamcli.DecodeOptions(beam=4, **given)))


@pytest.mark.slow_except("{'method': 'raw'}")
@pytest.mark.parametrize("given", [*SETTINGS, {"stop_text": ["b c"]}, {"protect": True}], ids=str)
def test_a_step_has_no_tensor_on_the_cpu(on_meta, given):
    check(on_meta, **given)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content"),
    [("choices", "a b\nc\n"), ("glossary", "a\td\n"), ("translation_memory", "a d d d\tc a\n")],
)
def test_nor_has_one_with_a_users_file(on_meta, tmp_path, name, content):
    (path := tmp_path / "file.tsv").write_text(content)
    further = {"memory_threshold": 0.1, "plain": True} if name == "translation_memory" else {}
    check(on_meta, **{name: path}, **further)


def test_a_tensor_on_the_cpu_would_be_noticed():
    values, places = torch.ones(3, device="meta"), torch.tensor([0, 1])
    with pytest.raises(OnTheHost), OneDevice():
        values[places]
