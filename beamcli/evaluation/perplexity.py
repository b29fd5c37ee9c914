"""The perplexity of a corpus."""

import hashlib
import json
import math
from array import array
from collections.abc import Collection
from dataclasses import replace
from typing import Any, ClassVar

from beamcli.api import Decoder
from beamcli.errors import InputError
from beamcli.evaluation import evidence
from beamcli.evaluation.report import (
    FORMAT_VERSION,
    Lines,
    Record,
    Report,
    Subject,
    data_of,
    numbers,
)
from beamcli.io.tables import Rows
from beamcli.options import ScoreOptions
from beamcli.results import Result

_UNITS = {"perplexity": "token", "word_perplexity": "word"}
_LARGEST_EXPONENT = 700  # beyond it, exp overflows


class ScoreSummary(Report):
    """Sums over the results that it is given. `by_line` also keeps three numbers for each."""

    command = "score --summary"
    labels: ClassVar = {"perplexity": "perplexity", "word_perplexity": "word perplexity"}
    name = "the corpus"  # in a gate's messages

    def __init__(
        self, decoder: Decoder, options: ScoreOptions | None = None, by_line: bool = True
    ) -> None:
        self._signature = decoder.signature(options or ScoreOptions())
        self._vocabulary, self._metadata = "", decoder.pipeline.model.metadata
        self._data = hashlib.sha256()
        self._lines = self._targets = self._skipped = self._tokens = self._words = 0
        self._logprob = 0.0
        self._by_line = {name: array("d") for name in ("logprob", "tokens", "words") if by_line}

    def add(self, result: Result) -> None:
        scored = [hypothesis for hypothesis in result.hypotheses if hypothesis.length]
        logprob = sum(hypothesis.logprob for hypothesis in scored)
        tokens = sum(hypothesis.length for hypothesis in scored)
        # The end counts as a word, but a language model's continuation has none.
        always, end = not self._metadata.is_language_model, self._metadata.end_id
        ends = (always or hypothesis.ids[-1] == end for hypothesis in scored)
        words = sum(len(hypothesis.text.split()) for hypothesis in scored) + sum(ends)
        self._lines += 1
        self._targets += len(scored)
        self._skipped += result.error is not None
        self._logprob += logprob
        self._tokens += tokens
        self._words += words
        self._vocabulary = result.vocabulary
        texts = [result.source, *(hypothesis.text for hypothesis in scored)]
        self._data.update(json.dumps([text.split() for text in texts]).encode())
        for values, value in zip(self._by_line.values(), (logprob, tokens, words), strict=False):
            values.append(round(value, 4))

    def figures(self) -> dict[str, Any]:
        if not self._tokens:
            raise InputError("there is nothing to sum up: no line has a target that was scored")
        return {
            "lines": self._lines,
            "skipped": self._skipped,
            "targets": self._targets,
            "tokens": self._tokens,
            "logprob": round(self._logprob, 4),
            "logprob_per_token": round(self._logprob / self._tokens, 6),
            "perplexity": _perplexity(self._logprob / self._tokens),
            "word_perplexity": _perplexity(self._logprob / self._words),
        }

    def record(self) -> dict[str, Any]:
        data = {"vocabulary": self._vocabulary, "input": self._data.hexdigest()[:12]}
        by_line = {
            name: values.tolist() if name == "logprob" else list(map(int, values))
            for name, values in self._by_line.items()
        }
        return {
            "format_version": FORMAT_VERSION,
            "signature": self._signature | data,
            **self.figures(),
            **({"by_line": by_line} if by_line else {}),
        }

    def flat_rows(self) -> Rows:
        return [self.figures()]

    def table(self, is_terminal: bool) -> str:
        lines = [
            f"{name.replace('_', ' '):18}{value:>14}" for name, value in self.figures().items()
        ]
        return "".join(f"{line}\n" for line in (*lines, "", self.signature_line()))

    @staticmethod
    def subjects_of(record: Record) -> list[Subject]:
        signature, lines = record["signature"], {name: Lines() for name in _UNITS}
        for name, unit in _UNITS.items() if (by_line := record.get("by_line", {})) else ():
            pairs = enumerate(zip(by_line["logprob"], by_line[f"{unit}s"], strict=True))
            lines[name] = {index: (float(total), float(n)) for index, (total, n) in pairs if n}
        data, figures = data_of(signature, "input"), numbers({n: record[n] for n in _UNITS})
        return [Subject("", data, figures, lines=lines, notes=signature["vocabulary"])]

    def subjects(self) -> list[Subject]:
        return [replace(subject, name=self.name) for subject in super().subjects()]

    def comparable(self, subject: Subject, saved: Subject) -> Collection[str]:
        """Perplexities per token say nothing across vocabularies."""
        name = "perplexity" if saved.notes == subject.notes else "word_perplexity"
        return saved.figures.keys() & {name}

    def evidence(self, name: str, now: Subject, saved: Subject | None, too_low: bool) -> list[str]:
        before = saved.lines[name] if saved and name in self.comparable(now, saved) else None
        label = f"log-probability per {_UNITS[name]}"
        return evidence.by_lines(label, now.lines[name], before or None, too_low=True)


def _perplexity(mean_logprob: float) -> float:
    return round(math.exp(min(-mean_logprob, _LARGEST_EXPONENT)), 4)
