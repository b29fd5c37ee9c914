"""Naming the model formats of other programs, so that a user is not told that one is damaged."""

import re
from pathlib import Path

_NAMES = {
    "GGUF": r"[-_.]gguf\b",
    "GGML": r"\bggml\b",
    "ONNX": r"[-_.]onnx\b",
    "CTranslate2": r"\bct2\b|\bshared_vocabulary\.|\bvocabulary\.(txt|json)$",
    "TensorFlow": r"\.(h5|tflite|keras)$",
    "Flax": r"\.msgpack$",
}
_FIRST_BYTES = {b"GGUF": "GGUF", b"lmgg": "GGML", b"\x89HDF": "TensorFlow"}


def foreign_format(source: str | Path) -> str | None:
    """What to tell the user, by the name or content of a model that could not be opened."""
    path = Path(source)
    names = [path.name, *(sorted(file.name for file in path.iterdir()) if path.is_dir() else ())]
    found = [kind for kind, sign in _NAMES.items() if any(re.search(sign, n, re.I) for n in names)]
    if path.is_file():
        with path.open("rb") as file:
            found = [_FIRST_BYTES[start]] if (start := file.read(4)) in _FIRST_BYTES else found
    if not found:
        return None
    return (
        f"is in the {found[0]} format, which beamcli does not read; give the Hugging Face name or "
        "folder of the model that it was made from. To save memory, add --dtype int8"
    )
