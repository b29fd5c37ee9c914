"""`beamcli export`."""

from typing import Annotated

from typer import Argument

import beamcli
from beamcli.cli import flags
from beamcli.cli.reporting import reporting


def export(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A Hugging Face name or folder of the T5 family.")
    ],
    output: flags.Archive,
    quiet: flags.Quiet = False,
) -> None:
    """Convert a checkpoint into one archive that decodes with no network."""
    with reporting(quiet):
        beamcli.export(source, output)
