"""A model on its device, working through lists of token ids in batches."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar, cast

import torch

from beamcli.errors import RunError, last_line
from beamcli.models.archive import interpreted, load_module
from beamcli.models.contract import Model, embeddings
from beamcli.models.metadata import Metadata
from beamcli.models.predictor import read_predictor
from beamcli.models.transformer import Transformer
from beamcli.options import DType
from beamcli.runtime.batch import Batch, PlacedModel
from beamcli.runtime.batching import choose_budget, make_batches
from beamcli.runtime.device import choose_device, choose_dtype, choose_threads
from beamcli.runtime.prepack import can_prepack, prepack
from beamcli.runtime.workers import Workers
from beamcli.text.sources import Source

Answer = TypeVar("Answer")


class Engine:
    def __init__(
        self,
        archive: Path,
        metadata: Metadata,
        vocabulary_size: int,
        device: str,
        dtype: DType,
        threads: int | None,
    ) -> None:
        self.device = choose_device(device)
        self.dtype = choose_dtype(dtype, self.device)
        self.dtype_name = str(self.dtype).removeprefix("torch.")
        self._cores = choose_threads(threads)
        on_cpu = self.device.type == "cpu"
        self._budget = choose_budget(on_cpu, vocabulary_size)
        self._worker_count = self._cores if on_cpu else 1

        module = load_module(archive, metadata)
        predictor = read_predictor(archive).to(self.device) if metadata.length_predictor else None
        try:
            module.to(self.device, self.dtype)
        except RuntimeError as error:
            raise RunError(f"cannot put the model on {self.device}: {last_line(error)}") from error
        self.gives_attention = hasattr(module, "attention")
        self.gives_encoder_states = hasattr(module, "encoder_states")
        self._model = PlacedModel(
            cast(Model, module),
            predictor,
            self.device,
            self.dtype,
            metadata.pad_id,
            self._budget,
        )

    @property
    def window_size(self) -> int:
        return self._budget.window * self._worker_count

    def prepare_to_search(self) -> None:
        """Packed weights pay in a search's many small products, but not in scoring's large ones."""
        module = self._model.module
        if (
            self.device.type == "cpu"
            and isinstance(module, Transformer)
            and can_prepack(self.dtype)
        ):
            prepack(module)

    def embeddings(self) -> torch.Tensor | None:
        module = self._model.module
        return embeddings(module) if hasattr(module, "embeddings") else None

    def workers(self) -> Workers:
        return Workers(self._worker_count, self._cores)

    def run(
        self,
        work: Callable[[Batch], Sequence[Answer | RunError]],
        sources: Sequence[Source],
        rows: int,
        batch_size: int | None,
        workers: Workers,
        progress: Callable[[int], None],
    ) -> list[Answer | RunError]:
        """What `work` gives for each source, in order, if it gives the model `rows` for each.

        `progress` gets each batch's size.
        """

        def work_or_isolate(indices: list[int]) -> Sequence[Answer | RunError]:
            """If the model raises, halve the batch until the sentence at fault stands alone."""
            try:
                with torch.inference_mode(), interpreted():
                    return work(Batch(self._model, sources, indices, workers.raise_if_closing))
            except (RunError, torch.OutOfMemoryError) as error:
                if len(indices) == 1:
                    return [RunError(last_line(error))]
            middle = len(indices) // 2
            return [*work_or_isolate(indices[:middle]), *work_or_isolate(indices[middle:])]

        lengths = [len(source.ids) for source in sources]
        batches = make_batches(lengths, rows, self._budget, self._worker_count, batch_size)
        answers: dict[int, Answer | RunError] = {}
        for indices, own in workers.run(work_or_isolate, batches):
            answers.update(zip(indices, own, strict=True))
            progress(len(indices))
        return [answers[index] for index in range(len(sources))]
