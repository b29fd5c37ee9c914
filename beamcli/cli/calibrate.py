"""`beamcli calibrate`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import beamcli
from beamcli.cli import flags
from beamcli.cli.command import Call
from beamcli.cli.config import Config
from beamcli.cli.flags import Flags
from beamcli.cli.reporting import log
from beamcli.declaration import REQUIRED, option
from beamcli.errors import UsageError, lines_of
from beamcli.evaluation.calibration.run import DEFAULT_MAX_LINES
from beamcli.evaluation.metrics.quality import UNRELATED_BLEU
from beamcli.io.aligned import read_parallel
from beamcli.io.inputs import input_name, is_standard
from beamcli.io.output import check_output, files_in_use, open_output
from beamcli.options import DecodeOptions, ModelOptions

_SEARCH: tuple[str, ...] = (
    "beam",
    "prompt",
    "source_lang",
    "target_lang",
    "truncate",
    "batch_size",
)
_SEARCH += ("translation_memory", "plain")


def calibrate(
    call: Call,
    search: Annotated[dict[str, Any], Flags(DecodeOptions, only=_SEARCH)],
    where: Annotated[dict[str, Any], Flags(ModelOptions, only=["device", "dtype", "threads"])],
    source: Path = option(REQUIRED, "A few hundred sources, one on each line."),
    ref: list[Path] = option(REQUIRED, flags.REFERENCES),
    output: Path = flags.ARCHIVE,
    model: str = flags.ONE_MODEL,
    max_lines: int = option(DEFAULT_MAX_LINES, "Use at most this many lines, evenly spread."),
    tokenize: str = flags.TOKENIZE,
    format: Literal["table", "json"] = flags.REPORT_FORMAT,
    encoding: str = flags.ENCODING,
    config: Config = None,
) -> None:
    """Fit a model's length predictor and defaults to parallel text, as a new archive."""
    if is_standard(output):
        raise UsageError("an archive cannot go to stdout; give -o a file")
    memory = [search.get("translation_memory")] if search.get("translation_memory") else []
    in_use = files_in_use({"reference": ref, "input": [source], "translation memory": memory})
    sources, references = read_parallel(source, ref, encoding, long_sources=True)
    check_output(output, in_use)
    settings: Any = search | where | {"max_lines": max_lines, "tokenize": tokenize}
    with call.progress() as bar, lines_of(input_name(source)):
        report = beamcli.calibrate(
            model, sources, references, output, **settings, progress=bar.update
        )
    with open_output(None, {}) as sink:
        sink.write(report.render(format))
    if report.doubt:
        (log.warning if report.after.bleu < UNRELATED_BLEU else log.info)("%s", report.doubt)
