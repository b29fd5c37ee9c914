"""Finding the capital letter for which a model wrote its unknown token, as T5 does for Ä and Ö.

Such a vocabulary has the small letter. So the model scores its own output with each small letter in
that place, and the likeliest is written as a capital.
"""

import re
from collections import Counter
from dataclasses import replace
from functools import cached_property

from beamcli.pipeline.model import TextModel
from beamcli.pipeline.rounds import Rounds
from beamcli.results import Hypothesis
from beamcli.text.sources import Source

_GAP = "\ue000"
_MOST_LETTERS, _MOST_GAPS = 12, 4
_LEAST_LEAD = 0.5  # nats, over the next letter
_MOST_COST = 16.0  # nats, against the unknown token


class Letters:
    def __init__(self, model: TextModel) -> None:
        self._model, self._unknown_id = model, model.metadata.unknown_id

    @cached_property
    def _small(self) -> list[str]:
        """The letters whose capital the vocabulary lacks, the commonest first."""
        counts = Counter("".join(self._model.tokenizer.pieces()))
        letters = (c for c, _ in counts.most_common() if c.islower() and len(c.upper()) == 1)
        return [c for c in letters if c.upper() not in counts][:_MOST_LETTERS]

    def gaps(self, output: Hypothesis) -> list[tuple[str, str]]:
        """The letters before and after each unknown token, within its word."""
        return re.findall(rf"(\w*){_GAP}(?=(\w*))", self._with_gaps(output.ids))

    def restored(self, source: Source, output: Hypothesis) -> Rounds[dict[str, str] | None]:
        """-> each word that lost its first letter, with that letter. None unless all are found."""
        gaps, text = self.gaps(output), self._with_gaps(output.ids)
        is_initial = all(not before and after[:1].islower() for before, after in gaps)
        if not (is_initial and 0 < len(gaps) <= _MOST_GAPS and len(self._small) > 1):
            return None
        encode, probes = self._model.tokenizer.encode, []
        for gap in re.finditer(rf"{_GAP}(\w*)", text):
            start = text[: gap.start()]
            before = self._encoded(start)
            targets = (
                self._encoded(start + gap[0]),
                *(before + encode(c + gap[1]) for c in self._small),
            )
            probes.append(replace(source, targets=targets, is_spare=True))
        words: dict[str, str] = {}
        for (_, rest), outcome in zip(gaps, (yield probes), strict=True):
            if not outcome.hypotheses:
                return None
            own, *logprobs = (found.logprob for found in outcome.hypotheses)
            (best, letter), (second, _), *_ = sorted(zip(logprobs, self._small, strict=True))[::-1]
            if best - second < _LEAST_LEAD or own - best > _MOST_COST:
                return None
            words[rest] = letter.upper() + rest
        return words

    def _with_gaps(self, ids: tuple[int, ...]) -> str:
        texts = self._model.targets.added_texts
        return "".join(_GAP if t == self._unknown_id else texts[t] for t in ids if t < len(texts))

    def _encoded(self, text: str) -> list[int]:
        return self._model.tokenizer.encode(text.strip())
