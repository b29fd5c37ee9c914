"""`beamcli explain`."""

from pathlib import Path
from typing import Annotated, Literal

import beamcli
from beamcli.cli import flags
from beamcli.cli.command import Call
from beamcli.cli.config import Config
from beamcli.cli.decode import settled_search
from beamcli.cli.flags import Flags
from beamcli.declaration import FILES, REQUIRED, option
from beamcli.errors import UsageError
from beamcli.io.inputs import is_standard
from beamcli.io.output import check_output, open_output, open_whole
from beamcli.jobs.long_job import files_read
from beamcli.options import DecodeOptions, ModelOptions


def explain(
    call: Call,
    where: ModelOptions,
    options: Annotated[DecodeOptions, Flags(DecodeOptions, but=["on_error", "batch_size"])],
    source: str = option(
        REQUIRED,
        "The text to decode, or the path of a sound or an image.",
        names=("source",),
        metavar="SOURCE",
    ),
    ref: str | None = option(None, "Tell why this text is not the output."),
    html: Path | None = option(None, "Also write the explanation as one self-contained web page."),
    format: Literal["tree", "json"] = option(
        "tree", "The output format.", FILES, names=("--format", "-f"), common=True
    ),
    encoding: str = flags.IDLE_ENCODING,
    config: Config = None,
) -> None:
    """Show one sentence's search step by step, and why it chose its output."""
    if html is not None and is_standard(html):
        raise UsageError("--html needs a file, since the tree goes to stdout")
    decoder, options = settled_search(call, where, options)
    in_use = files_read(decoder, options)
    if decoder.pipeline.model.metadata.modality != "text":
        in_use[Path(source)] = "input"
    check_output(html, in_use)
    explanation = beamcli.explain(decoder, source, options, ref)
    if html is not None:
        with open_whole(html, in_use) as sink:
            sink.write(explanation.render("html"))
    with open_output(None, {}) as sink:
        sink.write(explanation.render(format, sink.is_terminal))
