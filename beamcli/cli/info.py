"""`beamcli info`. Only with --check does it run the archive."""

import json
from dataclasses import asdict
from itertools import groupby
from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option

from beamcli.cli import flags
from beamcli.cli.reporting import reporting
from beamcli.io.streams import open_output
from beamcli.options import DEFAULT_MODEL, as_flags
from beamcli.pipeline.plan import default_method
from beamcli.store.locate import locate_archive
from beamcli.store.metadata import read_metadata, read_tokenizer
from beamcli.text.tidying import printable

_SHOWN_IF_SET = (
    *("forbidden_sequences", "special_ids", "source_pad_id", "revision", "generation"),
    *("before_source", "after_source", "before_target", "languages", "source_lang", "target_lang"),
)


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
        path = locate_archive(model_option if model is None else model)
        metadata = read_metadata(path)
        tokenizer = read_tokenizer(path, metadata)
        stored = asdict(metadata)
        facts = {
            "name": stored.pop("name"),
            "path": str(path),
            "bytes": path.stat().st_size,
            "default_method": default_method(metadata),
            "vocabulary": tokenizer.fingerprint,
            "vocabulary_size": tokenizer.size,
            **stored,
        }
        findings = {}
        if check:
            from beamcli.store.check import check_model

            findings = dict(check_model(path))
            facts["checks"] = {name: problem or "ok" for name, problem in findings.items()}
        with open_output(output, {path: "model"}) as sink:
            sink.write(json.dumps(facts) + "\n" if format_name == "json" else _table(facts))
        if any(findings.values()):
            raise Exit(1)


def _table(facts: dict[str, Any]) -> str:
    shown = {
        **facts,
        "prompt": f'"{facts["prompt"]}"' if facts["prompt"] else None,
        "forbidden_ids": _runs(facts["forbidden_ids"]),
        "languages": list(facts["languages"]),
        "tuned": [as_flags({"method": name} | own) for name, own in facts["tuned"].items()],
        "recommended": as_flags(facts["recommended"]),
    }
    own = {name: value for name, value in shown.items() if value or name not in _SHOWN_IF_SET}
    rows = [row for name, value in own.items() for row in _rows(name, value)]
    width = max(len(label) for label, _ in rows)
    return "".join(printable(f"{label:{width}}  {value}".rstrip()) + "\n" for label, value in rows)


def _rows(name: str, value: object) -> list[tuple[str, str]]:
    if isinstance(value, dict):
        heading = [] if name == "config" else [(name, "")]
        return heading + [row for key, own in value.items() for row in _rows(f"  {key}", own)]
    if name == "tuned" and isinstance(value, list):
        return [(name, flags) for flags in value]
    if isinstance(value, list):
        value = ", ".join(map(str, value))
    elif isinstance(value, bool):
        value = "yes" if value else "no"
    elif isinstance(value, int):
        value = f"{value:,}"
    elif isinstance(value, float):
        value = f"{value:.4g}"
    return [(name.replace("_", " "), str(value or "none"))]


def _runs(ids: list[int]) -> list[str]:
    """[0, 5, 6, 7] -> ["0", "5-7"]"""
    groups = groupby(enumerate(sorted(ids)), key=lambda pair: pair[1] - pair[0])
    runs = [[token for _, token in group] for _, group in groups]
    return [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
