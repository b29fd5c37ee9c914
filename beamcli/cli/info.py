"""`beamcli info`."""

import json
from pathlib import Path
from typing import Literal

from typer import Exit

import beamcli
from beamcli.cli import flags
from beamcli.cli.command import Call
from beamcli.declaration import option, same_option
from beamcli.io.output import open_whole
from beamcli.options import ModelOptions
from beamcli.store.description import as_table

_TOKENIZER = same_option(ModelOptions, "tokenizer")
_CHECK = "Run the model against the model contract, and exit with 1 if it fails."


def info(
    call: Call,
    model: str | None = option(
        None, "The model, in place of -m.", names=("model",), metavar="MODEL"
    ),
    model_option: str = flags.ONE_MODEL,
    tokenizer: str | None = _TOKENIZER,
    check: bool = option(False, _CHECK, names=("--check",)),
    format: Literal["table", "json"] = flags.REPORT_FORMAT,
    output: Path | None = flags.OUTPUT,
) -> None:
    """Show what a model's archive holds and supports."""
    facts = beamcli.info(model_option if model is None else model, check=check, tokenizer=tokenizer)
    with open_whole(output, {Path(facts["path"]): "model"}) as sink:
        sink.write(json.dumps(facts) + "\n" if format == "json" else as_table(facts))
    if set(facts.get("checks", {}).values()) - {"ok"}:
        raise Exit(1)
