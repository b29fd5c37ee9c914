"""`beamcli export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import beamcli
from beamcli.cli import flags
from beamcli.cli.reporting import reporting


def export(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A Hugging Face name or folder of the T5 family.")
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The archive to write.")],
    quiet: flags.Quiet = False,
) -> None:
    """Convert a checkpoint into one archive that decodes with no network."""
    with reporting(quiet):
        beamcli.export(source, output)
