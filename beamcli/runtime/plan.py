"""A user's options and an archive's defaults, settled once into what the search will do."""

from dataclasses import dataclass

from beamcli.errors import UsageError
from beamcli.models.metadata import Metadata
from beamcli.options import DecodeOptions, LengthSource, StopRule, flag_name
from beamcli.search.methods import METHODS, Method, find_method
from beamcli.search.settings import Ranking, SearchSettings

# L is a floor, not a mean: a search that is told to expect too much invents text to fill it.
DEFAULT_LENGTH_SCALES: dict[LengthSource, float] = {"predictor": 0.85, "ratio": 0.85, "draft": 0.9}
_LENGTH_OPTIONS = ("length", "length_ratio", "length_scale")


@dataclass(frozen=True)
class ExpectedLength:
    """L is `factor` times a length: the predicted one, the source's, or the greedy output's."""

    source: LengthSource
    factor: float


@dataclass(frozen=True, kw_only=True)
class Plan:
    search: SearchSettings
    ranking: Ranking
    expected_length: ExpectedLength | None
    max_length: int | None
    model_limit: int
    batch_size: int | None

    def cap(self, source_length: int) -> int:
        return self.max_length or min(3 * source_length + 10, self.model_limit)


def default_method(metadata: Metadata) -> str:
    return "length-norm" if _default_length(metadata) == "draft" else "bp-norm"


def unused_options(method: str, stop: StopRule | None) -> dict[str, str]:
    """The options that this search has no use for, each with what it belongs to."""
    kind = find_method(method)
    unused = {
        parameter: "--method "
        + " or ".join(name for name, owner in METHODS.items() if parameter in owner.parameters())
        for other in METHODS.values()
        for parameter in other.parameters()
        if parameter not in kind.parameters()
    }
    if not (kind.uses_expected_length or stop == "predicted"):
        users = " or ".join(name for name, user in METHODS.items() if user.uses_expected_length)
        unused |= dict.fromkeys(_LENGTH_OPTIONS, f"--method {users} and to --stop predicted")
    return unused


def make_plan(options: DecodeOptions, metadata: Metadata, gives_attention: bool) -> Plan:
    name = default_method(metadata) if options.method is None else options.method
    unused = unused_options(name, options.stop)
    for option, owner in unused.items():
        if getattr(options, option) is not None:
            raise UsageError(f"{flag_name(option)} belongs to {owner}, but the method is {name}")
    if options.max_length is not None and options.max_length > metadata.max_target_length:
        raise UsageError(f"--max-length can be at most {metadata.max_target_length} for this model")
    tuned = metadata.tuned.get(name, {})
    method = _method(name, options, tuned, gives_attention)
    return Plan(
        search=SearchSettings(
            beam=options.beam,
            prune=options.prune,
            start_id=metadata.start_id,
            end_id=metadata.end_id,
            forbidden_ids=tuple(metadata.forbidden_ids),
        ),
        ranking=Ranking(
            method=method, stop=options.stop or method.default_stop, n_best=options.n_best
        ),
        expected_length=None if "length" in unused else _expected_length(options, metadata, tuned),
        max_length=options.max_length,
        model_limit=metadata.max_target_length,
        batch_size=options.batch_size,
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


def _default_length(metadata: Metadata) -> LengthSource:
    if metadata.length_predictor:
        return "predictor"
    return "draft" if metadata.length_ratio is None else "ratio"


def _expected_length(
    options: DecodeOptions, metadata: Metadata, tuned: dict[str, float]
) -> ExpectedLength:
    own_ratio = options.length_ratio is not None
    source = options.length or ("ratio" if own_ratio else _default_length(metadata))
    if own_ratio and source != "ratio":
        raise UsageError(f"--length-ratio belongs to --length ratio, but --length is {source}")
    if source == "predictor" and not metadata.length_predictor:
        raise UsageError("this model has no length predictor; `beamcli calibrate` can fit one")

    scale = DEFAULT_LENGTH_SCALES[source]
    if options.length_scale is not None:
        scale = options.length_scale
    elif source == _default_length(metadata) and not own_ratio:  # what it was tuned for
        scale = tuned.get("length_scale", scale)
    if source != "ratio":
        return ExpectedLength(source, scale)
    ratio = options.length_ratio if own_ratio else metadata.length_ratio
    if ratio is None:
        raise UsageError("this model has no length ratio; give --length-ratio, or --length draft")
    return ExpectedLength(source, scale * ratio)
