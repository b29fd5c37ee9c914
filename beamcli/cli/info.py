"""`beamcli info`. Only with --check does it run the archive."""

import json
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from beamcli.cli import flags
from beamcli.cli.reporting import reporting
from beamcli.io.streams import open_output
from beamcli.options import DEFAULT_MODEL
from beamcli.store.description import as_table, describe
from beamcli.store.locate import open_archive


def info(
    model: Annotated[
        str | None, Argument(metavar="MODEL", help="The same as --model, and preferred to it.")
    ] = None,
    model_option: flags.Model = DEFAULT_MODEL,
    check: Annotated[
        bool, Option("--check", help="Run the model against the contract; exit 1 if it fails.")
    ] = False,
    format_name: Annotated[
        Literal["table", "json"], Option("--format", "-f", help="How to print.")
    ] = "table",
    output: flags.Output = None,
    quiet: flags.Quiet = False,
) -> None:
    """Show what a model's archive holds and supports."""
    with reporting(quiet):
        archive = open_archive(model_option if model is None else model)
        record = describe(archive, check)
        assert archive.path
        with open_output(output, {archive.path: "model"}) as sink:
            sink.write(json.dumps(record) + "\n" if format_name == "json" else as_table(record))
        if set(record.get("checks", {}).values()) - {"ok"}:
            raise Exit(1)
