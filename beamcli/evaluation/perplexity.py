"""The perplexity of a corpus."""

import hashlib
import json
import math
from array import array
from typing import Any

from beamcli.api import Decoder
from beamcli.errors import InputError
from beamcli.options import ScoreOptions
from beamcli.results import Result

FORMAT_VERSION = 1
_LARGEST_EXPONENT = 700  # beyond it, exp overflows


class ScoreSummary:
    """Sums over the results that it is given. `by_line` also keeps three numbers for each."""

    def __init__(
        self, decoder: Decoder, options: ScoreOptions | None = None, by_line: bool = True
    ) -> None:
        self._signature = decoder.signature(options or ScoreOptions())
        self._vocabulary = ""
        self._data = hashlib.sha256()
        self._lines = self._targets = self._skipped = self._tokens = self._words = 0
        self._logprob = 0.0
        self._by_line = {name: array("d") for name in ("logprob", "tokens", "words") if by_line}

    def add(self, result: Result) -> None:
        scored = [hypothesis for hypothesis in result.hypotheses if hypothesis.length]
        logprob = sum(hypothesis.logprob for hypothesis in scored)
        tokens = sum(hypothesis.length for hypothesis in scored)
        words = sum(len(hypothesis.text.split()) + 1 for hypothesis in scored)  # and the end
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
        """As `score --summary -f json` gives it."""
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


def _perplexity(mean_logprob: float) -> float:
    return round(math.exp(min(-mean_logprob, _LARGEST_EXPONENT)), 4)
