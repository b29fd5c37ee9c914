"""Running the model on one side of a calibration's lines."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import TypeVar

import torch

from beamcli.engine.batch import Batch
from beamcli.errors import InputError, RunError
from beamcli.evaluation.calibration.lengths import LengthFit, fit_lengths
from beamcli.evaluation.calibration.pairs import Pair, reference_lists
from beamcli.evaluation.calibration.tuning import Setting
from beamcli.evaluation.metrics.quality import Quality, References
from beamcli.options import DecodeOptions
from beamcli.pipeline.constraints import Guidance
from beamcli.pipeline.model import LoadedModel
from beamcli.pipeline.plan import Plan, make_plan
from beamcli.progress import StageProgress, start_stage

Answer = TypeVar("Answer")


class Trials:
    def __init__(
        self,
        model: LoadedModel,
        pairs: Sequence[Pair],
        options: DecodeOptions,
        tokenize: str,
        progress: StageProgress,
    ) -> None:
        self._model, self._pairs, self._options, self._progress = model, pairs, options, progress
        self.references = References(reference_lists(pairs), tokenize)
        encoder = model.source_encoder(options)
        self._sources = [encoder.encode(pair.source, pair.number) for pair in pairs]
        for pair, source in zip(pairs, self._sources, strict=True):
            if not source.ids:
                raise InputError("holds nothing that the model can read; remove it", pair.number)

    def fit_lengths(self) -> LengthFit:
        states = None
        if self._model.engine.gives_encoder_states:
            rows = self._run("Encoding", self._plan(), lambda b: list(b.mean_states().cpu()))
            states = torch.stack(rows)
        encode = self._model.tokenizer.encode
        targets = [
            fmean(len(encode(text.strip())) + 1 for text in pair.references if text.strip())
            for pair in self._pairs
        ]
        return fit_lengths([source.length for source in self._sources], targets, states)

    def bleu_of(
        self, expected: list[float], settings: Sequence[Setting], prune: float | None
    ) -> list[float]:
        """Each setting's BLEU, all from one search."""
        plan = self._plan(prune=prune)

        def work(batch: Batch) -> list[list[str] | RunError]:
            rankings = [
                (setting.ranking, [setting.length_scale * expected[line] for line in batch.indices])
                for setting in settings
            ]
            return [
                answer
                if isinstance(answer, RunError)
                else [text(own[0].ids) for own in answer.lists]
                for answer in batch.search(plan, rankings)
            ]

        text = self._model.targets.text
        stage = "Tuning the methods" if prune is None else f"Trying --prune {prune:g}"
        by_line = self._run(stage, plan, work)
        return [self.references.bleu(outputs) for outputs in zip(*by_line, strict=True)]

    def quality(self, stage: str, method: str, prune: float | None) -> Quality:
        """Of what `decode` gives with these two options."""
        plan = self._plan(method, prune)
        outcomes = self._run(stage, plan, lambda batch: batch.decode(plan))
        return self.references.quality([self._model.targets.text(o.found[0].ids) for o in outcomes])

    def _plan(self, method: str | None = None, prune: float | None = None) -> Plan:
        options = replace(self._options, method=method, prune=prune)
        return make_plan(options, self._model, Guidance(self._model, options).bans)

    def _run(
        self, stage: str, plan: Plan, work: Callable[[Batch], Sequence[Answer | RunError]]
    ) -> list[Answer]:
        advance = start_stage(self._progress, stage, len(self._sources))
        with self._model.engine.workers() as workers:
            answers = self._model.engine.start(
                work, self._sources, plan.rows, plan.batch_size, workers
            )(advance)
        for pair, answer in zip(self._pairs, answers, strict=True):
            if isinstance(answer, RunError):
                raise RunError(answer.message, pair.number)
        return [answer for answer in answers if not isinstance(answer, RunError)]
