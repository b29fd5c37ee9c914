"""When two runs are the same: a job to be resumed, or a sweep's saved cell."""

import json
from collections.abc import Callable, Collection, Mapping
from typing import Any

from beamcli.api import Decoder
from beamcli.declaration import Options, flag_name, flags_of, given_files, given_options
from beamcli.io.files import content_hash

# Stored beside an identity. Without it, a checkpoint's hash is that of its TorchScript conversion.
HASH_MARK = {"hash_version": 2}
LISTED = "listed file"  # the key of a hash of the files that the input names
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
    # Earlier releases kept no hash of listed files, and read glossaries in the input's encoding.
    unknown = ({LISTED} - saved.keys()) | ({"file_encoding"} - current.keys())
    names = sorted({*saved, *current} - {*ignored, *unknown})
    changed = [name for name in names if saved.get(name) != current.get(name)]
    if changed == ["model"] and is_same_model():
        return []
    return [name if name in _NOT_FLAGS else flag_name(name) for name in changed]


def had_hash(
    decoder: Decoder, stored: Mapping[str, Any], model_hash: str, repeats: Callable[[], bool]
) -> bool:
    """Whether an earlier release, which stored this record, gave the model that hash.

    Its conversion tells, if that is still in the cache. Else the model must prove it: `repeats`
    does the first lines again, and tells whether they come out as they were stored.
    """
    if HASH_MARK.items() <= stored.items():
        return False
    former = [m.former_hash if m.is_converted else m.hash for m in decoder.members]
    parts = str(model_hash).split("+")
    if len(parts) != len(former) or any(
        f not in (None, p) for f, p in zip(former, parts, strict=True)
    ):
        return False
    return None not in former or repeats()
