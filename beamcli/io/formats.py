"""The formats of `decode` and `score` for programs. Each turns one result into whole lines."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from beamcli.io.nbest.records import Entry
from beamcli.io.pairs import Request, checksum
from beamcli.io.tables import as_csv
from beamcli.results import EMPTY_HYPOTHESIS, Hypothesis, Result
from beamcli.text.targets import on_one_line

# JSON allows these unescaped, but many line readers break at them.
_UNICODE_BREAKS = {ord(character): f"\\u{ord(character):04x}" for character in "\x85\u2028\u2029"}
_LINKS = re.compile(r"(\d+-\d+ *)*")


def as_text(result: Result, n_best: int) -> str:
    texts = [" ||| ".join([_unbroken(found.text), *_links(found)]) for found in result.hypotheses]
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
    text = _escape_bars(_unbroken(entry.text))
    fields = [str(list_id), text, *others, features, f"{entry.score:.6f}"]
    if entry.alignment is not None:
        last = [*_links(entry), *(field for field in last if not _LINKS.fullmatch(field))]
    return " ||| ".join([*fields, *last]) + "\n"


def _links(hypothesis: Hypothesis) -> list[str]:
    """One field, if it was aligned."""
    pairs = hypothesis.alignment
    return [] if pairs is None else [" ".join(f"{i}-{j}" for i, j in pairs)]


def as_jsonl(result: Result, n_best: int) -> str:
    text = json.dumps(as_record(result), ensure_ascii=False, allow_nan=False)
    return text.translate(_UNICODE_BREAKS) + "\n"


def as_record(result: Result) -> dict[str, Any]:
    expected = result.expected_length
    record: dict[str, Any] = {
        "id": result.id,
        "source": result.source,
        "prompt": result.prompt,
        "vocabulary": result.vocabulary,
        "expected_length": None if expected is None else rounded(expected),
        "hypotheses": [_hypothesis_record(found, result.source) for found in result.hypotheses],
    }
    if result.segments is not None:
        record["segments"] = [segment._asdict() for segment in result.segments]
    if result.read_with:
        record["read_with"] = dict(result.read_with)
    if result.truncated:
        record["truncated"] = True
    if result.error is not None:
        record["error"] = result.error
    if result.warnings:  # an input's own key of that name has always been copied
        record["beamcli_warnings" if "warnings" in result.extra else "warnings"] = result.warnings
    if result.repairs:
        record["beamcli_repairs" if "repairs" in result.extra else "repairs"] = result.repairs
    if match := result.match:
        record["match"] = vars(match) | {"similarity": rounded(match.similarity)}
    for key, value in result.extra.items():
        while key in record or key in ("truncated", "error", "read_with"):
            key = f"input_{key}"
        record[key] = value
    return record


Format = Callable[[Result, int], str]
FORMATS: dict[str, Format] = {"text": as_text, "jsonl": as_jsonl, "moses": as_moses}


def _hypothesis_record(hypothesis: Hypothesis, source: str) -> dict[str, Any]:
    record = {
        "text": hypothesis.text,
        "score": rounded(hypothesis.score),
        "logprob": rounded(hypothesis.logprob),
        "length": hypothesis.length,
        "finished": hypothesis.finished,
        "ids": hypothesis.ids,
        "token_logprobs": [rounded(logprob) for logprob in hypothesis.token_logprobs],
        "group": hypothesis.group,
    }
    if hypothesis.parts:
        record["parts"] = [part._asdict() for part in hypothesis.parts]
        record["checksum"] = checksum(source, hypothesis.text)
    if hypothesis.alignment is not None:
        record["alignment"] = hypothesis.alignment
    return record


def rounded(value: float) -> float:
    return round(value, 6) + 0.0  # adding zero turns -0.0 into 0.0


def _unbroken(text: str) -> str:
    """A language model writes line breaks, and a line in parts keeps those of its source."""
    return re.sub("[\r\n]+", " ", text.strip("\r\n"))


def _escape_bars(text: str) -> str:
    """Hide the field separator, with Moses's own escape for a bar."""
    return re.sub(r"\|{3,}", lambda bars: "&#124;" * len(bars[0]), text)


LINE_FORMATS = ("text", "jsonl", "moses", "csv")
_OUR_FEATURES = re.compile(r"(?<!\S)(logprob|length)= *\S+ *")


def render_scores(
    request: Request,
    result: Result,
    format_name: str,
    per_token: bool,
    rerank: bool,
    n_best: int | None,
    is_first: bool,
) -> str:
    order = list(range(len(result.hypotheses)))
    if rerank:
        order = result.order_by_score()[: n_best or (1 if format_name == "text" else None)]
        result = replace(result, hypotheses=tuple(result.hypotheses[index] for index in order))
    if format_name == "jsonl":
        return as_jsonl(result, len(result.hypotheses))
    kept = [replace(scored, text=on_one_line(scored.text)) for scored in result.hypotheses]
    if format_name == "csv":
        rows = [_csv_row(result, scored, per_token) for scored in kept or [EMPTY_HYPOTHESIS]]
        return as_csv(rows, is_first)
    if format_name == "moses":
        entries = (request.targets[index].entry for index in order)
        lines = "".join(map(partial(_as_moses, result.id), kept, entries))
        return lines or moses_line(result.id, EMPTY_HYPOTHESIS)
    if rerank:
        return as_text(replace(result, hypotheses=tuple(kept)), n_best or 1)
    # A line for each target, scored or not, so that the output can be pasted to the input.
    lines = "".join(_as_number(scored, per_token) for scored in kept)
    return lines or "\n" * max(len(request.targets), 1)


def _as_number(scored: Hypothesis, per_token: bool) -> str:
    if not scored.length:
        return "\n"
    return (
        "\t".join([f"{scored.score:.6f}", *[_tokens(scored)] * per_token, *_links(scored)]) + "\n"
    )


def _csv_row(result: Result, scored: Hypothesis, per_token: bool) -> dict[str, object]:
    return {
        "id": result.id,
        "source": on_one_line(result.source),
        "target": scored.text,
        "score": round(scored.score, 6) if scored.length else None,
        "logprob": round(scored.logprob, 6) if scored.length else None,
        "length": scored.length,
        **({"token_logprobs": _tokens(scored)} if per_token else {}),
        **dict(zip(["alignment"], _links(scored), strict=False)),
    }


def _tokens(scored: Hypothesis) -> str:
    return " ".join(f"{logprob:.6f}" for logprob in scored.token_logprobs)


def _as_moses(list_id: int, scored: Hypothesis, entry: Entry) -> str:
    others = [_OUR_FEATURES.sub("", field).strip() for field in entry.fields]  # written anew
    return moses_line(list_id, scored, others, entry.last_fields)
