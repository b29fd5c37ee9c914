"""From a request's JSON to options and sources. None of it can name a file, a model or code."""

import base64
import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from fastapi import HTTPException, Request

from beamcli.declaration import check_choice, flags_of
from beamcli.errors import InputError, UsageError
from beamcli.io.jsonl_input import read_input
from beamcli.messages import read_messages
from beamcli.options import STRUCTURES, DecodeInput, DecodeOptions, ScoreOptions
from beamcli.pipeline.relevance import only_relevant
from beamcli.pipeline.structures import is_structured
from beamcli.search.methods import METHODS
from beamcli.server.guard import FILES_TOO_LARGE
from beamcli.server.options import MAX_CHARACTERS, MAX_ENTRIES, MAX_LINES, MAX_UPLOAD_BYTES

Options = TypeVar("Options", DecodeOptions, ScoreOptions)
# Besides the files: code, a regular expression that could run for ever, and the use of memory
_THE_SERVERS = {"rule", "protect_pattern", "batch_size"}
_NAMES = {"method": tuple(METHODS), "select": ("best", "mbr")}


async def read_object(request: Request, keys: Collection[str] | None = None) -> dict[str, Any]:
    try:
        body = json.loads(await request.body())
        json.dumps(body, ensure_ascii=False, allow_nan=False).encode()  # it may be sent back
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the body is not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise UsageError("the body must be a JSON object")
    if keys and (unknown := body.keys() - set(keys)):
        raise UsageError(f"{min(unknown)!r:.40} is unknown; the keys are {', '.join(keys)}")
    return body


def read_options(given: Any, defaults: Options, default_method: str, max_beam: int) -> Options:
    """Over the server's defaults, of which those that the chosen search has no use for give way."""
    if not isinstance(given, dict | None):
        raise UsageError('"options" must be an object, as in {"beam": 10}')
    flags, values = flags_of(type(defaults)), dict[str, Any]()
    for key, value in (given or {}).items():
        if (name := key.replace("-", "_")) not in flags:
            raise UsageError(f"there is no option {key!r:.40}")
        if flags[name].role or name in _THE_SERVERS:
            raise UsageError(f"a request cannot set {name}; give it to `beamcli serve` as a flag")
        if name in _NAMES and value is not None:
            check_choice(name, value, _NAMES[name])
        check_size(value, name)
        values[name] = None if (name, value) == ("prune", "off") else value
    options = replace(defaults, **values)
    if {"beam", "n_best", "groups"} & values.keys() and getattr(options, "beam", 1) > max_beam:
        raise UsageError(f"this server's widest beam is {max_beam}")
    if getattr(options, "recommended", False):  # which may choose the strategy
        return options
    method = "raw" if getattr(options, "choices", None) else default_method
    return only_relevant(options, options.method or method, flags.keys() - values.keys())


def split_structure(given: Any) -> tuple[Any, dict[str, Any]]:
    """-> the other options, and a schema, pattern or grammar, which is content and never a path"""
    if not isinstance(given, dict):
        return given, {}
    others = {key.replace("-", "_"): value for key, value in given.items()}
    structure = {
        name: value for name in STRUCTURES if (value := others.pop(name, None)) is not None
    }
    try:
        DecodeInput(**structure)
    except InputError as error:
        raise UsageError(error.message) from None
    return others, structure


def with_structure(line: Any, structure: dict[str, Any]) -> Any:
    """A line's own comes first."""
    is_free = isinstance(line, DecodeInput) and not is_structured(line)
    return replace(line, **structure) if structure and is_free else line


def check_size(value: Any, name: str) -> None:
    if isinstance(value, list) and len(value) > MAX_ENTRIES:
        raise HTTPException(413, f"{name} is over the limit of {MAX_ENTRIES} entries")
    texts = value if isinstance(value, list) else [value]
    if any(isinstance(text, str) and len(text) > MAX_CHARACTERS for text in texts):
        raise HTTPException(413, f"{name} is over the limit of {MAX_CHARACTERS:,} characters")


def read_list(body: dict[str, Any], key: str) -> list[Any]:
    if not isinstance(items := body.get(key), list):
        raise UsageError(f'"{key}" must be a list')
    if len(items) > MAX_LINES:
        raise HTTPException(413, f'"{key}" is over the limit of {MAX_LINES} lines')
    return items


def read_source(item: Any) -> DecodeInput | InputError:
    """A text, or an object as in `decode --input-format jsonl`."""
    record = item if isinstance(item, dict) else {"source": item}
    for key in "source", "prefix", "terms", "prompt":
        check_size(record.get(key), f"a line's {key}")
    line = read_input(json.dumps(record))
    if isinstance(line, DecodeInput) and line.messages is not None:
        check_messages(line.messages)
    return line


def check_messages(messages: Any) -> None:
    check_size([message.text for message in read_messages(messages)], "a conversation")


@contextmanager
def uploaded(items: list[Any]) -> Iterator[dict[str, str]]:
    """Sounds or images. -> the name of each, by the path at which it lies for now"""
    with TemporaryDirectory(prefix="beamcli-") as folder:
        names, size = {}, 0
        for index, item in enumerate(items):
            try:
                data = item["data"]
                data = data if isinstance(data, bytes) else base64.b64decode(data, validate=True)
            except (TypeError, KeyError, ValueError):
                raise UsageError(
                    'this model reads files, so a source is {"data": BASE64, "name": TEXT}'
                ) from None
            if (size := size + len(data)) > MAX_UPLOAD_BYTES:
                raise HTTPException(413, FILES_TOO_LARGE)
            (path := Path(folder, f"{index:03}")).write_bytes(data)
            names[str(path)] = str(item.get("name", "upload"))[:200]
        yield names
