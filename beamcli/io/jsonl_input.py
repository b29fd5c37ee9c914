"""`decode --input-format jsonl`: a source with its own steering on each line."""

import json
import math
from collections.abc import Mapping
from typing import Any, NoReturn

from beamcli.errors import InputError
from beamcli.io.lines import check_text
from beamcli.io.nbest.jsonl import parse_json_line
from beamcli.messages import Message, read_messages
from beamcli.options import STRUCTURES, DecodeInput
from beamcli.text.tidying import tidy

_SHAPE = 'a record is one line like {"source": "…", "prefix": "…", "terms": ["…"]}'


def read_input(line: str) -> DecodeInput | InputError:
    """A bad line's error is returned, so that the job can go on past it."""
    line = line.removeprefix("\ufeff")
    if not line.strip():
        return DecodeInput("")
    try:
        record = _parse(line)
        is_chat = "source" not in record or conversation(record, record["source"])
        messages = record.get("messages") if is_chat else None
        if "source" not in record and messages is None:
            raise InputError(f'no "source"; {_SHAPE}')
        source = record.pop("source", "")
        steering = {name: record.pop(name, None) for name in ("prefix", "terms", "expected_length")}
        # It is still copied. In a record that `decode` wrote, it is the earlier run's prompt.
        prompt = record.get("prompt") if "hypotheses" not in record else None
        steering["prompt"] = prompt if isinstance(prompt, str) else None
        steering |= {name: record.get(name) for name in STRUCTURES}  # and so are these
        return DecodeInput(source, **steering, messages=messages, extra=record)
    except InputError as error:
        return error


def conversation(record: Mapping[str, Any], source: Any) -> tuple[Message, ...]:
    """Beside a source, messages are only copied, unless that source is the last of them."""
    try:
        messages = read_messages(record.get("messages"))
    except InputError:
        return ()
    is_last = tidy(messages[-1].text).split() == tidy(str(source)).split()
    return tuple(messages) if is_last or record.get("truncated") else ()


def _parse(line: str) -> dict[str, Any]:
    check_text(line)
    record = parse_json_line(line, _SHAPE, parse_constant=_refuse, parse_float=_finite)
    try:
        json.dumps(record, ensure_ascii=False).encode()  # all of it may have to be written again
    except (UnicodeError, RecursionError):
        raise InputError("escapes half of a surrogate pair, or is nested too deeply") from None
    if not isinstance(record, dict):
        raise InputError(f"not a JSON object; {_SHAPE}")
    return record


def _finite(text: str) -> float:
    return float(text) if math.isfinite(float(text)) else _refuse(text)


def _refuse(text: str) -> NoReturn:
    raise InputError(f"{text} is not a number that JSON can hold")
