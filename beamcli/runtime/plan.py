"""A user's options and an archive's defaults, settled once into what the search will do."""

from dataclasses import dataclass, fields

from beamcli.errors import UsageError
from beamcli.models.metadata import Metadata
from beamcli.options import DecodeOptions, LengthSource
from beamcli.search.methods import METHODS, Method, find_method
from beamcli.search.settings import SearchSettings

# L is a floor, not a mean: a search that is told to expect too much invents text to fill it.
DEFAULT_LENGTH_SCALES: dict[LengthSource, float] = {"ratio": 0.85, "draft": 0.9}


@dataclass(frozen=True)
class ExpectedLength:
    """L is `factor` times the length of the source (ratio) or of the greedy output (draft)."""

    source: LengthSource
    factor: float


@dataclass(frozen=True, kw_only=True)
class Plan:
    search: SearchSettings
    expected_length: ExpectedLength | None
    max_length: int | None
    model_limit: int
    batch_size: int | None

    def cap(self, source_length: int) -> int:
        return self.max_length or min(3 * source_length + 10, self.model_limit)


def default_method(metadata: Metadata) -> str:
    return "length-norm" if metadata.length_ratio is None else "bp-norm"


def make_plan(options: DecodeOptions, metadata: Metadata) -> Plan:
    name = default_method(metadata) if options.method is None else options.method
    method = _method(name, options)
    stop = options.stop or method.default_stop
    if method.uses_expected_length or stop == "predicted":
        expected_length = _expected_length(options, metadata)
    else:
        expected_length = None
        _refuse_length_flags(name, options)
    if options.max_length is not None and options.max_length > metadata.max_target_length:
        raise UsageError(f"--max-length can be at most {metadata.max_target_length} for this model")
    return Plan(
        search=SearchSettings(
            beam=options.beam,
            n_best=options.n_best,
            method=method,
            stop=stop,
            start_id=metadata.start_id,
            end_id=metadata.end_id,
            forbidden_ids=tuple(metadata.forbidden_ids),
        ),
        expected_length=expected_length,
        max_length=options.max_length,
        model_limit=metadata.max_target_length,
        batch_size=options.batch_size,
    )


def _method(name: str, options: DecodeOptions) -> Method:
    kind = find_method(name)
    owners: dict[str, list[str]] = {}
    for owner, other in METHODS.items():
        for parameter in fields(other):
            owners.setdefault(parameter.name, []).append(owner)
    given = {flag: value for flag in owners if (value := getattr(options, flag)) is not None}
    for flag in given:
        if name not in owners[flag]:
            raise UsageError(
                f"--{flag} belongs to --method {' or '.join(owners[flag])}, "
                f"but the method is {name}"
            )
    return kind(**given)


def _refuse_length_flags(name: str, options: DecodeOptions) -> None:
    users = " or ".join(user for user, kind in METHODS.items() if kind.uses_expected_length)
    for flag in ("length", "length_ratio", "length_scale"):
        if getattr(options, flag) is not None:
            raise UsageError(
                f"--{flag.replace('_', '-')} belongs to --method {users} and to --stop predicted, "
                f"but the method is {name}"
            )


def _expected_length(options: DecodeOptions, metadata: Metadata) -> ExpectedLength:
    ratio = metadata.length_ratio if options.length_ratio is None else options.length_ratio
    source = options.length or ("draft" if ratio is None else "ratio")
    scale = DEFAULT_LENGTH_SCALES[source] if options.length_scale is None else options.length_scale
    if source == "draft":
        if options.length_ratio is not None:
            raise UsageError("--length-ratio belongs to --length ratio, but --length is draft")
        return ExpectedLength(source, scale)
    if ratio is None:
        raise UsageError("this model has no length ratio; give --length-ratio, or --length draft")
    return ExpectedLength(source, scale * ratio)
