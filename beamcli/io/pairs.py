"""What is to be scored: a source with its targets, from each kind of input."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from beamcli.errors import InputError
from beamcli.io.jsonl_input import conversation
from beamcli.io.lines import Line, composed
from beamcli.io.nbest.records import Entry, NBestList
from beamcli.messages import Message
from beamcli.results import READ_WITH, Part, Result

Pair = tuple[str, str | Iterable[str]] | Result


class Target(NamedTuple):
    text: str
    ids: tuple[int, ...] | None = None  # as decoded, with the end token
    finished: bool = True
    group: int = 0
    entry: Entry = Entry("")  # as a Moses list had it, for its other fields
    parts: tuple[Part, ...] = ()  # which go with the ids
    is_edited: bool = False  # its source or text is not that of its parts


@dataclass(frozen=True)
class Request:
    id: int
    line: int  # for messages
    source: str = ""
    targets: tuple[Target, ...] = ()
    prompt: str | None = None  # this and the vocabulary go with the targets' ids
    vocabulary: str | None = None
    truncated: bool = False
    skipped: str | None = None  # why `decode` gave it no outputs
    error: InputError | None = None  # its line cannot be read, but the next ones can
    read_with: tuple[tuple[str, Any], ...] = ()  # as in its `Result`
    messages: tuple[Message, ...] = ()  # the last is the source


def checksum(source: str, text: str) -> str:
    """Tells whether an output in parts was edited, since its ids do not spell its text."""
    return f"{zlib.crc32(composed(f'{source} {text}').encode()):08x}"


def from_pair(place: int, pair: Pair) -> Request:
    if isinstance(pair, Result):
        targets = tuple(
            Target(h.text, h.ids, h.finished, h.group, parts=h.parts) for h in pair.hypotheses
        )
        decoded = pair.prompt, pair.vocabulary, pair.truncated, pair.error
        messages = conversation({**pair.extra, "truncated": pair.truncated}, pair.source)
        read = None, tuple(pair.read_with.items()), messages
        return Request(pair.id, place + 1, pair.source, targets, *decoded, *read)
    if isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[1], Iterable):
        source, texts = pair[0], [pair[1]] if isinstance(pair[1], str) else list(pair[1])
        if all(isinstance(text, str) for text in (source, *texts)):
            return Request(place, place + 1, source, tuple(map(Target, texts)))
    raise TypeError(f"item {place + 1} is not a Result, or a source with its target or targets")


def from_tab_line(line: Line, needs_source: bool = True) -> Request:
    source, *targets = line.text.split("\t")
    if not line.text.strip():
        targets = [""]
    elif not targets and not needs_source:
        source, targets = "", [source]
    elif not targets:
        raise InputError("has no tab; write source<TAB>target, or see --input-format", line.number)
    elif len(targets) > 1 and "\r" in line.text:
        raise InputError("has several tabs, and a lone \\r, which does not end a line", line.number)
    elif len(targets) > 1:
        raise InputError(
            f"has {len(targets)} tabs, so its target is unclear; pick two columns with `cut -f`, "
            "or give --source and --target",
            line.number,
        )
    return Request(line.number - 1, line.number, source, (Target(targets[0]),))


def from_list(found: NBestList, source: str | None) -> Request:
    """`source` is the list's line of a file of sources, if one is given."""
    source = found.source if source is None else source
    if source is None:
        raise InputError('has no "source"; give the sources with --source', found.line)
    if found.source is not None and found.source.split() != source.split():
        raise InputError(f'its "source" is not line {found.id + 1} of --source', found.line)
    if found.parsed is None:
        targets = tuple(Target(entry.text, entry=entry) for entry in found.entries)
        return Request(found.id, found.line, source, targets)

    def field(record: dict[str, Any], name: str, kind: type, default: Any = None) -> Any:
        value = record.get(name)
        if value is not None and type(value) is not kind:
            raise InputError(f'its "{name}" is not of the kind that decode writes', found.line)
        return default if value is None else value

    def target(text: str, hypothesis: dict[str, Any]) -> Target:
        ids = field(hypothesis, "ids", list)
        if not all(type(token) is int and token >= 0 for token in ids or ()):
            raise InputError('its "ids" must be whole numbers from 0', found.line)
        finished, group = (
            field(hypothesis, "finished", bool, True),
            field(hypothesis, "group", int, 0),
        )
        parts = tuple(map(part, field(hypothesis, "parts", list, [])))
        if parts and ids is not None and sum(length for _, length in parts) != len(ids):
            raise InputError('its "parts" and its "ids" differ in length', found.line)
        is_edited = bool(parts) and hypothesis.get("checksum") != checksum(
            found.source or source, text
        )
        ids = None if ids is None else tuple(ids)
        return Target(text, ids, finished, group, parts=parts, is_edited=is_edited)

    def part(given: object) -> Part:
        match given:
            case {"source": str(text), "length": int(length)} if length >= 0:
                return Part(text, length)
        raise InputError('its "parts" are not of the kind that decode writes', found.line)

    record, given = found.parsed, field(found.parsed, "read_with", dict, {})
    return Request(
        id=found.id,
        line=found.line,
        source=source,
        targets=tuple(map(target, found.texts, record["hypotheses"])),
        prompt=field(record, "prompt", str),
        vocabulary=field(record, "vocabulary", str),
        truncated=field(record, "truncated", bool, False),
        skipped=field(record, "error", str),
        read_with=tuple((name, field(given, name, kind)) for name, kind in READ_WITH.items()),
        messages=conversation(record, source),
    )
