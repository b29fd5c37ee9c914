"""The records of `decode -f jsonl`."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from beamcli.errors import InputError
from beamcli.io.lines import Line, composed
from beamcli.io.nbest.records import Entry, NBestList, finite, not_blank
from beamcli.text.tidying import NOT_TEXT

_SHAPE = 'a record is one line like {"id": 0, "hypotheses": [{"text": "…"}]}'


def read_jsonl(lines: Iterable[Line]) -> Iterator[NBestList]:
    for place, line in enumerate(not_blank(lines)):
        yield read_record(line, place)


def read_record(line: Line, place: int) -> NBestList:
    """`place` stands in for a missing id."""
    record = parse_json_line(line.text, _SHAPE, line.number)
    if not isinstance(record, dict) or not isinstance(record.get("hypotheses"), list):
        raise InputError(f'no list of "hypotheses"; {_SHAPE}', line.number)
    list_id, source = record.get("id", place), record.get("source")
    if type(list_id) is not int or list_id < 0:
        raise InputError(f'"id" must be a whole number from 0; {_SHAPE}', line.number)
    return NBestList(
        id=list_id,
        line=line.number,
        entries=tuple(_entry(hypothesis, line.number) for hypothesis in record["hypotheses"]),
        source=None if source is None else _text(source, '"source"', line.number),
        parsed=record,
    )


def parse_json_line(text: str, shape: str, line: int | None = None, **hooks: Any) -> Any:
    """`shape` says what the line should have been."""
    try:
        return json.loads(text, **hooks)
    except json.JSONDecodeError as error:
        problem = f"not JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
        raise InputError(f"{problem}; {shape}", line) from None
    except (ValueError, RecursionError):
        raise InputError(f"a number or nesting is too large; {shape}", line) from None


def _entry(hypothesis: object, line: int) -> Entry:
    if not isinstance(hypothesis, dict):
        raise InputError(f"a hypothesis is not an object; {_SHAPE}", line)
    text = _text(hypothesis.get("text"), 'the "text" of a hypothesis', line)
    logprob = hypothesis.get("logprob")
    return Entry(text, None if logprob is None else finite(str(logprob), '"logprob"', line))


def _text(value: object, name: str, line: int) -> str:
    if not isinstance(value, str) or NOT_TEXT.search(value):
        raise InputError(f"{name} is missing or is not text; {_SHAPE}", line)
    return composed(value)
