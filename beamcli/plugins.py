"""A user's own ranking method, rule or reranker: an object, or its name as pkg.module:Name."""

import os
import pkgutil
import sys
import traceback
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from beamcli.errors import BeamcliError, RunError, UsageError, last_line


def is_plugin(value: object) -> bool:
    return value is not None and (not isinstance(value, str) or ":" in value)


def resolve(value: object, flag: str, base: Any) -> Any:
    """The class or object that `value` is or names, which must be of the kind `base`."""
    found = value
    if isinstance(value, str):
        if ":" not in value:
            raise UsageError(f"{flag} takes a name like pkg.module:Name, not {value!r}")
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())  # last, so that it hides nothing that is installed
        try:
            found = pkgutil.resolve_name(value)
        except Exception as error:  # importing runs the user's code
            cause = f"{type(error).__name__}: {last_line(error)}"
            raise UsageError(f"cannot import {value} for {flag} ({cause})") from error
    if not issubclass(found if isinstance(found, type) else type(found), base):
        kinds = " or ".join(kind.__name__ for kind in (base if type(base) is tuple else [base]))
        raise UsageError(f"{flag} needs a {kinds}, but {describe(value)} is none")
    return found


def instantiate(found: Any, **arguments: Any) -> Any:
    """A class is called, and an object is taken as it is."""
    try:
        return found(**arguments) if isinstance(found, type) else found
    except TypeError as error:
        raise UsageError(f"cannot make a {describe(found)}: {error}") from error


@contextmanager
def running_plugins(kind: str = "method, rule or reranker") -> Iterator[None]:
    """A failure names the line of the user's code, since a command shows no traceback."""
    try:
        yield
    except (BeamcliError, CancelledError):
        raise
    except Exception as error:
        frames = traceback.walk_tb(error.__traceback__)
        places = [
            f" in {frame.f_code.co_filename}, line {number}"
            for frame, number in frames
            if frame.f_globals.get("__name__", "").partition(".")[0]
            not in ("beamcli", "contextlib")
        ]
        cause = f"{type(error).__name__}: {last_line(error)}"
        raise RunError(f"your {kind} failed{''.join(places[:1])} ({cause})") from error


def describe(value: Any) -> Any:
    """For signatures and identities: its name, with any attributes that are plain values."""
    if isinstance(value, tuple):
        return tuple(map(describe, value))
    if isinstance(value, str):
        return value
    if hasattr(value, "__qualname__"):  # a class or a function
        return f"{value.__module__}:{value.__qualname__}"
    attributes = getattr(value, "__dict__", {}).items()
    plain = [f"{name}={held!r}" for name, held in attributes if name[0] != "_" and _is_plain(held)]
    return describe(type(value)) + (f"({', '.join(plain)})" if plain else "")


def _is_plain(value: object) -> bool:
    return (
        all(map(_is_plain, value))
        if isinstance(value, list | tuple)
        else isinstance(value, str | int | float)
    )
