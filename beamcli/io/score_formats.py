"""Printing what `score` found: each line's scores, or their summary."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, get_args

from beamcli.cli.reports import ReportFormat, render_record, signature_line
from beamcli.io.formats import as_jsonl, as_text, moses_line
from beamcli.io.nbest.records import Entry
from beamcli.io.pairs import Request
from beamcli.io.tables import as_csv
from beamcli.results import EMPTY_HYPOTHESIS, Hypothesis, Result
from beamcli.text.targets import on_one_line

LINE_FORMATS = ("text", "jsonl", "moses", "csv")
SUMMARY_FORMATS = get_args(ReportFormat)
_OUR_FEATURES = re.compile(r"(?<!\S)(logprob|length)= *\S+ *")


@dataclass
class ScoreWriter:
    format_name: str
    per_token: bool
    rerank: bool
    n_best: int | None
    needs_header: bool = True

    def render(self, request: Request, result: Result) -> str:
        order = list(range(len(result.hypotheses)))
        if self.rerank:
            order.sort(key=lambda index: -result.hypotheses[index].score)
            order = order[: self.n_best or (1 if self.format_name == "text" else None)]
        kept = [result.hypotheses[index] for index in order]
        if self.format_name == "jsonl":
            return as_jsonl(replace(result, hypotheses=tuple(kept)), len(kept))
        kept = [replace(one, text=on_one_line(one.text)) for one in kept]
        if self.format_name == "csv":
            return self._as_csv(result, kept)
        if self.format_name == "moses":
            entries = (request.targets[index].entry for index in order)
            lines = "".join(map(partial(_as_moses, result.id), kept, entries))
            return lines or moses_line(result.id, EMPTY_HYPOTHESIS)
        if self.rerank:
            return as_text(replace(result, hypotheses=tuple(kept)), self.n_best or 1)
        # A line for each target, scored or not, so that the output can be pasted to the input.
        return "".join(map(self._as_number, kept)) or "\n" * max(len(request.targets), 1)

    def _as_number(self, scored: Hypothesis) -> str:
        if not scored.length:
            return "\n"
        return f"{scored.score:.6f}" + (f"\t{_tokens(scored)}\n" if self.per_token else "\n")

    def _as_csv(self, result: Result, kept: list[Hypothesis]) -> str:
        rows = [
            {
                "id": result.id,
                "source": on_one_line(result.source),
                "target": one.text,
                "score": round(one.score, 6) if one.length else None,
                "logprob": round(one.logprob, 6) if one.length else None,
                "length": one.length,
                **({"token_logprobs": _tokens(one)} if self.per_token else {}),
            }
            for one in kept or [EMPTY_HYPOTHESIS]
        ]
        header, self.needs_header = self.needs_header, False
        return as_csv(rows, header)


def _tokens(scored: Hypothesis) -> str:
    return " ".join(f"{logprob:.6f}" for logprob in scored.token_logprobs)


def _as_moses(list_id: int, scored: Hypothesis, entry: Entry) -> str:
    others = [_OUR_FEATURES.sub("", field).strip() for field in entry.fields]  # written anew
    return moses_line(list_id, scored, others, entry.last_fields)


def render_summary(record: Mapping[str, Any], figures: dict[str, Any], format_name: str) -> str:
    if format_name != "table":
        return render_record(record, [figures], format_name)
    lines = [f"{name.replace('_', ' '):18}{value:>14}" for name, value in figures.items()]
    return "".join(f"{line}\n" for line in (*lines, "", signature_line(record)))
