"""`beamcli export`."""

from pathlib import Path

import beamcli
from beamcli.cli import flags
from beamcli.cli.command import Call
from beamcli.cli.reporting import log
from beamcli.declaration import REQUIRED, option
from beamcli.options import ExportOptions

_SOURCE = "A Hugging Face name or folder, an archive, a TorchScript file or a torch.export .pt2."


def export(
    call: Call,
    options: ExportOptions,
    source: str = option(REQUIRED, _SOURCE, names=("source",), metavar="SOURCE"),
    output: Path = flags.ARCHIVE,
) -> None:
    """Make one archive that decodes with no network, of a checkpoint or of your own model."""
    beamcli.export(source, output, **vars(options))
    checks = (
        beamcli.info(output, check=True)["checks"]
        if Path(source).is_file() and options.tokenizer
        else {}
    )
    for check, problem in checks.items():
        if problem != "ok":
            log.warning("%s is written, but fails the check of %s: %s", output, check, problem)
