"""A PEFT adapter and its base model, as one ordinary checkpoint."""

import shutil
from pathlib import Path

from beamcli.errors import ModelError
from beamcli.store import hub, library
from beamcli.store.convert.chat_vocabulary import chat_template
from beamcli.store.convert.folder import Folder
from beamcli.store.convert.merging import write_merged
from beamcli.store.versions import short_hash, version

CONFIG = "adapter_config.json"
_WEIGHTS = ["adapter_model.safetensors", "adapter_model.bin"]
_VOCABULARIES = ("tokenizer.json", "*.model", "*.spm", "*vocab.*", "merges.txt")
_TEMPLATES = ("chat_template.jinja", "chat_template.json")


def merge(source: str, adapter: Folder, merged: Path) -> dict[str, str]:
    """-> the base's name and version, by which the cache tells that it has changed"""
    library.imported("peft", "a PEFT adapter")
    if not Path(source).is_dir():
        hub.download(source, library.SETTINGS + _WEIGHTS, adapter.path.name)
    if not any(map(adapter.has, _WEIGHTS)):
        raise ModelError(f"it has no {_WEIGHTS[0]}")
    settings = adapter.settings(CONFIG)
    name = settings.get("base_model_name_or_path", "")
    if name and Path(name).is_dir():
        base = Folder(Path(name))
        origin = {"name": str(base.path.resolve()), "files": short_hash(version(name))}
    elif hub.NAME.fullmatch(name):
        name += f"@{settings['revision']}" if "revision" in settings else ""
        base = Folder(hub.download(name, library.SETTINGS))
        origin = {"name": name, "commit": base.path.name}
    else:
        raise ModelError(f"its base model {name!r} is not here; correct that in its {CONFIG}")
    config = base.settings("config.json", optional=True)
    if not config or config.keys() & {"quantization_config", "quantization"}:
        raise ModelError(
            f"its base model {name} {'is quantised' if config else 'has no config.json'}; set "
            f"base_model_name_or_path in its {CONFIG} to the original model, with full weights"
        )
    library.with_weights(name, base.path.name)
    merged.mkdir(parents=True)
    _copy_settings(base, adapter, merged)
    has_tokenizer = _has_vocabulary(adapter) or adapter.has("added_tokens.json")
    write_merged(adapter.path, base.path, config.get("model_type"), merged, has_tokenizer)
    _copy_settings(base, adapter, merged)  # over the generation config that was just written
    return origin


def _copy_settings(base: Folder, adapter: Folder, merged: Path) -> None:
    """The adapter's own replace those of its base, whichever files each keeps them in."""
    template = chat_template(adapter, adapter.settings("tokenizer_config.json", True))
    replaced = [*_VOCABULARIES, "added_tokens.json"] * _has_vocabulary(adapter)
    for folder, others in (base, replaced), (adapter, []):
        left_out = [CONFIG, "config.json", "*.index.json", *others, *_TEMPLATES * bool(template)]
        for file in (file for pattern in library.SETTINGS for file in folder.path.glob(pattern)):
            if not any(map(file.match, left_out)):
                shutil.copyfile(file, merged / file.name)
    if template:
        (merged / _TEMPLATES[0]).write_text(template, encoding="utf-8")


def _has_vocabulary(folder: Folder) -> bool:
    return any(file for pattern in _VOCABULARIES for file in folder.path.glob(pattern))
