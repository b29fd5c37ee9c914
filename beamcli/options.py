"""What a user can ask of a model and a search. Each field is the flag of the same name."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal, cast

from beamcli.declaration import (
    DIVERSITY,
    FILES,
    MODEL,
    SEARCH,
    SPEED,
    STEERING,
    TEXT,
    Name,
    Options,
    are_texts,
    check_choice,
    check_count,
    check_range,
    flag_name,
    given_options,
    option,
    same_option,
)
from beamcli.errors import InputError, UsageError
from beamcli.messages import read_messages
from beamcli.plugins import is_plugin

StopRule = Literal["exact", "predicted", "top", "beam", "never"]
LengthSource = Literal["predictor", "ratio", "draft"]
StrategyName = Literal["beam", "diverse", "sample"]
DiversityName = Literal["hamming", "cumulative", "ngram", "embedding"]
Spelling = Literal["text", "pieces", "ids"]
OnError = Literal["stop", "skip"]
DType = Literal["auto", "fastest", "float32", "bfloat16", "float16", "int8"]

DEFAULT_MODEL = "sample:en-de"
MODEL_VARIABLE = "BEAMCLI_MODEL"
DEFAULT_DIVERSITY: DiversityName = "hamming"
DEFAULT_STRENGTH = 0.5
MAX_BEAM, MAX_STOP_CHARACTERS = 1024, 128
LANGUAGE_MODEL_CAP, STRUCTURED_CAP = 256, 512
FAST_PRUNE = 1.0
MEMORY_DEFAULTS = {"memory_reward": 14.0, "memory_threshold": 0.3}
CHECKED_REWARD = 18.0  # the memory's, unless the search is plain
STARTING_PRUNE = 1.5  # what messages suggest for a model that has not been calibrated
STRUCTURES = ("json_schema", "regex", "grammar")  # options, and fields of a line
# These change or cut an output after its search.
REWRITING = (
    *("protect", "protect_pattern", "split_sentences", "split_long"),
    *("translation_memory", "stop_text"),
)

_BEAMS, _DIVERSE = {"strategy": ["beam", "diverse"]}, {"strategy": ["diverse"]}
_SAMPLING = {"strategy": ["sample"]}
# Each method says for itself which of these it uses; see pipeline/relevance.py.
_METHODS_WITH_IT, _METHODS_WITH_A_LENGTH = {"method": ["parameter"]}, {"method": ["length"]}


class _UnchosenBeam(int):
    """Tells the default from a beam of the same size that the user asked for."""


def parse_threshold(text: str) -> float | None:
    try:
        return None if text == "off" else float(text)
    except ValueError:
        raise UsageError(f"--prune must be a number or `off`, not {text!r}") from None


def parse_schedule(text: str) -> tuple[float, ...]:
    if re.fullmatch(r"\d+,\d+", text):
        raise UsageError(
            f"--diversity-strength {text} is unclear; write a decimal with a point, "
            "and a schedule with colons"
        )
    try:
        return tuple(float(value) for value in re.split("[:,]", text))
    except ValueError:
        raise UsageError(
            f"--diversity-strength must be a number, or several as in 1:0.5:0.2, not {text!r}"
        ) from None


def as_schedule(strength: float | Sequence[float]) -> tuple[float, ...]:
    several = isinstance(strength, Iterable) and not isinstance(strength, str)
    values: list[Any] = list(cast(Iterable[float], strength)) if several else [strength]
    if not values or None in values:
        raise UsageError("--diversity-strength needs a number for each step that it names")
    for value in values:
        check_range("--diversity-strength", value, 0, 1e9)
    return tuple(map(float, values))


# fmt: off
@dataclass(frozen=True, kw_only=True)
class ModelOptions(Options):
    """Which model runs, and where."""

    model: Sequence[str] | None = option(
        None, "An archive, sample:en-de, sample:zh-en, or a Hugging Face name or folder. Repeat it "
        f"for an ensemble. A .pt archive is a program: load only those that you trust. "
        f"Default: {DEFAULT_MODEL}.",
        MODEL, names=("--model", "-m"), metavar="MODEL", envvar=MODEL_VARIABLE, common=True)
    tokenizer: str | None = option(
        None, "For a checkpoint that was saved without its tokenizer: a Hugging Face name or "
        "folder that has it, or its file.", MODEL, metavar="MODEL")
    fast: bool = option(
        False, "Use int8 where it is available and prune the beam, unless other flags say not to.",
        SPEED, common=True)
    device: str = option(
        "auto", "Where the model runs: auto, cpu, cuda, cuda:N, or a list such as cuda:0,cuda:1.",
        SPEED, metavar="NAME", common=True)
    dtype: DType = option(
        "auto", "The model's number type. auto is float32 on a CPU and bfloat16 on a GPU; fastest "
        "is int8 where it is available, with a cheaper output layer for a large vocabulary.", SPEED)
    threads: int | None = option(
        None, "The number of CPU cores to use. Default: $OMP_NUM_THREADS, else all physical cores.",
        SPEED, most=1024)
    ray: str | None = option(
        None, "Run on the Ray cluster at this address. `local` starts a cluster on this machine.",
        SPEED, metavar="ADDRESS")


@dataclass(frozen=True, kw_only=True)
class DecodeOptions(Options):
    """How `decode` searches. Where None is allowed, it stands for the flag's default."""

    beam: int = option(
        _UnchosenBeam(5), "The beam size. 1 is greedy search. The default grows to hold -n.",
        SEARCH, names=("--beam", "-b"), most=MAX_BEAM, common=True)
    recommended: bool = option(
        False, "Start from the settings that calibrate chose, or else from the checkpoint's "
        "generation settings. Other flags override them.", SEARCH)
    n_best: int = option(
        1, "The number of outputs for each line.", SEARCH, names=("--n-best", "-n"), common=True)
    strategy: StrategyName = option(
        "beam", "Use beam search, diverse beam search, or as many random samples as -b.", DIVERSITY,
        common=True)
    groups: int | None = option(
        None, "The number of groups in a diverse search. It must divide the beam size. "
        "Default: the beam size.", DIVERSITY, most=MAX_BEAM, used_by=_DIVERSE)
    diversity: DiversityName | None = option(
        None, "How a group's similarity to earlier groups is measured. Default: hamming.",
        DIVERSITY, used_by=_DIVERSE)
    diversity_strength: float | Sequence[float] | None = option(
        None, "The weight of the diversity penalty. Several weights apply to successive steps, and "
        "the last to all further steps. Default: 0.5.",
        DIVERSITY, metavar="X[:X...]", parse=parse_schedule, used_by=_DIVERSE)
    diversity_order: int | None = option(
        None, "The n-gram length for --diversity ngram (default: 2) or embedding (default: 1).",
        DIVERSITY, most=100, used_by=_DIVERSE | {"diversity": ["ngram", "embedding"]})
    embeddings: Name | None = option(
        None, "A word2vec file for --diversity embedding. Default: the model's own embeddings.",
        DIVERSITY, role="file of vectors", used_by=_DIVERSE | {"diversity": ["embedding"]})
    sibling_penalty: float | None = option(
        None, "Penalise the k-th best extension of each hypothesis by k times this. Default: 0.",
        DIVERSITY, least=0, most=1e9, used_by={"strategy": ["beam"]})
    temperature: float | None = option(
        None, "The sampling temperature. Below 1, samples keep to likelier tokens. Default: 1.",
        DIVERSITY, least=0.001, most=1000, used_by=_SAMPLING)
    top_k: int | None = option(
        None, "Sample among the N likeliest tokens.", DIVERSITY, used_by=_SAMPLING)
    top_p: float | None = option(
        None, "Sample among the likeliest tokens whose probabilities add up to X.",
        DIVERSITY, least=0, most=1, used_by=_SAMPLING)
    epsilon: float | None = option(
        None, "Sample among the tokens with a probability of at least X.",
        DIVERSITY, least=0, most=1, used_by=_SAMPLING)
    seed: int | None = option(
        None, "A seed that makes samples repeatable.", DIVERSITY, least=None, used_by=_SAMPLING)
    select: str | Callable[..., Any] = option(
        "best", "How the finished outputs are ordered: best (by the method's score), mbr (by "
        "expected chrF against the rest of the beam), or your own reranker as pkg.module:Name.",
        SEARCH, metavar="NAME", takes_objects=True)
    distinct: bool = option(
        False, "Leave repeated texts out of an n-best list, and fill it with others where the beam "
        "allows.", SEARCH)
    margin: float | None = option(
        None, "Keep every output of a list within X of the first one's log-probability per token. "
        "Try 0.4.", DIVERSITY, least=0, most=1000)
    exclude_source: bool = option(False, "Let no output be a copy of its source.", DIVERSITY)
    method: str | Any | None = option(
        None, "How finished outputs are ranked: raw, length-norm, gnmt, word-reward, "
        "bounded-reward, adaptive-reward, bp-norm, or your own method as pkg.module:Name. "
        "Default: bp-norm if the model has a length ratio, else length-norm.",
        SEARCH, metavar="NAME", takes_objects=True, common=True)
    alpha: float | None = option(
        None, "The exponent of the length in length-norm (default: 1) and gnmt (default: 0.3).",
        SEARCH, least=0, most=10, used_by=_METHODS_WITH_IT)
    beta: float | None = option(
        None, "The weight of the coverage penalty in gnmt. Default: 0.3.",
        SEARCH, least=0, most=1000, used_by=_METHODS_WITH_IT)
    reward: float | None = option(
        None, "The reward for each token in word-reward and bounded-reward. Default: as "
        "calibrated, else 1.", SEARCH, least=-1000, most=1000, used_by=_METHODS_WITH_IT)
    stop: StopRule | None = option(
        None, "The rule that ends a sentence's search. Default: the method's own rule.",
        SEARCH, used_by=_BEAMS)
    prune: float | None = option(
        None, "Drop hypotheses whose log-probability is this far below the best one's. Try 1.5. "
        "Default: off.",
        SEARCH, metavar="NATS", parse=parse_threshold, least=0, most=1000, used_by=_BEAMS,
        common=["explain"])
    length: LengthSource | None = option(
        None, "Where the expected output length comes from. Default: the first of these that the "
        "model has.", SEARCH, used_by=_METHODS_WITH_A_LENGTH)
    length_ratio: float | None = option(
        None, "The expected number of output tokens per source token. Default: the model's.",
        SEARCH, least=0, most=1000, used_by=_METHODS_WITH_A_LENGTH)
    length_scale: float | None = option(
        None, "Multiply the expected length by this. Default: as calibrated, else 0.85, or 0.9 "
        "with --length draft.", SEARCH, least=0, most=1000, used_by=_METHODS_WITH_A_LENGTH)
    max_length: int | None = option(
        None, "The most tokens in an output, counting the end token. Default: 3 times the "
        "source's tokens, plus 10, or 256 for a language model, or 512 under a grammar.", STEERING,
        common=["decode", "explain", "serve"])
    min_length: int | None = option(
        None, "The fewest tokens in an output, counting the end token.", STEERING)
    no_repeat_ngram: int | None = option(
        None, "Let no run of N tokens occur twice in an output.", STEERING)
    repetition_penalty: float | None = option(
        None, "Make tokens that an output already has less likely, as in transformers. Try 1.2. "
        "Default: 1, which is no penalty.", STEERING, least=0.001, most=1000)
    stop_text: Sequence[str] | None = option(
        None, "End an output before this text, in which \\n is a line break. Repeat the flag for "
        "more.", STEERING)
    choices: Name | None = option(
        None, "Make every output one of this file's lines. The default method is then raw.",
        STEERING, role="list of choices")
    json_schema: Name | None = option(
        None, "Make every output JSON that matches the schema in this file.", STEERING,
        role="schema", common=["decode"])
    regex: str | None = option(
        None, "Make every output, as a whole, match this regular expression.", STEERING,
        metavar="PATTERN")
    grammar: Name | None = option(
        None, "Make every output match the grammar in this file, in Lark's syntax.", STEERING,
        role="grammar")
    prefix: str | None = option(None, "Begin every output with this text.", STEERING)
    term: Sequence[str] | None = option(
        None, "Make every output contain this text. Repeat the flag for more.", STEERING,
        common=["explain"])
    glossary: Name | None = option(
        None, "Lines of source term<TAB>target term. If a source contains the first, its output "
        "contains the second.", STEERING, role="glossary", common=["decode", "serve"])
    translation_memory: Name | None = option(
        None, "Earlier translations, as source<TAB>target lines or a .tmx or .po file. An exact "
        "match is used as it stands, and near matches guide the search.",
        STEERING, role="translation memory", common=["decode"])
    memory_reward: float | None = option(
        None, "What a near match of similarity 1 would add to the logit of its next token. "
        "Default: as calibrated, else 18, or 14 with --plain.", STEERING, least=0, most=50)
    memory_threshold: float | None = option(
        None, "The least similarity of a near match, from 0 to 1. Default: as calibrated, else "
        "0.3.", STEERING, least=0, most=1)
    ban: Sequence[str] | None = option(
        None, "Keep this word or phrase out of every output. Repeat the flag for more.", STEERING)
    ban_file: Name | None = option(
        None, "A file with one banned word or phrase on each line.", STEERING, role="list of bans")
    boost: Sequence[str] | None = option(
        None, "Prefer this word or name where it fits. Unlike a term, it need not appear. Repeat "
        "the flag for more.", STEERING)
    boost_file: Name | None = option(
        None, "A file with one word or name to prefer on each line.", STEERING,
        role="list of words to boost")
    rule: Sequence[str | Any] | None = option(
        None, "Your own rule on the next token, as pkg.module:Name. Repeat the flag for more.",
        STEERING, metavar="NAME", takes_objects=True)
    file_encoding: str = "utf-8"  # of the files above, unless they state their own. It has no flag
    prompt: str | None = option(
        None, 'Text to put before each source, such as "translate English to German: " for T5.',
        MODEL, common=True)
    template: str | None = option(
        None, "Text to put around each source, which stands at {source}. In it, \\n is a line "
        "break.", MODEL)
    chat: bool | None = option(
        None, "Make each source a user's message in the checkpoint's chat template. Default: on "
        "if it has one.", MODEL)
    system: str | None = option(None, "The system message of the chat.", MODEL)
    source_lang: str | None = option(
        None, "The language to translate from, such as en, for a model that has several.",
        MODEL, metavar="CODE", common=True)
    target_lang: str | None = option(
        None, "The language to translate into, such as de or German, for a model that has several. "
        "For T5 it picks the prompt.",
        MODEL, metavar="CODE", common=True)
    input_as: Spelling = option(
        "text", "Read sources as text, or as space-separated pieces or token ids.", FILES)
    output_as: Spelling = option(
        "text", "Spell outputs as text, or as space-separated pieces or token ids.", FILES)
    truncate: bool = option(
        False, "Cut a line that is too long for the model, with a warning.", FILES)
    split_long: bool = option(
        False, "Decode a line that is too long for the model sentence by sentence.", FILES)
    plain: bool | None = option(
        None, "Search each line once, as it stands: no splitting, protection or repair, unless "
        "another flag asks for it. Default: off, but on in sweep-beam and calibrate.", TEXT)
    split_sentences: bool | None = option(
        None, "Decode each sentence of a line by itself, and join the outputs. Default: on in a "
        "translation.", TEXT)
    split_lang: str | None = option(
        None, "The language whose abbreviations the sentence splitter knows, such as de. Default: "
        "the source language if it is known, else en.", TEXT, metavar="CODE")
    protect: bool | None = option(
        None, "Carry placeholders, tags, code, URLs and out-of-vocabulary words through "
        "unchanged. Default: on in a translation.", TEXT)
    repair: bool | None = option(
        None, "Search again when an output loops, or when a translation has lost a number, a "
        "letter or a clause, or copies its source. Default: on.", TEXT)
    protect_pattern: Sequence[str] | None = option(
        None, "Also protect what this regular expression matches. It implies --protect. Repeat the "
        "flag for more.", TEXT, metavar="REGEX")
    align: bool = option(
        False, "Link the words of each output to those of its source, as pairs of word numbers.",
        TEXT)
    on_error: OnError = option(  # a resumed job may change it, to get past a bad line
        "stop", "At a bad line, stop, or skip it with a blank output and a warning.",
        FILES, changes_output=False)
    batch_size: int | None = option(
        None, "The most sentences that a thread searches at once. Default: by their length.",
        SPEED, changes_output=False)
    # fmt: on

    def __post_init__(self) -> None:
        super().__post_init__()
        if not is_plugin(self.select):
            check_choice("--select", str(self.select), ("best", "mbr", "pkg.module:Name"))
        for pattern in self.protect_pattern or ():
            try:
                re.compile(pattern)
            except re.error as error:
                raise UsageError(f"--protect-pattern {pattern!r} is not valid: {error}") from None
        if self.protects and not self.is_text:
            raise UsageError("--protect works on text, so leave out --input-as and --output-as")
        if self.translation_memory and not self.is_text:
            raise UsageError("--translation-memory is text; leave out --input-as and --output-as")
        for name in MEMORY_DEFAULTS:
            if getattr(self, name) is not None and self.translation_memory is None:
                raise UsageError(f"{flag_name(name)} needs --translation-memory")
        self._check_prompt_and_endings()
        if self.min_length and self.max_length and self.min_length > self.max_length:
            raise UsageError("--min-length is more than --max-length")
        if self.n_best > self.beam and not self.has_chosen_beam:
            check_count("-n", self.n_best, MAX_BEAM)
            groups = (self.groups or 1) if self.strategy == "diverse" else 1
            object.__setattr__(self, "beam", _UnchosenBeam(-(-self.n_best // groups) * groups))
        if self.n_best > self.beam:
            raise UsageError(
                f"-n {self.n_best} is more than the beam of {self.beam}; add -b {self.n_best}"
            )
        if self.strategy == "diverse" and self.groups and self.beam % self.groups:
            fitting = -(-self.beam // self.groups) * self.groups
            raise UsageError(
                f"--groups {self.groups} does not divide the beam of {self.beam}; try -b {fitting}"
            )
        if self.diversity_strength is not None:
            schedule = as_schedule(self.diversity_strength)
            strength = schedule if len(schedule) > 1 else schedule[0]
            object.__setattr__(self, "diversity_strength", strength)

    def _check_prompt_and_endings(self) -> None:
        if self.template is not None and self.template.count("{source}") != 1:
            raise UsageError("--template must hold {source} once, where each source is to stand")
        if self.system is not None and self.chat is False:
            raise UsageError("--system is part of a chat; with --no-chat, put it in --template")
        stops = self.stop_text or ()
        if "" in stops or sum(map(len, stops)) > MAX_STOP_CHARACTERS:
            raise UsageError(
                f"a --stop-text cannot be empty, and all together may have {MAX_STOP_CHARACTERS} "
                "characters"
            )
        deciding = [name for name in ("choices", *STRUCTURES) if getattr(self, name) is not None]
        others = [*REWRITING, *("prefix", "term", "glossary") * (self.choices is not None)]
        for name in deciding[1:] + [name for name in others if deciding and getattr(self, name)]:
            raise UsageError(
                f"{flag_name(deciding[0])} decides the whole output; leave out {flag_name(name)}"
            )

    def method_or(self, default: str) -> Any:
        """`default` is the model's."""
        return self.method if self.method is not None else "raw" if self.choices else default

    @property
    def has_chosen_beam(self) -> bool:
        return not isinstance(self.beam, _UnchosenBeam)

    @property
    def protects(self) -> bool:
        """Whether the user asked for it. A translation also protects unasked."""
        return bool(self.protect or self.protect_pattern)

    @property
    def is_text(self) -> bool:
        return self.input_as == self.output_as == "text"

    @property
    def refuses_long_lines(self) -> bool:
        return self.on_error == "stop" and not self.truncate

    @property
    def group_count(self) -> int:
        """Each sample is a group."""
        return 1 if self.strategy == "beam" else self.groups or self.beam


# fmt: off
@dataclass(frozen=True, kw_only=True)
class ScoreOptions(Options):
    """How `score` scores. Where None is allowed, it stands for the flag's default."""

    method: str | Any = option(
        "raw", "A ranking method of decode, or pkg.module:Name. raw gives the total "
        "log-probability, and length-norm its mean per token.",
        SEARCH, metavar="NAME", takes_objects=True, common=True)
    alpha: float | None = same_option(DecodeOptions, "alpha")
    beta: float | None = same_option(DecodeOptions, "beta")
    reward: float | None = same_option(DecodeOptions, "reward")
    length: LengthSource | None = same_option(DecodeOptions, "length")
    length_ratio: float | None = same_option(DecodeOptions, "length_ratio")
    length_scale: float | None = same_option(DecodeOptions, "length_scale")
    prompt: str | None = same_option(DecodeOptions, "prompt")
    template: str | None = same_option(DecodeOptions, "template")
    chat: bool | None = same_option(DecodeOptions, "chat")
    system: str | None = same_option(DecodeOptions, "system")
    source_lang: str | None = same_option(DecodeOptions, "source_lang")
    target_lang: str | None = same_option(DecodeOptions, "target_lang")
    input_as: Spelling = same_option(DecodeOptions, "input_as")
    output_as: Spelling = same_option(DecodeOptions, "output_as")
    truncate: bool = same_option(DecodeOptions, "truncate")
    align: bool = same_option(DecodeOptions, "align")
    on_error: OnError = same_option(DecodeOptions, "on_error")
    batch_size: int | None = same_option(DecodeOptions, "batch_size")

    def for_decoding(self) -> DecodeOptions:
        """The options of a search that would give its outputs the same scores."""
        return DecodeOptions(**vars(self))


@dataclass(frozen=True, kw_only=True)
class ExportOptions(Options):
    """How a custom model reads and writes text."""

    tokenizer: Name | None = option(
        None, "The tokenizer of a custom model: a SentencePiece model, a tokenizer.json, or a .txt "
        "file with one token on each line. For a checkpoint, also another checkpoint that has it.")
    target_tokenizer: Name | None = option(
        None, "The tokenizer of the outputs, if it is not that of the sources.")
    start_id: int | None = option(
        None, "The id of the start token. Default: found by a name such as <s>.", least=None)
    end_id: int | None = option(
        None, "The id of the end token. Default: found by a name such as </s>.", least=None)
    pad_id: int | None = option(
        None, "The id of the padding token. Default: found by a name such as <pad>.", least=None)
    source_marks: Literal["end", "both", "none"] = option(
        "end", "The special tokens around a source: the end token, both start and end, or none.")
    time_first: bool = option(
        False, "The model's forward takes [time, batch], as nn.Transformer does by default.",
        names=("--time-first",))
    max_length: int = option(
        512, "The most tokens that the model can read, and can write.", least=4, most=1 << 16)
    encoding: str = option("utf-8", "The encoding of a .txt tokenizer.", metavar="NAME")
    # fmt: on

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tokenizer is None and (given := list(given_options(self))):
            raise UsageError(f"{flag_name(given[0])} is for your own model; add --tokenizer")


@dataclass(frozen=True)
class DecodeInput:
    """A source with steering of its own. Its terms add to the options', and the rest replace."""

    source: str = ""
    prefix: str | None = None
    terms: Sequence[str] | None = None
    expected_length: float | None = None  # L itself, in tokens
    extra: Mapping[str, Any] = field(default_factory=dict)  # handed on to the result
    prompt: str | None = None
    context: str | None = None  # a PO entry's msgctxt, for a translation memory
    json_schema: Mapping[str, Any] | bool | None = None  # the schema itself, not its file
    regex: str | None = None
    grammar: str | None = None  # its text
    # A conversation, in OpenAI's form. Its last message is the user's, and is the source.
    messages: Sequence[Mapping[str, Any]] | None = None

    def __post_init__(self) -> None:
        if self.messages is not None:
            *_, last = read_messages(self.messages)
            object.__setattr__(self, "source", self.source or last.text)
        if not isinstance(self.source, str) or not isinstance(self.prefix, str | None):
            raise InputError('"source" and "prefix" must be text')
        if not isinstance(self.prompt, str | None):
            raise InputError('"prompt" must be text')
        if not isinstance(self.json_schema, Mapping | bool | None):
            raise InputError('"json_schema" must be a schema, which is a JSON object')
        if not isinstance(self.regex, str | None) or not isinstance(self.grammar, str | None):
            raise InputError('"regex" and "grammar" must be text')
        if sum(getattr(self, name) is not None for name in STRUCTURES) > 1:
            raise InputError('a line may have only one of "json_schema", "regex" and "grammar"')
        if self.terms is not None and not are_texts(self.terms):
            raise InputError('"terms" must be a list of texts')
        length = self.expected_length
        is_number = isinstance(length, Real) and not isinstance(length, bool)
        if length is not None and not (is_number and 0 <= length <= 1e6):
            raise InputError('"expected_length" must be a number of tokens, from 0 to 1,000,000')
