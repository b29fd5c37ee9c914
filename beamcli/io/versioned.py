"""Reading the JSON that beamcli stores: baselines, saved cells, resume state and metadata."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from beamcli.errors import BeamcliError, last_line

_MAX_BYTES = 1 << 30
_MALFORMED = (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError)


@contextmanager
def reading_versioned(
    source: Path | bytes, newest: int, kind: str, refusal: Callable[[str], BeamcliError]
) -> Iterator[dict[str, Any]]:
    """The body takes what it needs from the object; whatever it misses there is refused too.

    `kind` is what the file should be, as in "a saved cell". `refusal` makes the error from a
    problem that lacks only its subject, as in "is not a saved cell (it lacks 'outputs')".
    """
    try:
        if isinstance(source, Path) and source.stat().st_size > _MAX_BYTES:
            raise refusal("is over the limit of 1 GiB")
        stored = json.loads(source.read_bytes() if isinstance(source, Path) else source)
        if stored["format_version"] > newest:
            raise refusal("was saved by a later beamcli; upgrade beamcli to read it")
        yield stored
    except OSError as error:
        raise refusal(f"cannot be read: {error.strerror}") from error
    except _MALFORMED as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else last_line(error)
        raise refusal(f"is not {kind} ({cause})") from error
