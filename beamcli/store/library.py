"""Opening checkpoints with transformers. No call runs code that comes with a checkpoint."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from beamcli.errors import BeamcliError, ModelError, last_line
from beamcli.store import hub
from beamcli.store.weight_files import fetch_weights, weight_files

# By what a model reads and is: its class, and the table of the configs that this class opens
_KINDS = {
    "audio": ("AutoModelForSpeechSeq2Seq", "MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING"),
    "image": ("AutoModelForImageTextToText", "MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING"),
    "encoder-decoder": ("AutoModelForSeq2SeqLM", "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING"),
    "decoder": ("AutoModelForCausalLM", "MODEL_FOR_CAUSAL_LM_MAPPING"),
}
GENERATES = re.compile("ForCausalLM|LMHead|ForConditionalGeneration|EncoderDecoderModel|ToText")
SETTINGS = ["*.json", "*.model", "*.spm", "*.jinja", "merges.txt", "vocab.txt"]
_SAFELY: Any = {"trust_remote_code": False, "local_files_only": True}


def imported(name: str, purpose: str = "this model") -> Any:
    try:
        module = import_module(name)
    except ModuleNotFoundError as error:
        advice = 'in beamcli\'s folder, run: pip install ".[transformers]"'
        raise ModelError(f"{purpose} needs {error.name}; {advice}") from None
    if name == "transformers":
        module.logging.set_verbosity_error()
        module.logging.disable_progress_bar()
    return module


@contextmanager
def opening() -> Iterator[Any]:
    try:
        yield imported("transformers")
    except BeamcliError:
        raise
    except Exception as error:  # the library's own share no base class
        reason = " ".join(str(error).split()).partition(". ")[0][:300] or last_line(error)
        raise ModelError(f"transformers cannot open it: {reason}") from error


def with_weights(source: str, commit: str | None = None) -> Path:
    """The folder itself, or a hub name's download."""
    if Path(source).is_dir():
        return Path(source)
    folder = hub.download(source, SETTINGS, commit)
    with suppress(ModelError):  # a download was interrupted
        if weight_files(folder):
            return folder
    fetch_weights(source, folder.name)
    return folder


def digest(folder: Path) -> str:
    """Of a checkpoint's weights and configs."""
    whole = hashlib.sha256()
    for path in *weight_files(folder), *sorted(folder.glob("*config.json")):
        with open(path, "rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()[:16]


def read_config(folder: Path, model_type: object) -> tuple[str, Any, Any]:
    """-> its kind, its config and its model's class"""
    transformers = imported("transformers", f"the model type {model_type!r}")
    if not isinstance(model_type, str) or model_type not in transformers.CONFIG_MAPPING:
        raise ModelError(
            f"its model type is {model_type!r}, which transformers {transformers.__version__} does "
            "not know. beamcli never runs code that comes with a checkpoint"
        )
    with opening():
        config = transformers.AutoConfig.from_pretrained(folder, **_SAFELY)
        if any(map(GENERATES.search, config.architectures or ["ForCausalLM"])):
            for kind, (_, table) in _KINDS.items():
                if type(config) in (classes := getattr(transformers, table)):
                    return kind, config, classes[type(config)]
    raise ModelError(
        f"it is a {(config.architectures or [model_type])[0]}, which does not generate text"
    )


def load_tokenizer(folder: Path) -> Any:
    with opening() as transformers:
        return transformers.AutoTokenizer.from_pretrained(folder, **_SAFELY)


def load_processor(folder: Path, kind: str, decoder_only: bool) -> Any:
    """None for a model of text."""
    if kind not in ("audio", "image"):
        return None
    if kind == "image":
        imported("PIL")
    name = "AutoFeatureExtractor" if kind == "audio" else "AutoImageProcessor"
    with opening() as transformers:
        loader = getattr(transformers, "AutoProcessor" if decoder_only else name)
        return loader.from_pretrained(folder, **_SAFELY)


def load_model(folder: Path, kind: str, dtype: object) -> Any:
    with opening() as transformers:
        loader = getattr(transformers, _KINDS[kind][0])
        model, report = loader.from_pretrained(
            folder, dtype=dtype, output_loading_info=True, **_SAFELY
        )
    # transformers would fill them with random numbers. A pooler takes no part in generating.
    if missing := sorted(name for name in report["missing_keys"] if "pooler" not in name):
        raise ModelError(f"the checkpoint lacks {missing[0]!r}")
    return model
