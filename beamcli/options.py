"""What a user can ask of a search."""

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from numbers import Integral, Real
from typing import Any, Literal, cast, get_args

from beamcli.errors import InputError, UsageError

StopRule = Literal["exact", "predicted", "top", "beam", "never"]
LengthSource = Literal["predictor", "ratio", "draft"]
StrategyName = Literal["beam", "diverse", "sample"]
DiversityName = Literal["hamming", "cumulative", "ngram", "embedding"]
Selection = Literal["best", "mbr"]
Spelling = Literal["text", "pieces", "ids"]
SourceMarks = Literal["end", "both", "none"]
OnError = Literal["stop", "skip"]
DType = Literal["auto", "fastest", "float32", "bfloat16", "float16", "int8"]

DEFAULT_MODEL = "sample:en-de"
DEFAULT_DIVERSITY: DiversityName = "hamming"
DEFAULT_STRENGTH = 0.5
MAX_BEAM = 1024
MAX_THREADS = 1024
MAX_TERM_TOKENS = 256  # of all of a line's terms
MAX_BANS = 10_000
FAST_PRUNE = 1.0
STARTING_PRUNE = 1.5  # what messages suggest for a model that has not been calibrated
FILE_OPTIONS = {"embeddings": "file of vectors", "glossary": "glossary", "ban_file": "list of bans"}
_REPEATED_OPTIONS = ("term", "ban")


@dataclass(frozen=True, kw_only=True)
class DecodeOptions:
    """Each field is the `decode` flag of the same name. Where allowed, None is the default."""

    beam: int = 5
    n_best: int = 1
    strategy: StrategyName = "beam"
    groups: int | None = None
    diversity: DiversityName | None = None
    diversity_strength: float | Sequence[float] | None = None  # several are a schedule by step
    diversity_order: int | None = None
    embeddings: str | os.PathLike[str] | None = None
    sibling_penalty: float | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    epsilon: float | None = None
    seed: int | None = None
    select: Selection = "best"
    distinct: bool = False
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
    min_length: int | None = None
    no_repeat_ngram: int | None = None
    prefix: str | None = None
    term: Sequence[str] | None = None
    glossary: str | os.PathLike[str] | None = None
    ban: Sequence[str] | None = None
    ban_file: str | os.PathLike[str] | None = None
    file_encoding: str = "utf-8"  # of `glossary` and `ban_file`; the flag is --encoding
    prompt: str | None = None
    source_lang: str | None = None
    target_lang: str | None = None
    input_as: Spelling = "text"
    output_as: Spelling = "text"
    truncate: bool = False
    split_long: bool = False
    on_error: OnError = "stop"
    batch_size: int | None = None

    def __post_init__(self) -> None:
        for name in ("beam", "n_best", "strategy", "select", "on_error", "input_as", "output_as"):
            if getattr(self, name) is None:
                raise UsageError(f"{name} cannot be None; leave it out instead")
        check_count("--beam", self.beam, MAX_BEAM)
        check_count("--n-best", self.n_best)
        check_count("--max-length", self.max_length)
        check_count("--min-length", self.min_length)
        check_count("--no-repeat-ngram", self.no_repeat_ngram)
        if self.min_length and self.max_length and self.min_length > self.max_length:
            raise UsageError("--min-length is more than --max-length")
        check_choice("--input-as", self.input_as, get_args(Spelling))
        check_choice("--output-as", self.output_as, get_args(Spelling))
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
        self._check_strategy_options()
        # One spelling for each value, so that equal options compare and are stored alike.
        if self.diversity_strength is not None:
            schedule = as_schedule(self.diversity_strength)
            strength = schedule if len(schedule) > 1 else schedule[0]
            object.__setattr__(self, "diversity_strength", strength)
        for name in FILE_OPTIONS:
            if getattr(self, name) is not None:
                object.__setattr__(self, name, os.fspath(getattr(self, name)))
        for name in _REPEATED_OPTIONS:
            texts = getattr(self, name)
            if texts is not None and not _are_texts(texts):
                raise UsageError(f"{name} must be a list of texts")
            object.__setattr__(self, name, tuple(texts) if texts else None)

    def _check_strategy_options(self) -> None:
        check_choice("--strategy", self.strategy, get_args(StrategyName))
        check_choice("--diversity", self.diversity, get_args(DiversityName))
        check_choice("--select", self.select, get_args(Selection))
        check_count("--groups", self.groups, MAX_BEAM)
        check_count("--diversity-order", self.diversity_order, 100)
        check_count("--top-k", self.top_k)
        _check_range("--sibling-penalty", self.sibling_penalty, 0, 1e9)
        _check_range("--temperature", self.temperature, 0.001, 1000)
        _check_range("--top-p", self.top_p, 0, 1)
        _check_range("--epsilon", self.epsilon, 0, 1)
        if self.seed is not None and not isinstance(self.seed, Integral):
            raise UsageError(f"--seed must be a whole number, not {self.seed!r}")
        if self.strategy == "diverse" and self.groups and self.beam % self.groups:
            fitting = -(-self.beam // self.groups) * self.groups
            raise UsageError(
                f"--groups {self.groups} does not divide the beam of {self.beam}; try -b {fitting}"
            )

    @property
    def refuses_long_lines(self) -> bool:
        return self.on_error == "stop" and not self.truncate

    @property
    def group_count(self) -> int:
        """Each sample is a group."""
        return 1 if self.strategy == "beam" else self.groups or self.beam


@dataclass(frozen=True, kw_only=True)
class ScoreOptions:
    """Each field is the `score` flag of the same name. Where allowed, None is the default."""

    method: str = "raw"
    alpha: float | None = None
    beta: float | None = None
    reward: float | None = None
    length: LengthSource | None = None
    length_ratio: float | None = None
    length_scale: float | None = None
    prompt: str | None = None
    source_lang: str | None = None
    target_lang: str | None = None
    input_as: Spelling = "text"
    output_as: Spelling = "text"
    truncate: bool = False
    on_error: OnError = "stop"
    batch_size: int | None = None

    def __post_init__(self) -> None:
        self.for_decoding()

    def for_decoding(self) -> DecodeOptions:
        """Those of a search that would give its outputs the same scores."""
        return DecodeOptions(**asdict(self))


@dataclass(frozen=True)
class DecodeInput:
    """A source with steering of its own. Its prefix replaces the options', and its terms add."""

    source: str
    prefix: str | None = None
    terms: Sequence[str] | None = None
    expected_length: float | None = None  # L itself, in tokens
    extra: Mapping[str, Any] = field(default_factory=dict)  # handed on to the result

    def __post_init__(self) -> None:
        if not isinstance(self.source, str) or not isinstance(self.prefix, str | None):
            raise InputError('"source" and "prefix" must be text')
        if self.terms is not None and not _are_texts(self.terms):
            raise InputError('"terms" must be a list of texts')
        length = self.expected_length
        is_number = isinstance(length, Real) and not isinstance(length, bool)
        if length is not None and not (is_number and 0 <= length <= 1e6):
            raise InputError('"expected_length" must be a number of tokens, from 0 to 1,000,000')


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    """For one's own model. Each field is the `export` flag of the same name."""

    tokenizer: str | os.PathLike[str] | None = None
    target_tokenizer: str | os.PathLike[str] | None = None
    start_id: int | None = None
    end_id: int | None = None
    pad_id: int | None = None
    source_marks: SourceMarks = "end"
    time_first: bool = False
    max_length: int = 512
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        check_choice("--source-marks", self.source_marks, get_args(SourceMarks))
        if not isinstance(self.max_length, Integral) or not 4 <= self.max_length <= 1 << 16:
            raise UsageError(f"--max-length must be from 4 to 65536, not {self.max_length!r}")
        given = given_options(self)
        if given and self.tokenizer is None:
            raise UsageError(
                f"{flag_name(next(iter(given)))} is for your own model; add --tokenizer"
            )


def _are_texts(values: object) -> bool:
    return isinstance(values, list | tuple) and all(isinstance(one, str) for one in values)


def as_schedule(strength: float | Sequence[float]) -> tuple[float, ...]:
    several = isinstance(strength, Iterable) and not isinstance(strength, str)
    values: list[Any] = list(cast(Iterable[float], strength)) if several else [strength]
    if not values or None in values:
        raise UsageError("--diversity-strength needs a number for each step that it names")
    for value in values:
        _check_range("--diversity-strength", value, 0, 1e9)
    return tuple(map(float, values))


def given_options(options: DecodeOptions | ScoreOptions | ExportOptions) -> dict[str, Any]:
    """Without the defaults, so that an option added later changes no stored record."""
    defaults = {one.name: one.default for one in fields(options)}
    return {name: value for name, value in asdict(options).items() if value != defaults[name]}


def given_files(options: DecodeOptions | ScoreOptions) -> dict[str, str]:
    return {name: path for name, path in given_options(options).items() if name in FILE_OPTIONS}


def as_flags(options: Mapping[str, object]) -> str:
    """The options that are set, as a shell command would give them."""
    words = []
    for name, value in options.items():
        if value is True:
            words.append(flag_name(name))
        elif name in _REPEATED_OPTIONS and isinstance(value, tuple):
            words += [word for text in value for word in (flag_name(name), text)]
        elif value is not None:
            words += [flag_name(name), as_value(value)]
    return shlex.join(words)


def as_value(value: object) -> str:
    if isinstance(value, tuple):
        return ":".join(map(as_value, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def flag_name(option: str) -> str:
    return {"beam": "-b", "model": "-m", "file_encoding": "--encoding"}.get(
        option, "--" + option.replace("_", "-")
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


def _check_range(flag: str, value: float | None, least: float, most: float) -> None:
    if value is not None and (isinstance(value, str) or not least <= value <= most):  # or NaN
        raise UsageError(f"{flag} must be between {least:g} and {most:g}, not {value!r}")
