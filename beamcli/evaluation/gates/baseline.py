"""Reading a saved JSON report, to compare a new one with."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from beamcli.errors import InputError, last_line

MAX_BYTES = 1 << 30
_OTHERS = {
    "bleu": "another --tokenize",
    "oracle": "another --oracle",
    "lists": "more or fewer lists",
}


@contextmanager
def reading_report(path: Path, command: str, newest: int) -> Iterator[dict[str, Any]]:
    """The body takes from the report what it needs; whatever it misses is an InputError."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over the limit of 1 GiB for a baseline")
        report = json.loads(path.read_bytes())
        if report["format_version"] > newest:
            raise InputError(f"{path} was saved by a later beamcli; upgrade to read it")
        yield report
    except OSError as error:
        advice = f"make one with `beamcli {command} -f json -o FILE`"
        raise InputError(f"cannot read the baseline {path}: {error.strerror}; {advice}") from error
    except (
        AttributeError,
        LookupError,
        OverflowError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else last_line(error)
        raise InputError(
            f"{path} is not a report of `beamcli {command} -f json` ({cause})"
        ) from error


def number(value: Any) -> float:
    if type(value) not in (int, float) or not abs(value) < 1e305:  # or NaN
        raise ValueError(f"{value!r:.40} is not a number")
    return value


def data_of(signature: Mapping[str, Any], *names: str) -> dict[str, Any]:
    """What must agree between two reports, of these parts of a signature."""
    data: dict[str, Any] = {name: signature.get(name) for name in names}
    if "references" in data:
        data["references"] = sorted(signature["references"])
    if data.get("bleu"):
        data["bleu"] = re.findall(r"\btok:[^|]*", data["bleu"])
    return data


def check_same_data(path: Path, saved: Mapping[str, Any], data: Mapping[str, Any]) -> None:
    for name, value in data.items():
        if None not in (value, saved[name]) and value != saved[name]:
            other = _OTHERS.get(name, f"other {name}")
            raise InputError(
                f"the baseline {path} was made with {other}, so its figures cannot be compared; "
                "use the same data, or save a new baseline"
            )
