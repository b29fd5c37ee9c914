"""A user's options and an archive's defaults, settled once into what the search will do."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from beamcli.engine.batching import typical_rows
from beamcli.errors import UsageError
from beamcli.options import DecodeOptions, LengthSource
from beamcli.pipeline.relevance import check_method, check_strategy, unused_by_method
from beamcli.pipeline.reranking import pool_size
from beamcli.search.methods import METHODS, Method
from beamcli.search.settings import Bans, Ranking, SearchSettings
from beamcli.store.metadata import Metadata

if TYPE_CHECKING:
    from beamcli.pipeline.model import LoadedModel
    from beamcli.search.strategies import Strategy
    from beamcli.text.sources import Source

# L is a floor, not a mean: a search that is told to expect too much invents text to fill it.
DEFAULT_LENGTH_SCALES: dict[LengthSource, float] = {"predictor": 0.85, "ratio": 0.85, "draft": 0.9}


@dataclass(frozen=True)
class ExpectedLength:
    """L is `factor` times a length: the predicted one, the source's, or the greedy output's."""

    source: LengthSource
    factor: float


@dataclass(frozen=True, kw_only=True)
class Plan:
    search: SearchSettings
    strategy: Strategy
    seed: int | None
    ranking: Ranking
    expected_length: ExpectedLength | None
    max_length: int | None
    model_limit: int
    batch_size: int | None
    keeps_dead_rows: bool  # as the GPU's fixed shapes do

    @property
    def rows(self) -> int:
        """How many a sentence typically gives the model."""
        prune = None if self.keeps_dead_rows else self.search.prune
        return self.search.groups * typical_rows(self.search.group_size, prune)

    def cap(self, source: Source) -> int:
        usual = max(
            3 * source.length + 10 + source.required_length, (self.search.min_length or 0) + 10
        )
        return self.max_length or min(usual, self.model_limit)


def make_plan(options: DecodeOptions, model: LoadedModel, bans: Bans | None = None) -> Plan:
    from beamcli.engine.strategy import make_strategy  # imports torch

    metadata = model.metadata
    name = metadata.default_method if options.method is None else options.method
    check_strategy(options)
    check_method(options, name)
    needs_length = "length" not in unused_by_method(name, options.stop)
    for flag, length in ("--max-length", options.max_length), ("--min-length", options.min_length):
        if length is not None and length > metadata.max_target_length:
            raise UsageError(f"{flag} can be at most {metadata.max_target_length} for this model")
    *lead_ids, start_id = model.frame(options).before_target
    tuned = metadata.tuned.get(name, {})
    method = _method(name, options, tuned, model.engine.gives_attention)
    return Plan(
        search=SearchSettings(
            beam=options.beam,
            groups=options.group_count,
            prune=options.prune,
            start_id=start_id,
            lead_ids=tuple(lead_ids),
            end_id=metadata.end_id,
            forbidden_ids=tuple(metadata.forbidden_ids),
            min_length=options.min_length,
            no_repeat_ngram=options.no_repeat_ngram,
            bans=bans,
        ),
        strategy=make_strategy(options, model.engine, model.tokenizer),
        seed=options.seed,
        ranking=Ranking(
            method=method, stop=options.stop or method.default_stop, n_best=pool_size(options)
        ),
        expected_length=_expected_length(options, metadata, tuned) if needs_length else None,
        max_length=options.max_length,
        model_limit=metadata.max_target_length,
        batch_size=options.batch_size,
        keeps_dead_rows=model.engine.device.type != "cpu",
    )


def _method(
    name: str, options: DecodeOptions, tuned: dict[str, float], gives_attention: bool
) -> Method:
    kind = METHODS[name]
    values = {option: tuned[option] for option in kind.parameters() if option in tuned}
    if "beta" in kind.parameters() and not gives_attention:
        if options.beta:
            raise UsageError("--beta needs a model that exports `attention`; leave it out")
        values["beta"] = 0
    for option in kind.parameters():
        if getattr(options, option) is not None:
            values[option] = getattr(options, option)
    return kind(**values)


def _expected_length(
    options: DecodeOptions, metadata: Metadata, tuned: dict[str, float]
) -> ExpectedLength:
    own_ratio = options.length_ratio is not None
    source = options.length or ("ratio" if own_ratio else metadata.default_length)
    if own_ratio and source != "ratio":
        raise UsageError(f"--length-ratio belongs to --length ratio, but --length is {source}")
    if source == "predictor" and not metadata.length_predictor:
        raise UsageError("this model has no length predictor; `beamcli calibrate` can fit one")

    scale = DEFAULT_LENGTH_SCALES[source]
    if options.length_scale is not None:
        scale = options.length_scale
    elif source == metadata.default_length and not own_ratio:  # what it was tuned for
        scale = tuned.get("length_scale", scale)
    if source != "ratio":
        return ExpectedLength(source, scale)
    ratio = options.length_ratio if own_ratio else metadata.length_ratio
    if ratio is None:
        raise UsageError("this model has no length ratio; give --length-ratio, or --length draft")
    return ExpectedLength(source, scale * ratio)
