"""Recording a step once, and replaying it.

A CUDA graph repeats its kernels on the same addresses. So a recorded step must leave its results
in the tensors that it started from, and whatever else it does in Python happens only once.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor

from beamcli.search.driver import Run
from beamcli.search.rules import Rule
from beamcli.search.settings import SearchSettings

_CONSTANT = Rule, SearchSettings  # which may hold a Python object for each token of the vocabulary


def _parts(value: object) -> Iterator[object]:
    """The tensors and objects that a step may change within `value`, in a fixed order."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _parts(item)
    elif hasattr(value, "__dict__") and not (callable(value) or isinstance(value, _CONSTANT)):
        yield value
        yield from _parts(list(vars(value).values()))


def tensors_of(state: object) -> list[Tensor]:
    return [part for part in _parts(state) if isinstance(part, Tensor)]


def overwrite(tensors: list[Tensor], state: object) -> None:
    for old, new in zip(tensors, tensors_of(state), strict=True):
        assert old.shape == new.shape
        if new is not old and not new.is_set_to(old):
            old.copy_(new)


def step_in_place(state: Run) -> None:
    """Afterwards `state` has its old attributes, with the step's values in their tensors."""
    tensors = tensors_of(state)
    saved = [(part, dict(vars(part))) for part in _parts(state) if not isinstance(part, Tensor)]
    state.step()
    overwrite(tensors, state)
    for part, attributes in saved:
        vars(part).update(attributes)


class Recorder:
    """Records nothing: a replay runs the step itself. For tests on a CPU."""

    def active(self) -> AbstractContextManager[None]:
        """For all work with its recordings."""
        return nullcontext()

    def record(self, step: Callable[[], None]) -> Callable[[], None]:
        """Need not run `step`. Work of the same kind must have run before, to warm up."""
        return step

    def reset(self) -> None:
        """After all its recordings are dropped."""


class CudaRecorder(Recorder):
    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)
        self.reset()

    @contextmanager
    def active(self) -> Iterator[None]:
        # Capture needs a side stream, and cuBLAS sets itself up for each stream that it meets.
        usual = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(usual)
        try:
            with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
                yield
        finally:
            usual.wait_stream(self._stream)

    def record(self, step: Callable[[], None]) -> Callable[[], None]:
        graph = torch.cuda.CUDAGraph()
        # Graphs can share a pool, since a step keeps nothing in the memory that it allocates.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            step()
        return graph.replay

    def reset(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()
