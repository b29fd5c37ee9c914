"""What a user can ask of a search."""

from dataclasses import dataclass
from numbers import Integral
from typing import Literal, get_args

from beamcli.errors import UsageError

StopRule = Literal["exact", "predicted", "top", "beam", "never"]
LengthSource = Literal["ratio", "draft"]
OnError = Literal["stop", "skip"]
DType = Literal["auto", "float32", "bfloat16", "float16"]

DEFAULT_MODEL = "sample:en-de"
MAX_BEAM = 1024
MAX_THREADS = 1024


@dataclass(frozen=True, kw_only=True)
class DecodeOptions:
    """Each field is the `decode` flag of the same name. Where allowed, None is the default."""

    beam: int = 5
    n_best: int = 1
    method: str | None = None
    alpha: float | None = None
    stop: StopRule | None = None
    length: LengthSource | None = None
    length_ratio: float | None = None
    length_scale: float | None = None
    max_length: int | None = None
    prompt: str | None = None
    truncate: bool = False
    on_error: OnError = "stop"
    batch_size: int | None = None

    def __post_init__(self) -> None:
        if None in (self.beam, self.n_best, self.on_error):
            raise UsageError("beam, n_best and on_error cannot be None; leave them out instead")
        check_count("--beam", self.beam, MAX_BEAM)
        check_count("--n-best", self.n_best)
        check_count("--max-length", self.max_length)
        check_count("--batch-size", self.batch_size)
        _check_range("--alpha", self.alpha, 10)
        _check_range("--length-ratio", self.length_ratio, 1000)
        _check_range("--length-scale", self.length_scale, 1000)
        check_choice("--stop", self.stop, get_args(StopRule))
        check_choice("--length", self.length, get_args(LengthSource))
        check_choice("--on-error", self.on_error, get_args(OnError))
        if self.n_best > self.beam:
            raise UsageError(
                f"-n {self.n_best} is more than the beam of {self.beam}; add -b {self.n_best}"
            )


def check_count(flag: str, value: int | None, most: int | None = None) -> None:
    if value is None:
        return
    if not isinstance(value, Integral) or value < 1:
        raise UsageError(f"{flag} must be a whole number of at least 1, not {value!r}")
    if most is not None and value > most:
        raise UsageError(f"{flag} can be at most {most}, not {value}")


def check_choice(flag: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise UsageError(f"{flag} must be one of {', '.join(choices)}, not {value!r}")


def _check_range(flag: str, value: float | None, most: float) -> None:
    if value is not None and not 0 <= value <= most:  # NaN fails this too
        raise UsageError(f"{flag} must be between 0 and {most}, not {value}")
