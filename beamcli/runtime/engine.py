"""A model on its device, searching lists of token ids."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from beamcli.errors import RunError, last_line
from beamcli.models.archive import interpreted, load_module
from beamcli.models.contract import Model, encode, start_stepper
from beamcli.models.metadata import Metadata
from beamcli.models.transformer import Transformer
from beamcli.options import DType
from beamcli.runtime.batching import choose_budget, make_batches
from beamcli.runtime.device import choose_device, choose_dtype, choose_threads
from beamcli.runtime.plan import Plan
from beamcli.runtime.prepack import can_prepack, prepack
from beamcli.runtime.workers import Workers
from beamcli.search.beam import beam_search
from beamcli.search.methods import Raw
from beamcli.search.pools import Found
from beamcli.search.settings import SearchSettings
from beamcli.text.sources import Source


@dataclass(frozen=True)
class Outcome:
    """One sentence's list, or why it has none."""

    found: list[Found] = field(default_factory=list)
    expected_length: float | None = None
    failure: str | None = None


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
        self._device = choose_device(device)
        self._dtype = choose_dtype(dtype, self._device)
        self._cores = choose_threads(threads)
        self._pad_id = metadata.pad_id
        on_cpu = self._device.type == "cpu"
        self._budget = choose_budget(on_cpu, vocabulary_size)
        self._worker_count = self._cores if on_cpu else 1

        module = load_module(archive, metadata)
        try:
            module.to(self._device, self._dtype)
        except RuntimeError as error:
            raise RunError(f"cannot put the model on {self._device}: {last_line(error)}") from error
        if on_cpu and isinstance(module, Transformer) and can_prepack(self._dtype):
            prepack(module)
        self._model = cast(Model, module)

    @property
    def window_size(self) -> int:
        return self._budget.window * self._worker_count

    def workers(self) -> Workers:
        return Workers(self._worker_count, self._cores)

    def search(
        self,
        sources: Sequence[Source],
        plan: Plan,
        workers: Workers,
        progress: Callable[[int], None],
    ) -> list[Outcome]:
        """Outcomes in the order of `sources`. `progress` gets the size of each finished batch."""

        def work(batch: list[int]) -> list[Outcome]:
            with torch.inference_mode(), interpreted():
                chosen = [sources[index] for index in batch]
                return self._search_or_isolate(chosen, plan, workers.raise_if_closing)

        lengths = [len(source.ids) for source in sources]
        batches = make_batches(
            lengths, plan.search.beam, self._budget, self._worker_count, plan.batch_size
        )
        outcomes: dict[int, Outcome] = {}
        for batch, answers in workers.run(work, batches):
            outcomes.update(zip(batch, answers, strict=True))
            progress(len(batch))
        return [outcomes[index] for index in range(len(sources))]

    def _search_or_isolate(
        self, sources: list[Source], plan: Plan, before_step: Callable[[], None]
    ) -> list[Outcome]:
        """If the model raises, halve the batch until the sentence at fault stands alone."""
        try:
            return self._search_batch(sources, plan, before_step)
        except (RunError, torch.OutOfMemoryError) as error:
            if len(sources) == 1:
                return [Outcome(failure=last_line(error))]
        middle = len(sources) // 2
        return [
            outcome
            for half in (sources[:middle], sources[middle:])
            for outcome in self._search_or_isolate(half, plan, before_step)
        ]

    def _search_batch(
        self, sources: list[Source], plan: Plan, before_step: Callable[[], None]
    ) -> list[Outcome]:
        memory, state = encode(self._model, *self._pad(sources))
        caps = [plan.cap(source.length) for source in sources]

        def run(settings: SearchSettings, expected: list[float]) -> list[list[Found]]:
            stepper = start_stepper(self._model, memory, state)
            limits = torch.tensor([caps, expected], device=self._device)
            return beam_search(stepper, settings, limits[0], limits[1], before_step)

        rule = plan.expected_length
        expected = [0.0] * len(sources)
        if rule and rule.source == "ratio":
            expected = [rule.factor * source.length for source in sources]
        elif rule:
            drafts = run(replace(plan.search, beam=1, n_best=1, method=Raw()), expected)
            expected = [rule.factor * _draft_length(draft) for draft in drafts]
        return [
            Outcome(found, length if rule else None) if found else self._no_output()
            for found, length in zip(run(plan.search, expected), expected, strict=True)
        ]

    def _pad(self, sources: list[Source]) -> tuple[Tensor, Tensor]:
        """-> ids [B,S], mask [B,S]"""
        lengths = [len(source.ids) for source in sources]
        width = max(lengths)
        rows = [source.ids + [self._pad_id] * (width - len(source.ids)) for source in sources]
        mask = torch.arange(width) < torch.tensor(lengths)[:, None]
        return torch.tensor(rows, device=self._device), mask.to(self._device)

    def _no_output(self) -> Outcome:
        advice = "check its weights" if self._dtype == torch.float32 else "try --dtype float32"
        return Outcome(failure=f"the model returned NaN or gave no output a probability; {advice}")


def _draft_length(draft: list[Found]) -> int:
    """A draft that ran to the cap says nothing about the right length."""
    return len(draft[0].ids) if draft and not draft[0].capped else 0
