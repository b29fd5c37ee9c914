"""What a user can ask of a search."""

import shlex
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from numbers import Integral
from typing import Any, Literal, get_args

from beamcli.errors import UsageError

StopRule = Literal["exact", "predicted", "top", "beam", "never"]
LengthSource = Literal["predictor", "ratio", "draft"]
OnError = Literal["stop", "skip"]
DType = Literal["auto", "float32", "bfloat16", "float16"]

DEFAULT_MODEL = "sample:en-de"
MAX_BEAM = 1024
MAX_THREADS = 1024
STARTING_PRUNE = 1.5  # what messages suggest for a model that has not been calibrated


@dataclass(frozen=True, kw_only=True)
class DecodeOptions:
    """Each field is the `decode` flag of the same name. Where allowed, None is the default."""

    beam: int = 5
    n_best: int = 1
    method: str | None = None
    alpha: float | None = None
    beta: float | None = None
    reward: float | None = None
    stop: StopRule | None = None
    prune: float | None = None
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
        _check_range("--alpha", self.alpha, 0, 10)
        _check_range("--beta", self.beta, 0, 1000)
        _check_range("--reward", self.reward, -1000, 1000)
        _check_range("--prune", self.prune, 0, 1000)
        _check_range("--length-ratio", self.length_ratio, 0, 1000)
        _check_range("--length-scale", self.length_scale, 0, 1000)
        check_choice("--stop", self.stop, get_args(StopRule))
        check_choice("--length", self.length, get_args(LengthSource))
        check_choice("--on-error", self.on_error, get_args(OnError))
        if self.n_best > self.beam:
            raise UsageError(
                f"-n {self.n_best} is more than the beam of {self.beam}; add -b {self.n_best}"
            )


def given_options(options: DecodeOptions) -> dict[str, Any]:
    """Without the defaults, so that an option added later changes no stored record."""
    defaults = asdict(DecodeOptions())
    return {name: value for name, value in asdict(options).items() if value != defaults[name]}


def as_flags(options: Mapping[str, object]) -> str:
    """The options that are set, as a shell command would give them."""
    words = []
    for name, value in options.items():
        if value is True:
            words.append(flag_name(name))
        elif value is not None:
            words += [flag_name(name), f"{value:g}" if isinstance(value, float) else str(value)]
    return shlex.join(words)


def flag_name(option: str) -> str:
    return {"beam": "-b", "model": "-m"}.get(option, "--" + option.replace("_", "-"))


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


def _check_range(flag: str, value: float | None, least: float, most: float) -> None:
    if value is not None and (isinstance(value, str) or not least <= value <= most):  # or NaN
        raise UsageError(f"{flag} must be between {least} and {most}, not {value!r}")
