"""A PEFT adapter and its base model, as one ordinary checkpoint."""

import shutil
from pathlib import Path

from beamcli.errors import ModelError
from beamcli.store import hub, library
from beamcli.store.convert.folder import Folder

CONFIG = "adapter_config.json"
_WEIGHTS = ["adapter_model.safetensors", "adapter_model.bin"]


def merge(source: str, adapter: Folder, merged: Path) -> None:
    """The adapter's own tokenizer and settings, if it has any, replace those of its base."""
    library.imported("peft", "a PEFT adapter")
    if not Path(source).is_dir():
        hub.download(source, library.SETTINGS + _WEIGHTS, adapter.path.name)
    settings = adapter.settings(CONFIG)
    name = settings.get("base_model_name_or_path", "")
    if not adapter.matching(_WEIGHTS):
        raise ModelError(f"it has no {_WEIGHTS[0]}")
    if not (name and Path(name).is_dir()) and not hub.NAME.fullmatch(name):
        raise ModelError(f"its base model {name!r} is not here; correct that in its {CONFIG}")
    base = library.with_weights(name, settings.get("revision"))
    library.merge_adapter(
        adapter.path, base, Folder(base).settings("config.json").get("model_type"), merged
    )
    written = {CONFIG, *(file.name for file in merged.iterdir())} - {"generation_config.json"}
    for folder in base, adapter.path:
        for file in (file for pattern in library.SETTINGS for file in folder.glob(pattern)):
            if file.name not in written and ".index." not in file.name:
                shutil.copyfile(file, merged / file.name)
