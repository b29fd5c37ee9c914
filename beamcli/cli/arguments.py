"""From a command's arguments to a decoder and its options."""

import gc
import os
import re
import shutil
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from beamcli.api import Decoder, load
from beamcli.cli.flags import MODEL_VARIABLE
from beamcli.errors import UsageError
from beamcli.options import DEFAULT_MODEL, FILE_OPTIONS, DecodeOptions, DType, ScoreOptions


def load_decoder(arguments: Mapping[str, Any]) -> Decoder:
    fast = arguments["fast"] and arguments["dtype"] == "auto"
    dtype: DType = "fastest" if fast else arguments["dtype"]
    models, variable = arguments["model"] or [DEFAULT_MODEL], os.environ.get(MODEL_VARIABLE, "")
    if list(models) == variable.split():  # it holds one path, which typer has split at its spaces
        models = [variable]
    # Data goes straight to the descriptor. What a model or Ray prints must not land among it.
    arguments["context"].with_resource(redirect_stdout(sys.stderr))
    # Importing torch makes many lasting objects, which the collector need never look at.
    gc.disable()
    try:
        where = {name: arguments[name] for name in ("device", "threads", "ray")}
        decoder = load(models, dtype=dtype, **where)
    finally:
        gc.freeze()
        gc.enable()
    arguments["context"].call_on_close(decoder.close)
    return decoder


def decode_options(arguments: Mapping[str, Any]) -> DecodeOptions:
    given = _given(arguments, DecodeOptions)
    if given.get("diversity_strength") is not None:
        given["diversity_strength"] = schedule(given["diversity_strength"])
    if given.get("prune") is not None:
        given["prune"] = _threshold(given["prune"])
    if given.get("glossary") or given.get("ban_file"):
        given["file_encoding"] = arguments["encoding"]
    for name in FILE_OPTIONS:
        if given.get(name) and given[name].is_fifo():  # each job reads its files anew
            folder = arguments["context"].with_resource(TemporaryDirectory(prefix="beamcli-"))
            given[name] = _copy(given[name], Path(folder))
    return DecodeOptions(**given)


def files_read(decoder: Decoder, arguments: Mapping[str, Any]) -> dict[Path | int, str]:
    """Beside the input, and each with its role."""
    files = {arguments[name]: role for name, role in FILE_OPTIONS.items() if arguments.get(name)}
    return files | dict.fromkeys(decoder.archives, "model")


def score_options(arguments: Mapping[str, Any]) -> ScoreOptions:
    return ScoreOptions(**_given(arguments, ScoreOptions))


def _given(arguments: Mapping[str, Any], kind: type) -> dict[str, Any]:
    """Those of a command's arguments that have the name of an option."""
    return {one.name: arguments[one.name] for one in fields(kind) if one.name in arguments}


def _copy(pipe: Path, folder: Path) -> Path:
    with pipe.open("rb") as source, (folder / pipe.name).open("wb") as copy:
        shutil.copyfileobj(source, copy)
    return folder / pipe.name


def _threshold(text: str) -> float | None:
    try:
        return None if text == "off" else float(text)
    except ValueError:
        raise UsageError(f"--prune must be a number or `off`, not {text!r}") from None


def schedule(text: str) -> tuple[float, ...]:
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
