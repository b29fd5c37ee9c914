"""Running a calibration. Imports torch only once its arguments have been checked."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from beamcli.api import load
from beamcli.declaration import as_flags
from beamcli.errors import UsageError
from beamcli.evaluation.calibration.pairs import LEAST_LINES, split_pairs
from beamcli.evaluation.calibration.tuning import tune, tune_memory
from beamcli.evaluation.metrics.quality import (
    DEFAULT_TOKENIZE,
    UNRELATED_ADVICE,
    UNRELATED_BLEU,
    Quality,
    data_signature,
)
from beamcli.evaluation.report import FORMAT_VERSION, Report
from beamcli.io.aligned import checked_parallel
from beamcli.io.files import check_writable
from beamcli.options import DecodeOptions, DType
from beamcli.progress import StageProgress
from beamcli.store.metadata import MEMORY
from beamcli.text.tidying import printable

_SOUND_LINES = 150  # to tune on
DEFAULT_MAX_LINES = 1000


@dataclass(frozen=True, kw_only=True)
class Calibration(Report):
    command = "calibrate"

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
    beam: int = DecodeOptions.beam
    archive: str = ""

    def record(self) -> dict[str, Any]:
        figures = asdict(self)
        flags = {"model": figures.pop("archive"), **self.recommended, "beam": figures.pop("beam")}
        command = f"beamcli decode {as_flags(flags)}"
        return {"format_version": FORMAT_VERSION, **figures, "command": command}

    def table(self, is_terminal: bool) -> str:
        length = f"ratio {self.length_ratio:g}, off by {self.ratio_error:.2f} tokens"
        if self.predictor_error is None:
            length += "; a predictor needs a model that exports `encoder_states`"
        else:
            length += f"; predictor off by {self.predictor_error:.2f}; keeping the {self.length}"
        trials = ("before", self.before, self.previous), ("after", self.after, self.recommended)
        lines = [
            f"Tuned on {self.tuning_lines} lines at beam {self.beam}",
            f"  length: {length}",
            *(f"  {method}: {as_flags(values)}" for method, values in self.tuned.items()),
            f"\nOn {self.held_out_lines} other lines",
            "            BLEU    chrF   ratio",
            *(
                f"  {name:6}  {q.bleu:6.2f}  {q.chrf:6.2f}  {q.length_ratio:6.3f}  {as_flags(used)}"
                for name, q, used in trials
            ),
            f"\n{self.signature_line()}",
            f"Use: {printable(self.record()['command'])}",
        ]
        return "".join(f"{line}\n" for line in lines)

    @property
    def doubt(self) -> str | None:
        """A reason not to rely on it."""
        if self.after.bleu < UNRELATED_BLEU:
            return f"BLEU is near 0, so the tuning means little; {UNRELATED_ADVICE}"
        if self.tuning_lines < _SOUND_LINES:
            return "on so few lines the tuned values are partly chance; a few hundred are better"
        if self.after.bleu < self.before.bleu:
            return "the held-out lines score lower after; check on more with sweep-beam"
        return None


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
    translation_memory: str | os.PathLike[str] | None = None,
    encoding: str = "utf-8",  # of the translation memory
    max_lines: int = DEFAULT_MAX_LINES,
    tokenize: str = DEFAULT_TOKENIZE,
    plain: bool | None = None,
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
        plain=plain,
        truncate=truncate,
        batch_size=batch_size,
    )
    if beam < 2:
        raise UsageError("calibrating needs a beam of at least 2: a greedy search ranks nothing")
    if max_lines < LEAST_LINES:
        raise UsageError(f"--max-lines must be at least {LEAST_LINES}")
    if "," in device:
        raise UsageError("calibrating runs on one device; give --device one")
    path = Path(output)
    check_writable(path)
    sources, references = checked_parallel(sources, references)
    tuning_pairs, held_pairs = split_pairs(sources, references, max_lines)
    with load(model, device=device, dtype=dtype, threads=threads) as decoder:
        archive = decoder.members[0]
        if path.exists() and path.samefile(decoder.archives[0]):
            raise UsageError(f"{path} is also the model; write to another file")
        archive.check_can_save_as(path)

        memory: dict[str, Any] = {}
        if translation_memory is not None:
            memory = {
                "translation_memory": os.fspath(translation_memory),
                "file_encoding": encoding,
            }
            decoder.prepare(replace(options, **memory))  # a bad file is refused before the work

        from beamcli.evaluation.calibration.trials import Trials

        trials = partial(Trials, options=options, tokenize=tokenize, progress=progress)
        tuning_side, held_side = trials(decoder, tuning_pairs), trials(decoder, held_pairs)
        fit, previous_method = tuning_side.fit_lengths(), decoder.default_method
        tuning = tune(partial(tuning_side.bleu_of, fit.expected))
        if memory:
            with_memory = partial(tuning_side.quality, "Tuning the memory", **memory)
            values = tune_memory(lambda tried: with_memory(prune=tuning.prune, **tried).bleu)
            tuning = replace(tuning, tuned=tuning.tuned | {MEMORY: values})
            del with_memory
        before = held_side.quality("Held out, before", method=previous_method, **memory)
    recommended: dict[str, Any] = {"method": tuning.method, "prune": tuning.prune}
    metadata = replace(
        decoder.pipeline.model.metadata,
        prompt=decoder.pipeline.model.prompt(options),
        **decoder.pipeline.model.own_codes(options),
        length_ratio=round(fit.ratio, 4),
        length_predictor=fit.predictor is not None,
        tuned=tuning.tuned,
        recommended=recommended | {"beam": int(beam)},
    )
    archive.save_as(path, metadata, fit.predictor)
    signature = decoder.signature(options) | data_signature(
        sources, references, held_side.references
    )

    # What is reported is what the written file does. One model is in memory at a time.
    del decoder, tuning_side, held_side
    with load(path.resolve(), device=device, dtype=dtype, threads=threads) as written:
        after = trials(written, held_pairs).quality("Held out, after", **recommended, **memory)
    used = {"translation_memory": memory["translation_memory"]} if memory else {}
    return Calibration(
        tuning_lines=len(tuning_pairs),
        held_out_lines=len(held_pairs),
        length="predictor" if fit.predictor else "ratio",
        length_ratio=round(fit.ratio, 4),
        ratio_error=fit.ratio_error,
        predictor_error=fit.predictor_error,
        tuned=tuning.tuned,
        previous={"method": previous_method, "prune": None} | used,
        recommended=recommended | used,
        before=before,
        after=after,
        signature=signature,
        beam=beam,
        archive=str(path),
    )
