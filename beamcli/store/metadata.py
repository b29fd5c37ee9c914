"""What an archive says about itself, read without torch."""

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from beamcli.errors import ModelError, UsageError
from beamcli.io.versioned import reading_versioned
from beamcli.models.config import LanguageConfig, SpeechConfig, TransformerConfig
from beamcli.text.tokenizers import TOKENIZERS

FORMAT_VERSION = 1
EXPORTED_VERSION = 2  # an archive that holds EXPORTED_FILE, a program of torch.export
EXPORTED_FILE = "program.pt2"
CONVERSION = 2  # raise it when a converter is mended, so that caches are converted again
BUILT_IN = "transformer"  # the `architecture` of models/transformer.py
LANGUAGE_MODEL = "language-model"  # and that of models/language_model.py
SPEECH = "speech"  # and its `SpeechTransformer`
BRIDGED = "transformers"  # the library runs it, from its checkpoint; see models/bridge.py
MEMORY = "translation-memory"  # its entry in `tuned`, beside those of the methods
METADATA_FILE = "beamcli.json"
PREDICTOR_FILE = "length_predictor.safetensors"
SAFETENSORS_SUFFIX = ".safetensors"
LANGUAGE_SLOTS = ("source_lang", "target_lang", "target_lang?")


@dataclass(frozen=True, kw_only=True)
class Metadata:
    """The fields of beamcli.json. A new field needs a default that keeps old archives' meaning."""

    format_version: int = FORMAT_VERSION
    tokenizer: str  # the name of its file, which tells its kind
    pad_id: int
    start_id: int
    end_id: int
    unknown_id: int | None = None
    forbidden_ids: list[int] = field(default_factory=list)
    forbidden_sequences: list[list[int]] = field(default_factory=list)
    forbidden_first_ids: list[int] = field(default_factory=list)  # no output begins with these
    special_ids: list[int] = field(default_factory=list)  # more tokens that are not text
    source_pad_id: int | None = None  # if it is not `pad_id`
    # The tokens around a source, and those before an output.
    before_source: list[int | str] = field(default_factory=list)
    after_source: list[int | str] | None = None  # the end token
    before_target: list[int | str] | None = None  # the start token
    languages: dict[str, int] = field(default_factory=dict)
    source_lang: str | None = None
    target_lang: str | None = None
    max_source_length: int = 512
    max_target_length: int = 512
    prompt: str = ""
    chat_template: str = ""  # in Jinja
    template_tokens: dict[str, str] = field(default_factory=dict)  # such as its bos_token
    plain_punctuation: bool = False  # it was trained with ASCII for curly quotes and dashes
    length_ratio: float | None = None
    length_predictor: bool = False
    tuned: dict[str, dict[str, float]] = field(default_factory=dict)  # by method, then by option
    architecture: str | None = None  # a built-in one, which `config` rebuilds
    modality: str = "text"  # or "audio" or "image", whose sources are the paths of files
    config: dict[str, Any] = field(default_factory=dict)
    prompts: list[str] = field(default_factory=list)  # those that its config lists
    generation: dict[str, Any] = field(default_factory=dict)  # the checkpoint's own settings
    recommended: dict[str, Any] = field(default_factory=dict)  # options that `calibrate` advises
    # These change no output:
    name: str = ""
    conversion: int = 0  # the CONVERSION that made it
    revision: str = ""  # the hub's commit, by which the cache also tells that it is current
    base: dict[str, str] = field(default_factory=dict)  # an adapter's: its name and version
    parameters: int | None = None
    weights_dtype: str | None = None
    methods: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        ids: list[object] = [self.pad_id, self.start_id, self.end_id, self.unknown_id or 0]
        ids += [*self.forbidden_ids, *self.forbidden_first_ids]
        ids += [self.source_pad_id or 0, *self.special_ids, *dict(self.languages).values()]
        ids += [token for sequence in self.forbidden_sequences for token in sequence or [-1]]
        frame = [*self.before_source, *(self.after_source or []), *(self.before_target or [])]
        ids += [token for token in frame if token not in LANGUAGE_SLOTS]
        if not all(isinstance(token, int) and token >= 0 for token in ids):
            raise ValueError("token ids must be whole numbers from 0")
        if self.end_id in self.forbidden_ids:
            raise ValueError("the end token cannot be forbidden")
        limits = (self.max_source_length, self.max_target_length)
        if not all(isinstance(limit, int) and limit >= 2 for limit in limits):
            raise ValueError("length limits must be whole numbers from 2")
        if self.length_ratio is not None and not 0 <= self.length_ratio <= 1000:
            raise ValueError("length_ratio must be between 0 and 1000")
        if not isinstance(self.tuned, dict) or not all(map(_are_numbers, self.tuned.values())):
            raise ValueError("tuned must give each method's options, as numbers within 1000 of 0")
        if not isinstance(self.recommended, dict) or not isinstance(self.generation, dict):
            raise ValueError("recommended and generation must hold options by name")
        if not all(
            isinstance(prompt, str) for prompt in (self.prompt, self.chat_template, *self.prompts)
        ):
            raise ValueError("prompt must be text")
        if self.tokenizer not in TOKENIZERS:
            raise ValueError(f"tokenizer must be one of {', '.join(TOKENIZERS)}")

    @property
    def is_language_model(self) -> bool:
        """Its `max_source_length` then bounds a source and its output together."""
        return self.architecture == LANGUAGE_MODEL or (
            self.is_bridged and self.config["decoder_only"]
        )

    @property
    def is_bridged(self) -> bool:
        return self.architecture == BRIDGED

    @property
    def chats_about_images(self) -> bool:
        """Such a model also answers text alone."""
        return self.modality == "image" and bool(self.chat_template)

    @property
    def chat_takes_languages(self) -> bool:
        """As TranslateGemma's template does."""
        return "target_lang_code" in self.chat_template

    @property
    def is_marian(self) -> bool:
        return bool(self.architecture) and self.tokenizer == "pair.json"

    @property
    def is_built_in(self) -> bool:
        return self.architecture in (BUILT_IN, SPEECH, LANGUAGE_MODEL)

    @property
    def shape(self) -> Any:
        """The config of a built-in architecture."""
        kinds = {BUILT_IN: TransformerConfig, SPEECH: SpeechConfig, LANGUAGE_MODEL: LanguageConfig}
        return kinds[str(self.architecture)](**self.config)

    @property
    def silent_ids(self) -> list[int]:
        """The tokens that add nothing to the text."""
        special = (self.pad_id, self.start_id, self.end_id, self.unknown_id)
        others = [*self.special_ids, *self.languages.values()]
        return [token for token in special if token is not None] + others

    @property
    def frame_templates(self) -> list[list[int | str]]:
        """Before a source, after it, and before an output."""
        after: list[int | str] = [self.end_id] if self.after_source is None else self.after_source
        return [self.before_source, after, self.before_target or [self.start_id]]

    @property
    def padding_of_sources(self) -> int:
        return self.pad_id if self.source_pad_id is None else self.source_pad_id

    @property
    def default_length(self) -> Literal["predictor", "ratio", "draft"]:
        if self.length_predictor:
            return "predictor"
        return "draft" if self.length_ratio is None else "ratio"

    @property
    def default_method(self) -> str:
        return "length-norm" if self.default_length == "draft" else "bp-norm"

    def to_json(self) -> str:
        # An empty `base` would change the hash of every model that is no adapter.
        return json.dumps({k: v for k, v in asdict(self).items() if v or k != "base"})


def _are_numbers(options: object) -> bool:
    return isinstance(options, dict) and all(abs(value) <= 1000 for value in options.values())


def check_format(path: Path, metadata: Metadata) -> None:
    if metadata.architecture not in (None, BUILT_IN):
        if path.suffix != SAFETENSORS_SUFFIX:
            raise UsageError(f"cannot write {path}: this model's archive must end in .safetensors")
    elif path.suffix == SAFETENSORS_SUFFIX and metadata.architecture != BUILT_IN:
        raise UsageError(
            f"cannot write {path}: this model has code of its own, and safetensors holds only "
            "weights; end the name in .pt"
        )


def parse_metadata(data: bytes, archive: Path) -> Metadata:
    def refusal(problem: str) -> ModelError:
        return ModelError(f"{archive}: its {METADATA_FILE} {problem}")

    with reading_versioned(data, EXPORTED_VERSION, "valid", refusal) as stored:
        known = {entry.name for entry in fields(Metadata)}
        return Metadata(**{name: stored[name] for name in known & stored.keys()})
