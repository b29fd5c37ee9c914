"""Running a calibration. Imports torch only once its arguments have been checked."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from beamcli.errors import UsageError
from beamcli.evaluation.calibration.pairs import LEAST_LINES, split_pairs
from beamcli.evaluation.calibration.tuning import Tuning, tune
from beamcli.evaluation.metrics.quality import DEFAULT_TOKENIZE, Quality, data_signature
from beamcli.io.files import check_writable
from beamcli.io.parallel import check_parallel, tidied
from beamcli.options import DecodeOptions, DType
from beamcli.pipeline.model import LoadedModel, load_model
from beamcli.progress import StageProgress

if TYPE_CHECKING:
    from beamcli.evaluation.calibration.lengths import LengthFit

DEFAULT_MAX_LINES = 1000


@dataclass(frozen=True, kw_only=True)
class Calibration:
    tuning_lines: int
    held_out_lines: int
    length: str  # "predictor" or "ratio": the one that was kept
    length_ratio: float
    ratio_error: float  # in tokens, cross-validated
    predictor_error: float | None  # None if the model gives no encoder states
    tuned: dict[str, dict[str, float]]
    previous: dict[str, Any]  # the options of `before`
    recommended: dict[str, Any]  # the options of `after`
    before: Quality  # on the held-out lines
    after: Quality
    signature: dict[str, Any] = field(default_factory=dict)


def calibrate(
    model: str | os.PathLike[str],
    sources: Sequence[str],
    references: Sequence[Sequence[str]],
    output: str | os.PathLike[str],
    *,
    beam: int = DecodeOptions.beam,
    prompt: str | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    max_lines: int = DEFAULT_MAX_LINES,
    tokenize: str = DEFAULT_TOKENIZE,
    truncate: bool = False,
    batch_size: int | None = None,
    device: str = "auto",
    dtype: DType = "auto",
    threads: int | None = None,
    progress: StageProgress = lambda stage, done, total: None,
) -> Calibration:
    """Write `model` to `output`, with a length predictor and defaults fitted to these lines."""
    options = DecodeOptions(
        beam=beam,
        prompt=prompt,
        source_lang=source_lang,
        target_lang=target_lang,
        truncate=truncate,
        batch_size=batch_size,
    )
    if beam < 2:
        raise UsageError("calibrating needs a beam of at least 2: a greedy search ranks nothing")
    if max_lines < LEAST_LINES:
        raise UsageError(f"--max-lines must be at least {LEAST_LINES}")
    path = Path(output)
    check_writable(path)
    check_parallel(sources, references)
    tuning_pairs, held_pairs = split_pairs(
        tidied(sources), [tidied(lines) for lines in references], max_lines
    )
    loaded = load_model([os.fspath(model)], device, dtype, threads)
    if path.exists() and path.samefile(loaded.archives[0]):
        raise UsageError(f"{path} is also the model; write to another file")

    from beamcli.evaluation.calibration.trials import Trials

    trials = partial(Trials, options=options, tokenize=tokenize, progress=progress)
    tuning_side, held_side = trials(loaded, tuning_pairs), trials(loaded, held_pairs)
    fit = tuning_side.fit_lengths()
    tuning = tune(partial(tuning_side.bleu_of, fit.expected))
    previous_method = loaded.metadata.default_method
    before = held_side.quality("Held out, before", previous_method, None)
    recommended = {"method": tuning.method, "prune": tuning.prune}
    _write(loaded, path, options, fit, tuning, recommended)

    signature = loaded.signature(str(loaded.engine.device), loaded.engine.dtype_name, options)
    signature |= data_signature(
        tidied(sources), list(map(tidied, references)), held_side.references
    )

    # What is reported is what the written file does. One model is in memory at a time.
    del loaded, tuning_side, held_side
    written = trials(load_model([str(path.resolve())], device, dtype, threads), held_pairs)
    return Calibration(
        tuning_lines=len(tuning_pairs),
        held_out_lines=len(held_pairs),
        length="predictor" if fit.predictor else "ratio",
        length_ratio=round(fit.ratio, 4),
        ratio_error=fit.ratio_error,
        predictor_error=fit.predictor_error,
        tuned=tuning.tuned,
        previous={"method": previous_method, "prune": None},
        recommended=recommended,
        before=before,
        after=written.quality("Held out, after", tuning.method, tuning.prune),
        signature=signature,
    )


def _write(
    model: LoadedModel,
    path: Path,
    options: DecodeOptions,
    fit: LengthFit,
    tuning: Tuning,
    recommended: dict[str, Any],
) -> None:
    metadata = replace(
        model.metadata,
        prompt=model.prompt(options),
        source_lang=options.source_lang or model.metadata.source_lang,
        target_lang=options.target_lang or model.metadata.target_lang,
        length_ratio=round(fit.ratio, 4),
        length_predictor=fit.predictor is not None,
        tuned=tuning.tuned,
        recommended=recommended,
    )
    model.members[0].save_as(path, metadata, fit.predictor)
