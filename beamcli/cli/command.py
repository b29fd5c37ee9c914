"""Making a command of a function whose parameters are options, and records of options."""

import gc
import inspect
import os
import shutil
import sys
from collections.abc import Callable, Collection
from contextlib import redirect_stdout
from dataclasses import Field, is_dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, get_args

from typer import Context, Typer
from typer.main import get_command

from beamcli.api import Decoder, load
from beamcli.cli.config import Config
from beamcli.cli.flags import QUIET, Flags, parameter
from beamcli.cli.help import Command, HelpAll
from beamcli.cli.progress import ProgressBar
from beamcli.cli.reporting import on_terminal, reporting
from beamcli.declaration import flag_name, given_files
from beamcli.errors import UsageError
from beamcli.io.locks import claimed
from beamcli.io.output import InUse, refuse_overwriting
from beamcli.jobs.ledger import refuse_half_done
from beamcli.options import DEFAULT_MODEL, MODEL_VARIABLE, DecodeOptions, ModelOptions
from beamcli.store.metadata import EXPORTED_VERSION

_READ = {"config": "config file", "tokenizer": "tokenizer"}
_WRITTEN = ("output", "junit", "plot", "html", "answers")


class Call:
    """One run of a command."""

    def __init__(self, context: Context) -> None:
        self._context = context
        sources = {name: context.get_parameter_source(name) for name in context.params}
        named = {name: source.name for name, source in sources.items() if source}
        self.given = {name for name, source in named.items() if source != "DEFAULT"}
        self.pinned = {
            name for name, source in named.items() if source == "DEFAULT_MAP"
        }  # by --config

    def refuse(self, reason: str, names: Collection[str]) -> None:
        """Flags that have no use here. A config file's are exempt, since it serves many runs."""
        for name in names:
            if name in self.given - self.pinned and self._context.params[name] is not False:
                raise UsageError(f"{flag_name(name)} {reason}")

    def progress(self, wanted: bool = True) -> ProgressBar:
        return ProgressBar(wanted and on_terminal() and not self._context.params["quiet"])

    def load(self, where: ModelOptions) -> Decoder:
        models, variable = where.model or [DEFAULT_MODEL], os.environ.get(MODEL_VARIABLE, "")
        if list(models) == variable.split():  # it holds one path, which typer has split at spaces
            models = [variable]
        dtype = "fastest" if where.fast and where.dtype == "auto" else where.dtype
        # Data goes straight to the descriptor. What a model or Ray prints must not land among it.
        self._context.with_resource(redirect_stdout(sys.stderr))
        # Importing torch makes many lasting objects, which the collector need never look at.
        gc.disable()
        try:
            place: Any = {name: getattr(where, name) for name in ("device", "threads", "ray")}
            decoder = load(models, dtype=dtype, tokenizer=where.tokenizer, **place)
        finally:
            gc.freeze()
            gc.enable()
        is_exported = any(m.metadata.format_version == EXPORTED_VERSION for m in decoder.members)
        if is_exported or "triton" in sys.modules:  # which transformers imports, if it is there
            gc.unfreeze()  # or their bindings report leaks at exit
        return self._context.with_resource(decoder)

    def guard(self, outputs: Collection[str]) -> None:
        """No output may replace a file that only the command line knows. `outputs` are claimed."""
        given = self._context.params
        in_use: InUse = {Path(given[name]): role for name, role in _READ.items() if given.get(name)}
        for name in _WRITTEN:
            if given.get(name) or name == "output":
                refuse_overwriting(given.get(name), in_use)
        paths = (given[name] for name in outputs if given.get(name))
        for path in {os.path.realpath(path): path for path in paths}.values():
            refuse_half_done(Path(path))
            self._context.with_resource(claimed(path))

    def with_files(self, options: DecodeOptions) -> DecodeOptions:
        """With a copy of each pipe, which can be read only once."""
        changes: dict[str, Any] = {}
        for name, path in given_files(options).items():
            if Path(path).is_fifo():
                folder = self._context.with_resource(TemporaryDirectory(prefix="beamcli-"))
                changes[name] = Path(folder, Path(path).name)
                with open(path, "rb") as pipe, changes[name].open("wb") as copy:
                    shutil.copyfileobj(pipe, copy)
        return replace(options, **changes)


def as_command(function: Callable[..., None], examples: list[str]) -> Any:
    """Its first parameter is the `Call`. One that is named `config` adds --config."""
    name = function.__name__.replace("_", "-")
    declared = list(inspect.signature(function).parameters.values())[1:]
    by_record, parameters, rare = {}, [_keyword("context", Context)], set()

    def add(option: str, annotation: Any, field: Field[Any]) -> None:
        parameters.append(parameter(option, annotation, field))
        if not field.metadata["flag"].is_common(name):
            rare.add(option)

    for entry in declared:
        kind, *marks = get_args(entry.annotation) or [entry.annotation]
        if is_dataclass(kind) or (marks and isinstance(marks[0], Flags)):
            flags = marks[0] if marks else Flags(kind)
            by_record[entry.name] = flags, kind
            for field in flags.fields():
                add(field.name, field.type, field)
        elif entry.annotation is Config:
            parameters.append(_keyword(entry.name, Config, default=None))
        else:
            add(entry.name, entry.annotation, entry.default)
    add("quiet", bool, QUIET)
    parameters.append(_keyword("help_all", HelpAll, default=False))

    def run(context: Context, **given: Any) -> None:
        with reporting(given["quiet"]):
            call = Call(context)
            typed = {name: given[name] for name in call.given}
            records = {
                name: kind(**flags.values(typed)) for name, (flags, kind) in by_record.items()
            }
            singles = {
                entry.name: given[entry.name] for entry in declared if entry.name not in records
            }
            # A job claims its own output, since Python can run it too.
            call.guard([name for name in _WRITTEN if name != "output" or name in singles])
            function(call, **records, **singles)

    run.__annotations__ = {entry.name: entry.annotation for entry in parameters}
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    alone = Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    texts: Any = {"help": function.__doc__, "short_help": function.__doc__}
    alone.command(name, cls=Command, epilog="\n".join(examples), **texts)(run)
    command: Any = get_command(alone)
    command.rare = rare
    return command


def _keyword(name: str, annotation: Any, **default: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, **default)
