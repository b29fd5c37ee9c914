"""The output formats for programs. Each turns one result into whole lines."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from beamcli.results import EMPTY_HYPOTHESIS, Hypothesis, Result

# JSON allows these unescaped, but many line readers break at them.
_UNICODE_BREAKS = {ord(character): f"\\u{ord(character):04x}" for character in "\x85\u2028\u2029"}


def as_text(result: Result, n_best: int) -> str:
    texts = [hypothesis.text for hypothesis in result.hypotheses]
    return "".join(f"{text}\n" for text in texts) + "\n" * (n_best - len(texts))


def as_moses(result: Result, n_best: int) -> str:
    entries = result.hypotheses or [EMPTY_HYPOTHESIS]  # readers expect every id
    return "".join(moses_line(result.id, entry) for entry in entries)


def moses_line(
    list_id: int, entry: Hypothesis, middle: Sequence[str] = (), last: Sequence[str] = ()
) -> str:
    """Other fields go before the score, with the features last, and after it."""
    *others, features = middle or [""]
    features = f"{features} logprob= {entry.logprob:.6f} length= {entry.length}".lstrip()
    fields = [str(list_id), _escape_bars(entry.text), *others, features, f"{entry.score:.6f}"]
    return " ||| ".join([*fields, *last]) + "\n"


def as_jsonl(result: Result, n_best: int) -> str:
    expected = result.expected_length
    record: dict[str, Any] = {
        "id": result.id,
        "source": result.source,
        "prompt": result.prompt,
        "vocabulary": result.vocabulary,
        "expected_length": None if expected is None else _rounded(expected),
        "hypotheses": [_hypothesis_record(hypothesis) for hypothesis in result.hypotheses],
    }
    if result.truncated:
        record["truncated"] = True
    if result.error is not None:
        record["error"] = result.error
    for key, value in result.extra.items():
        while key in record or key in ("truncated", "error"):
            key = f"input_{key}"
        record[key] = value
    return json.dumps(record, ensure_ascii=False, allow_nan=False).translate(_UNICODE_BREAKS) + "\n"


FORMATS: dict[str, Callable[[Result, int], str]] = {
    "text": as_text,
    "jsonl": as_jsonl,
    "moses": as_moses,
}


def _hypothesis_record(hypothesis: Hypothesis) -> dict[str, Any]:
    return {
        "text": hypothesis.text,
        "score": _rounded(hypothesis.score),
        "logprob": _rounded(hypothesis.logprob),
        "length": hypothesis.length,
        "finished": hypothesis.finished,
        "ids": hypothesis.ids,
        "token_logprobs": [_rounded(logprob) for logprob in hypothesis.token_logprobs],
        "group": hypothesis.group,
    }


def _rounded(value: float) -> float:
    return round(value, 6) + 0.0  # adding zero turns -0.0 into 0.0


def _escape_bars(text: str) -> str:
    """Hide the field separator, with Moses's own escape for a bar."""
    return re.sub(r"\|{3,}", lambda bars: "&#124;" * len(bars[0]), text)
