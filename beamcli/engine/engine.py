"""A model on its device, working through lists of token ids in batches."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from beamcli.engine.batch import Batch, Setup
from beamcli.engine.batching import choose_budget, make_batches, window_size
from beamcli.engine.device import choose_device, choose_dtype, choose_threads
from beamcli.engine.placement import place_model
from beamcli.engine.workers import Workers
from beamcli.errors import RunError, is_out_of_memory, last_line
from beamcli.models.contract import embeddings
from beamcli.options import DType
from beamcli.search.similarity import Vectors
from beamcli.store.archive import Archive
from beamcli.store.torchscript import interpreted
from beamcli.text.sources import Source

Answer = TypeVar("Answer")
_DOES_NOT_FIT = (
    "this sentence alone does not fit in memory; try a smaller -b or --max-length, fewer "
    "--threads, or a narrower --dtype"
)


class Engine:
    def __init__(
        self,
        members: Sequence[Archive],
        vocabulary_size: int,
        device: str,
        dtype: DType,
        threads: int | None,
    ) -> None:
        self.device = choose_device(device)
        built_in = all(member.metadata.architecture for member in members)
        self.dtype = choose_dtype(dtype, self.device, built_in)
        self.dtype_name = str(self.dtype).removeprefix("torch.")
        self._cores = choose_threads(threads)
        on_cpu = self.device.type == "cpu"
        gpu_bytes = None if on_cpu else torch.cuda.get_device_properties(self.device).total_memory
        self._budget = choose_budget(gpu_bytes, vocabulary_size)
        self._side_by_side = self._cores if on_cpu else 1
        # A GPU has two workers that take turns: one makes text while the other searches.
        self._worker_count = self._cores if on_cpu else 2
        self._gpu_lock = None if on_cpu else threading.Lock()

        self._too_large = math.inf  # the rows x tokens of a batch that ran out of memory

        placed = [place_model(member, self.device, self.dtype) for member in members]
        metadata, predictor = members[0].metadata, members[0].load_predictor()
        predictor = predictor.to(self.device) if predictor else None
        pad_id = metadata.padding_of_sources
        self._model = Setup(placed, predictor, self.device, self.dtype, pad_id, self._budget)
        self.gives_attention = all(hasattr(model.module, "attention") for model in placed)
        self.gives_encoder_states = hasattr(placed[0].module, "encoder_states")

    @property
    def window_size(self) -> int:
        return window_size(self.device.type == "cpu", self._cores)

    @cached_property
    def vectors(self) -> Vectors | None:
        """The same object for every job, so that they share their CUDA graphs."""
        module = self._model.members[0].module
        return Vectors(embeddings(module)) if hasattr(module, "embeddings") else None

    def workers(self) -> Workers:
        elastic = all(model.kernels for model in self._model.members)
        return Workers(self._worker_count, self._cores, elastic)

    def start(
        self,
        work: Callable[[Batch], Sequence[Answer | RunError]],
        sources: Sequence[Source],
        rows: int,
        batch_size: int | None,
        workers: Workers,
        finish: Callable[[Answer], Any] = lambda answer: answer,
    ) -> Callable[[Callable[[int], None]], list[Any]]:
        """Set the workers to `work`, which gives the model `rows` for each source.

        `finish` is their further work on an answer, which needs no device. -> what waits for each
        source's answer or error, and meanwhile tells its argument each finished batch's size
        """

        def work_or_isolate(indices: list[int]) -> Sequence[Answer | RunError]:
            """Halve the batch until it fits in memory, or the sentence at fault stands alone."""
            size = rows * len(indices) * len(sources[indices[0]].ids)  # the longest is first
            if size < self._too_large or len(indices) == 1:
                try:
                    with self._turn(), torch.inference_mode(), interpreted():
                        return work(Batch(self._model, sources, indices, workers.between_steps))
                except (MemoryError, RunError, RuntimeError) as error:
                    too_large = is_out_of_memory(error)
                    if not too_large and not isinstance(error, RunError):
                        raise
                    if len(indices) == 1:
                        return [RunError(_DOES_NOT_FIT if too_large else last_line(error))]
                    if too_large:
                        self._too_large = min(size, self._too_large)
            middle = len(indices) // 2
            return [*work_or_isolate(indices[:middle]), *work_or_isolate(indices[middle:])]

        def answer(indices: list[int]) -> list[Any]:
            return [a if isinstance(a, RunError) else finish(a) for a in work_or_isolate(indices)]

        lengths = [len(source.ids) for source in sources]
        batches = make_batches(lengths, rows, self._budget, self._side_by_side, batch_size)
        completed = workers.start(answer, batches)

        def wait(progress: Callable[[int], None]) -> list[Any]:
            answers: dict[int, Any] = {}
            for indices, own in completed:
                answers.update(zip(indices, own, strict=True))
                progress(len(indices))
            return [answers[index] for index in range(len(sources))]

        return wait

    @contextmanager
    def _turn(self) -> Iterator[None]:
        if self._gpu_lock is None:
            yield
            return
        # Not cuDNN's attention, which plans anew for each shape, and every batch has its own.
        kinds = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
        with self._gpu_lock, sdpa_kernel(kinds):
            yield
