"""When two runs are the same: a job to be resumed, or a sweep's saved cell."""

import json
from collections.abc import Callable, Collection, Mapping
from typing import Any

from beamcli.api import Decoder
from beamcli.declaration import Options, flag_name, flags_of, given_files, given_options
from beamcli.io.files import content_hash
from beamcli.store.upgrades import LISTED, incomparable

_NOT_FLAGS = ("input", "model", "command", LISTED)


def identity(decoder: Decoder, *records: Options, **others: Any) -> dict[str, Any]:
    """All that decides the outputs. Defaults are left out, so that new options change nothing."""
    found = {"model": decoder.model_hash, "dtype": decoder.dtype, **others}
    for record in records:
        idle = {name for name, flag in flags_of(type(record)).items() if not flag.changes_output}
        found |= {name: value for name, value in given_options(record).items() if name not in idle}
        found |= {name: content_hash(path) for name, path in given_files(record).items()}
    # These only spell out what holds anyway.
    usual: dict[str, Any] = {}
    if others.get("command") == "decode":
        usual |= {"input_format": "text", "format": "text"}
    if found.get("plain"):
        usual |= dict.fromkeys(("split_sentences", "protect", "repair"), False)
    found = {name: value for name, value in found.items() if (name, value) not in usual.items()}
    return json.loads(json.dumps(found))  # as it will be read back


def changes(
    saved: Mapping[str, Any],
    current: Mapping[str, Any],
    ignored: Collection[str],
    is_same_model: Callable[[], bool],
) -> list[str]:
    """What differs, as a message names it. `is_same_model` is asked if only the hash does."""
    names = sorted({*saved, *current} - {*ignored, *incomparable(saved, current)})
    changed = [name for name in names if saved.get(name) != current.get(name)]
    if changed == ["model"] and is_same_model():
        return []
    return [name if name in _NOT_FLAGS else flag_name(name) for name in changed]
