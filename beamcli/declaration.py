"""Declaring an option once, as a field of a frozen dataclass.

Its checks, flag, help, config key and place in a run's identity all follow from that field.
"""

import os
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import MISSING, Field, dataclass, field, fields, replace
from functools import cache
from numbers import Integral
from pathlib import Path
from types import UnionType
from typing import Any, Literal, SupportsFloat, TypeVar, Union, get_args, get_origin

from beamcli.errors import UsageError
from beamcli.plugins import describe

Name = str | os.PathLike[str]
Record = TypeVar("Record", bound="Options")
REQUIRED = MISSING

# The headings of --help-all. What is under none of them is the command's own, and comes first.
GROUPS = MODEL, SEARCH, DIVERSITY, STEERING, TEXT, GATES, FILES, SPEED, GENERAL = (
    *("Model", "Search", "Diversity and sampling", "Steering"),
    *("Real text", "Gates", "Input and output", "Speed", "General"),
)


@dataclass(frozen=True)
class Flag:
    help: str
    group: str = ""
    common: bool | Collection[str] = False  # shown by the --help of all commands, or of these
    names: tuple[str, ...] = ()  # if not the field's own. A name without dashes is an argument.
    metavar: str | None = None  # if not N, X or FILE, by the type
    envvar: str | None = None
    parse: Callable[[str], Any] | None = None  # for a value that is typed in a form of its own
    least: float | None = 1
    most: float | None = None
    used_by: Mapping[str, Collection[str]] = field(default_factory=dict)  # as {"strategy": [...]}
    changes_output: bool = True  # so a job cannot be resumed with another value
    takes_objects: bool = False  # a plugin, in Python
    role: str = ""  # of a file whose content changes the output

    def is_common(self, command: str) -> bool:
        """A command's own options always are."""
        return not self.group or self.common is True or command in (self.common or ())


def option(default: Any, help: str, group: str = "", **details: Any) -> Any:
    """A field, or a parameter of a command. The `details` are those of `Flag`."""
    return field(default=default, metadata={"flag": Flag(help, group, **details)})


def same_option(record: type, name: str) -> Any:
    """An option that another record has declared."""
    (declared,) = (entry for entry in fields(record) if entry.name == name)
    return field(default=declared.default, metadata=declared.metadata)


def flags_of(record: type) -> dict[str, Flag]:
    return _flags_of(record)


@cache  # a server asks several times for each request
def _flags_of(record: Any) -> dict[str, Flag]:
    return {entry.name: entry.metadata["flag"] for entry in fields(record) if entry.metadata}


def value_type(annotation: Any) -> Any:
    """The type in which a command line gives such a value."""
    kinds = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    if os.PathLike[str] in kinds:
        return Path
    if kinds[0] == tuple[Name, Name]:
        return tuple[Path, Path]
    return list[str] if get_origin(kinds[0]) is Sequence else kinds[0]


class Options:
    """The base of a record of options, which checks each against its declaration."""

    __dataclass_fields__: dict[str, Field[Any]]

    def __post_init__(self) -> None:
        for name, flag in flags_of(type(self)).items():
            entry, value = self.__dataclass_fields__[name], getattr(self, name)
            if value is not entry.default:  # a server makes several records for each request
                object.__setattr__(self, name, _checked(entry, flag, value))


_TYPES: dict[type, tuple[Any, str]] = {
    str: (str, "text"),
    Path: (str | os.PathLike, "a path"),
    float: (SupportsFloat, "a number"),
    bool: (SupportsFloat, "true or false"),
}


def _checked(entry: Field[Any], flag: Flag, value: Any) -> Any:
    """-> the value in one spelling, so that equal options compare and are stored alike"""
    kind, name = value_type(entry.type), "--" + entry.name.replace("_", "-")
    if value is None:
        if entry.default is not None and kind not in (bool, str):
            raise UsageError(f"{entry.name} cannot be None; leave it out instead")
    elif get_origin(kind) is Literal:
        check_choice(name, value, get_args(kind))
    elif kind is int:
        check_count(name, value, flag.most, flag.least)
    elif kind is float and flag.most is not None:
        check_range(name, value, flag.least or 0, flag.most)
    elif kind in _TYPES and not (flag.takes_objects or flag.parse):
        types, noun = _TYPES[kind]
        if not isinstance(value, types):
            raise UsageError(f"{entry.name} must be {noun}, not {value!r:.40}")
        return os.fspath(value) if kind is Path else value
    elif kind == tuple[Path, Path]:
        is_pair = isinstance(value, list | tuple) and len(value) == 2
        if not (is_pair and all(isinstance(path, str | os.PathLike) for path in value)):
            raise UsageError(f"{entry.name} must be a pair of paths, not {value!r:.40}")
        return tuple(map(os.fspath, value))
    elif kind == list[str]:
        if not (isinstance(value, list | tuple) if flag.takes_objects else are_texts(value)):
            raise UsageError(
                f"{entry.name} must be a list{'' if flag.takes_objects else ' of texts'}"
            )
        return tuple(value) or None
    return value


def check_count(flag: str, value: Any, most: float | None = None, least: float | None = 1) -> None:
    if value is None:
        return
    if not isinstance(value, Integral) or (least is not None and int(value) < least):
        floor = "" if least is None else f" of at least {least}"
        raise UsageError(f"{flag} must be a whole number{floor}, not {value!r}")
    if most is not None and int(value) > most:
        raise UsageError(f"{flag} can be at most {most}, not {value}")


def check_choice(flag: str, value: str | None, choices: Collection[str]) -> None:
    if value is not None and value not in choices:
        raise UsageError(f"{flag} must be one of {', '.join(choices)}, not {value!r}")


def check_range(flag: str, value: float, least: float, most: float) -> None:
    if not isinstance(value, SupportsFloat) or not least <= value <= most:  # or NaN
        raise UsageError(f"{flag} must be between {least:g} and {most:g}, not {value!r}")


def are_texts(values: object) -> bool:
    return isinstance(values, list | tuple) and all(isinstance(text, str) for text in values)


def given_options(options: Options) -> dict[str, Any]:
    """Without the defaults, so that an option added later changes no stored record."""
    declared = options.__dataclass_fields__
    given = {name: v for name, v in vars(options).items() if v != declared[name].default}
    flags = flags_of(type(options))
    return given | {n: describe(given[n]) for n in given if n in flags and flags[n].takes_objects}


def given_files(options: Options) -> dict[str, str]:
    """The paths of the files that change the output, by option."""
    flags = flags_of(type(options))
    return {name: path for name in flags if flags[name].role and (path := getattr(options, name))}


def without(options: Record, names: Collection[str]) -> Record:
    """With these options back at their defaults."""
    declared = options.__dataclass_fields__
    defaults = {name: declared[name].default for name in names if name in declared}
    return replace(options, **defaults)  # type: ignore[type-var]


def as_flags(options: Mapping[str, object]) -> str:
    """The options that are set, as a shell command would give them."""
    words = []
    for name, value in options.items():
        if value is True:
            words.append(flag_name(name))
        elif isinstance(value, tuple) and are_texts(value):
            words += [word for text in value for word in (flag_name(name), text)]
        elif value is not None and value is not False:
            words += [flag_name(name), as_value(value)]
    return shlex.join(words)


def as_value(value: object) -> str:
    if isinstance(value, tuple):
        return ":".join(map(as_value, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def flag_name(option: str) -> str:
    """As messages and reports spell it."""
    short = {"beam": "-b", "model": "-m", "file_encoding": "--encoding"}
    return short.get(option, "--" + option.replace("_", "-"))
