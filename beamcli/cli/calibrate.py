"""`beamcli calibrate`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

import beamcli
from beamcli.cli import flags
from beamcli.cli.config import Config
from beamcli.cli.progress import ProgressBar
from beamcli.cli.reporting import log, on_terminal, reporting
from beamcli.cli.reports import signature_line
from beamcli.errors import UsageError
from beamcli.evaluation.calibration.run import DEFAULT_MAX_LINES, Calibration
from beamcli.evaluation.metrics.quality import DEFAULT_TOKENIZE, UNRELATED_ADVICE, UNRELATED_BLEU
from beamcli.io.streams import check_output, input_name, is_standard, open_output, read_parallel
from beamcli.options import DEFAULT_MODEL, DecodeOptions, as_flags
from beamcli.text.tidying import printable

_SOUND_LINES = 150  # to tune on


def calibrate(
    source: Annotated[Path, Option(metavar="FILE", help="A few hundred sources, one per line.")],
    ref: Annotated[list[Path], flags.REFERENCES],
    output: flags.Archive,
    model: flags.Model = DEFAULT_MODEL,
    prompt: flags.Prompt = None,
    source_lang: flags.SourceLang = None,
    target_lang: flags.TargetLang = None,
    beam: Annotated[
        int, Option("--beam", "-b", metavar="N", help="The beam to tune at.")
    ] = DecodeOptions.beam,
    max_lines: Annotated[
        int, Option(metavar="N", help="Of a longer file, use this many lines, evenly spread.")
    ] = DEFAULT_MAX_LINES,
    tokenize: flags.Tokenize = DEFAULT_TOKENIZE,
    format_name: Annotated[
        Literal["table", "json"], Option("--format", "-f", help="How to print the report.")
    ] = "table",
    encoding: flags.Encoding = "utf-8",
    truncate: flags.Truncate = False,
    device: flags.Device = "auto",
    dtype: flags.NumberType = "auto",
    threads: flags.Threads = None,
    batch_size: flags.BatchSize = None,
    config: Config = None,
    quiet: flags.Quiet = False,
) -> None:
    """Fit a model's length predictor and defaults to parallel text, as a new archive."""
    with reporting(quiet, input_name(source)):
        if is_standard(output):
            raise UsageError("an archive cannot go to stdout; give -o a file")
        sources, references, in_use = read_parallel(source, ref, encoding, long_sources=True)
        check_output(output, in_use)
        with ProgressBar(on_terminal() and not quiet, len(sources)) as bar:
            calibration = beamcli.calibrate(
                model,
                sources,
                references,
                output,
                beam=beam,
                prompt=prompt,
                source_lang=source_lang,
                target_lang=target_lang,
                max_lines=max_lines,
                tokenize=tokenize,
                truncate=truncate,
                batch_size=batch_size,
                device=device,
                dtype=dtype,
                threads=threads,
                progress=bar.update,
            )
        chosen = as_flags({"model": output, **calibration.recommended, "beam": beam})
        command = f"beamcli decode {chosen}"
        with open_output(None, {}) as sink:
            record = {"format_version": 1, **asdict(calibration), "command": command}
            if format_name == "json":
                sink.write(json.dumps(record) + "\n")
            else:
                sink.write(_table(calibration, beam, command, signature_line(record)))
        _advise(calibration)


def _advise(found: Calibration) -> None:
    if found.after.bleu < UNRELATED_BLEU:
        log.warning("BLEU is near 0, so the tuning means little; %s", UNRELATED_ADVICE)
    elif found.tuning_lines < _SOUND_LINES:
        log.info("on so few lines the tuned values are partly chance; a few hundred are better")
    elif found.after.bleu < found.before.bleu:
        log.info("the held-out lines score lower after; check on more with sweep-beam")


def _table(found: Calibration, beam: int, command: str, signature: str) -> str:
    length = f"ratio {found.length_ratio:g}, off by {found.ratio_error:.2f} tokens"
    if found.predictor_error is None:
        length += "; a predictor needs a model that exports `encoder_states`"
    else:
        length += f"; predictor off by {found.predictor_error:.2f}; keeping the {found.length}"
    lines = [
        f"Tuned on {found.tuning_lines} lines at beam {beam}",
        f"  length: {length}",
        *(f"  {method}: {as_flags(values)}" for method, values in found.tuned.items()),
        "",
        f"On {found.held_out_lines} other lines",
        "            BLEU    chrF   ratio",
        *(
            f"  {name:6}  {q.bleu:6.2f}  {q.chrf:6.2f}  {q.length_ratio:6.3f}  {as_flags(options)}"
            for name, q, options in (
                ("before", found.before, found.previous),
                ("after", found.after, found.recommended),
            )
        ),
        "",
        signature,
        f"Use: {printable(command)}",
    ]
    return "".join(f"{line}\n" for line in lines)
