"""Running the model on one side of a calibration's lines."""

from collections.abc import Sequence
from concurrent.futures import as_completed
from dataclasses import replace
from statistics import fmean
from threading import Event
from typing import Any, cast

import torch

from beamcli.api import Decoder
from beamcli.engine.batch import Batch, Steps
from beamcli.engine.scheduler import Scheduler, Work
from beamcli.errors import BeamcliError, InputError, RunError
from beamcli.evaluation.calibration.lengths import LengthFit, fit_lengths
from beamcli.evaluation.calibration.pairs import Pair, reference_lists
from beamcli.evaluation.calibration.tuning import Setting
from beamcli.evaluation.metrics.quality import Quality, References
from beamcli.kernels.arrays import as_tensor
from beamcli.options import DecodeOptions
from beamcli.pipeline.front_end import check_texts
from beamcli.progress import StageProgress, start_stage


def _mean_states(batch: Batch) -> Steps[Sequence[Any]]:
    yield None
    return list(as_tensor(batch.mean_states()).cpu())


class Trials:
    def __init__(
        self,
        decoder: Decoder,
        pairs: Sequence[Pair],
        options: DecodeOptions,
        tokenize: str,
        progress: StageProgress,
    ) -> None:
        self._pipeline, self._model = decoder.pipeline, decoder.pipeline.model
        self._pairs, self._progress = pairs, progress
        self._options = replace(options, plain=options.plain is not False)
        self.references = References(reference_lists(pairs), tokenize)
        check_texts(options)
        encoder = self._model.source_encoder(options)
        self._sources = [encoder.encode(pair.source, pair.number) for pair in pairs]
        for pair, source in zip(pairs, self._sources, strict=True):
            if not source.ids:
                raise InputError("holds nothing that the model can read; remove it", pair.number)

    def fit_lengths(self) -> LengthFit:
        states = None
        if "encoder_states" in self._pipeline.scheduler.capabilities.methods:
            rows = self._run("Encoding", _mean_states)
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
        self._sources = [
            replace(source, expected_length=length)
            for source, length in zip(self._sources, expected, strict=True)
        ]

        def work(batch: Batch) -> Steps[Sequence[Any]]:
            lengths = [source.expected_length or 0.0 for source in batch.sources]
            rankings = [(s.ranking, [s.length_scale * n for n in lengths]) for s in settings]
            return batch.search(batch.plan, rankings)

        stage = "Tuning the methods" if prune is None else f"Trying --prune {prune:g}"
        searches = self._run(stage, work, prune=prune)
        by_setting = zip(*(found.lists for found in searches), strict=True)
        text = self._model.targets.text
        return [self.references.bleu([text(pool[0].ids) for pool in pools]) for pools in by_setting]

    def quality(self, stage: str, **changes: Any) -> Quality:
        """Of what `decode` gives with these options."""
        advance, pairs = start_stage(self._progress, stage, len(self._pairs)), self._pairs
        front_end = self._pipeline.prepare(replace(self._options, **changes))
        try:
            (results,) = self._pipeline.run(front_end, [[p.source for p in pairs]], advance)
        except BeamcliError as error:
            raise type(error)(error.message, error.line and pairs[error.line - 1].number) from None
        return self.references.quality([result.text for result in results])

    def _run(self, stage: str, work: Work, **changes: Any) -> list[Any]:
        advance, abandoned = start_stage(self._progress, stage, len(self._sources)), Event()
        plan = self._pipeline.prepare(replace(self._options, **changes)).plan
        scheduler = cast(Scheduler, self._pipeline.scheduler)
        futures = scheduler.submit(plan, self._sources, abandoned, work=work)
        try:
            for _ in as_completed(futures):
                advance(1)
            answers = [future.result() for future in futures]
        finally:
            abandoned.set()
        for pair, answer in zip(self._pairs, answers, strict=True):
            if isinstance(answer, RunError):
                raise RunError(answer.message, pair.number)
        return answers
