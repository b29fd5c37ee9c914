"""`--config`: options from a TOML file, as the defaults of a command's flags."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Context, Option

from beamcli.cli.reporting import reporting
from beamcli.declaration import GENERAL
from beamcli.errors import UsageError
from beamcli.io.encodings import SAVE_AS_UTF8, stated_encoding
from beamcli.text.tidying import NOT_TEXT

_MAX_BYTES = 1 << 20
# A sweep of the one setting that a file pins for all commands.
_STAND_INS = {"beam": "beams", "method": "methods"}
_HELP = "Read options from this TOML file. Flags override them. Like flags, they can name code."
_NOT_PINNABLE = ("config", "help_all", "update")


def _load(context: Context, path: Path | None) -> Path | None:
    if path is not None:
        with reporting(quiet=False):
            try:
                document = _read(path)
                context.default_map = _defaults(context, document, path.parent)
            except UsageError as error:
                raise UsageError(f"{path}: {error}") from None
    return path


Config = Annotated[
    Path | None,
    Option(metavar="FILE", is_eager=True, callback=_load, rich_help_panel=GENERAL, help=_HELP),
]


def _read(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise UsageError("is over the limit of 1 MiB for a config file")
        text = data.decode(stated_encoding(data) or "utf-8")
        if NOT_TEXT.search(text):
            raise UnicodeError
        return tomllib.loads(text.removeprefix("\ufeff"))
    except OSError as error:
        raise UsageError(f"cannot be read: {error.strerror}") from error
    except UnicodeError:
        raise UsageError(SAVE_AS_UTF8) from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"is not valid TOML: {error}") from None


def _defaults(context: Context, document: dict[str, Any], folder: Path) -> dict[str, Any]:
    root: Any = context.find_root().command
    by_command = {name: _parameters(command) for name, command in root.commands.items()}
    tables = {key.replace("_", "-"): v for key, v in document.items() if isinstance(v, dict)}
    shared = {key: value for key, value in document.items() if not isinstance(value, dict)}
    # The whole file is checked, so that a slip shows whichever command reads it.
    _check_known(tables, by_command, "table")
    _check_known(shared, {key: None for keys in by_command.values() for key in keys}, "option")
    for name, table in tables.items():
        _check_known(table, by_command[name], f"option of [{name}]")

    parameters, defaults = by_command[str(context.info_name)], {}
    for table in (shared, tables.get(str(context.info_name), {})):
        for key in sorted(table, key=lambda key: key not in _STAND_INS):
            name = key.replace("_", "-")
            parameter = parameters.get(name) or parameters.get(_STAND_INS.get(name, ""))
            if parameter is not None:
                defaults[parameter.name] = _value(context, parameter, key, table[key], folder)
    return defaults


def _parameters(command: Any) -> dict[str, Any]:
    """By long flag, without its dashes."""
    return {
        spelling.removeprefix("--"): parameter
        for parameter in command.params
        for spelling in parameter.opts
        if parameter.name not in _NOT_PINNABLE and len(spelling) > 2
    }


def _check_known(given: Mapping[str, Any], known: Mapping[str, Any], kind: str) -> None:
    for key in given:
        if key.replace("_", "-") not in known:
            close = difflib.get_close_matches(key, list(known), 1)
            raise UsageError(f"{key!r} is no {kind}" + (f"; is it {close[0]}?" if close else ""))


def _value(context: Context, parameter: Any, key: str, value: Any, folder: Path) -> Any:
    """As it would be typed, and checked as that would be."""
    items = value if isinstance(value, list) else [value]
    is_switch = getattr(parameter, "is_flag", False)
    if is_switch != isinstance(value, bool) or not all(
        isinstance(i, str | int | float) for i in items
    ):
        raise UsageError(f"{key} must be {'true or false' if is_switch else 'text or a number'}")
    if is_switch:
        return value
    metavar = parameter.metavar or ""  # FILE, DIR, MODEL, LIST and X[:X...] tell a value's kind
    texts = [_located(metavar, str(item), folder) for item in items]
    several = parameter.multiple or parameter.nargs == -1
    if len(texts) != 1 and not several and not metavar.startswith(("LIST", "X[")):
        raise UsageError(f"{key} takes one value, not a list")
    typed = texts if several else ("," if metavar == "LIST" else ":").join(texts)
    try:
        parameter.process_value(context, typed)
    except BadParameter as error:
        raise UsageError(f"{key}: {error.message}") from None
    return typed


def _located(metavar: str, text: str, folder: Path) -> str:
    """A path is from the file's own folder, so that the file works from anywhere."""
    is_path = (
        "FILE" in metavar or metavar == "DIR" or (metavar == "MODEL" and (folder / text).exists())
    )
    return str(folder / Path(text).expanduser()) if is_path and text != "-" else text
