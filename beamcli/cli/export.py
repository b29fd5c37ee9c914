"""`beamcli export`."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import beamcli
from beamcli.cli import flags
from beamcli.cli.reporting import log, reporting
from beamcli.options import ExportOptions, SourceMarks

Id = Annotated[int | None, Option(metavar="N", help="Default: by the tokenizer's usual names.")]


def export(
    source: Annotated[
        str,
        Argument(metavar="SOURCE", help="A Hugging Face name or folder, or a TorchScript file."),
    ],
    output: flags.Archive,
    tokenizer: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="For TorchScript: a SentencePiece model, a tokenizer.json, or a .txt of tokens.",
        ),
    ] = None,
    target_tokenizer: Annotated[
        Path | None, Option(metavar="FILE", help="If targets have one of their own.")
    ] = None,
    start_id: Id = None,
    end_id: Id = None,
    pad_id: Id = None,
    source_marks: Annotated[
        SourceMarks, Option(help="A source gets the end token, the start token too, or neither.")
    ] = ExportOptions.source_marks,
    time_first: Annotated[
        bool, Option("--time-first", help="Its forward takes [time, batch], as is torch's default.")
    ] = False,
    max_length: Annotated[
        int, Option(metavar="N", help="The most tokens that the model reads, and writes.")
    ] = ExportOptions.max_length,
    encoding: flags.Encoding = "utf-8",
    quiet: flags.Quiet = False,
) -> None:
    """Make one archive that decodes with no network, of a checkpoint or of your own model."""
    arguments = locals()
    with reporting(quiet):
        beamcli.export(
            source, output, **{one.name: arguments[one.name] for one in fields(ExportOptions)}
        )
        if tokenizer is not None:
            from beamcli.store.check import check_model
            from beamcli.store.locate import open_archive

            for check, problem in check_model(open_archive(str(output))):
                if problem:
                    log.warning(
                        "%s is written, but fails the check of %s: %s", output, check, problem
                    )
