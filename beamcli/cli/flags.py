"""Making typer's parameters from declared options."""

import inspect
from collections.abc import Collection, Mapping
from dataclasses import Field, dataclass
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, get_args

import typer

from beamcli.declaration import (
    FILES,
    GENERAL,
    MODEL,
    REQUIRED,
    flags_of,
    option,
    same_option,
    value_type,
)
from beamcli.evaluation.metrics.quality import DEFAULT_TOKENIZE
from beamcli.jobs.options import Job
from beamcli.options import DEFAULT_MODEL, MODEL_VARIABLE
from beamcli.search.methods import METHODS

# The flags that several commands have outside any record
INPUT, OUTPUT, ENCODING = (same_option(Job, name) for name in ("file", "output", "encoding"))
IDLE_ENCODING = option(
    "utf-8", "Has no effect, since this command has no input file.", FILES, metavar="NAME"
)
REFERENCES = "A file with a reference for each source. Repeat the flag for several references."
TOKENIZE = option(
    DEFAULT_TOKENIZE, "sacrebleu's tokenizer for BLEU, such as zh, intl or char.", metavar="NAME"
)
REPORT_FORMAT = option(
    "table", "The format of the report.", FILES, names=("--format", "-f"), common=True
)
ARCHIVE = option(
    REQUIRED,
    "The archive to write: X.safetensors holds no code, and X.pt is TorchScript.",
    names=("--output", "-o"),
)
ONE_MODEL = option(
    DEFAULT_MODEL,
    "An archive, sample:en-de, sample:zh-en, or a Hugging Face name or folder.",
    MODEL,
    names=("--model", "-m"),
    metavar="MODEL",
    envvar=MODEL_VARIABLE,
    common=True,
)
QUIET = option(
    False, "Print nothing on stderr but errors.", GENERAL, names=("--quiet", "-q"), common=True
)

_METAVARS = {int: "N", float: "X", str: "TEXT", list[str]: "TEXT", Path: "FILE", list[Path]: "FILE"}


@dataclass(frozen=True)
class Flags:
    """Marks a parameter that stands for these of a record's options, or for all."""

    record: Any
    only: Collection[str] = ()
    but: Collection[str] = ()

    def fields(self) -> list[Field[Any]]:
        names = (name for name in flags_of(self.record) if name in (self.only or [name]))
        return [self.record.__dataclass_fields__[name] for name in names if name not in self.but]

    def values(self, given: Mapping[str, Any]) -> dict[str, Any]:
        values = {}
        for entry in self.fields():
            if given.get(entry.name) is not None:
                parse = entry.metadata["flag"].parse or (lambda value: value)
                values[entry.name] = parse(given[entry.name])
        return values


def parameter(name: str, annotation: Any, declared: Field[Any]) -> inspect.Parameter:
    flag = declared.metadata["flag"]
    kind = str if flag.parse else value_type(annotation)
    default = None if flag.parse else declared.default
    default = int(default) if kind is int and isinstance(default, int) else default
    settings = {"help": flag.help, "metavar": flag.metavar or _METAVARS.get(kind)}
    if flag.names and not flag.names[0].startswith("-"):
        info = typer.Argument(**settings)
    else:
        long = name.replace("_", "-")
        names = flag.names or [f"--{long}/--no-{long}" if kind is bool else f"--{long}"]
        completion = (lambda: list(METHODS)) if name == "method" else None
        info = typer.Option(
            *names,
            envvar=flag.envvar,
            rich_help_panel=flag.group,
            autocompletion=completion,
            show_default=default is not False,
            **settings,
        )
    is_optional = flag.parse or NoneType in get_args(annotation)
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if default is REQUIRED else default,
        annotation=Annotated[kind | None if is_optional else kind, info],
    )
