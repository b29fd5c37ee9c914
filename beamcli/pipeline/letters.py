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
_SURE_LEAD = 2.0  # nats, over the next letter
_KNOWN_STEM, _KNOWN_BONUS = 5, 5.0  # letters that some token of the vocabulary holds, and nats
_MOST_COST = 16.0  # nats, against the unknown token


class Letters:
    def __init__(self, model: TextModel) -> None:
        self._model, self._unknown_id = model, model.metadata.unknown_id

    @cached_property
    def _pieces(self) -> str:
        return " ".join(self._model.tokenizer.pieces())

    def _is_known(self, word: str) -> bool:
        return len(word) >= _KNOWN_STEM and word[:_KNOWN_STEM] in self._pieces

    @cached_property
    def _small(self) -> list[str]:
        """The letters whose capital the vocabulary lacks, the commonest first."""
        counts = Counter(self._pieces)
        letters = (c for c, _ in counts.most_common() if c.islower() and len(c.upper()) == 1)
        return [c for c in letters if c.upper() not in counts][:_MOST_LETTERS]

    def gaps(self, output: Hypothesis) -> list[tuple[str, str]]:
        """The letters before and after each unknown token, within its word."""
        return re.findall(rf"(\w*){_GAP}(?=(\w*))", self._with_gaps(output.ids))

    def restored(self, source: Source, output: Hypothesis) -> Rounds[tuple[dict[str, str], bool]]:
        """-> each word that lost its first letter, with that letter, and whether all are sure

        There are no words unless every unknown token is such a letter.
        """
        gaps, text = self.gaps(output), self._with_gaps(output.ids)
        is_initial = all(not before and after[:1].islower() for before, after in gaps)
        if not (is_initial and 0 < len(gaps) <= _MOST_GAPS and len(self._small) > 1):
            return {}, False
        encode, probes = self._model.tokenizer.encode, []
        for gap in re.finditer(rf"{_GAP}(\w*)", text):
            start = text[: gap.start()]
            before = self._encoded(start)
            targets = (
                self._encoded(start + gap[0]),
                *(before + encode(c + gap[1]) for c in self._small),
            )
            probes.append(replace(source, targets=targets, is_spare=True))
        words, is_sure = dict[str, str](), True
        for (_, rest), outcome in zip(gaps, (yield probes), strict=True):
            if not outcome.hypotheses:
                return {}, False
            own, *logprobs = (found.logprob for found in outcome.hypotheses)
            merits = [
                (logprob + _KNOWN_BONUS * self._is_known(letter + rest), letter)
                for logprob, letter in zip(logprobs, self._small, strict=True)
            ]
            (best, letter), (second, _), *_ = sorted(merits, reverse=True)
            if own - best > _MOST_COST:
                return {}, False
            words[rest], is_sure = letter.upper() + rest, is_sure and best - second >= _SURE_LEAD
        return words, is_sure

    def filled_in(self, output: Hypothesis, words: dict[str, str]) -> str | None:
        """Its text with these words where the unknown tokens were, if all of them can be found."""
        text, spelt = output.text, str.upper if output.text.isupper() else str
        gapped = spelt(self._with_gaps(output.ids))
        for rest in dict.fromkeys(rest for _, rest in self.gaps(output)):
            # The rest of a word may also be a word of its own, as "l" is beside "Öl".
            alone = rf"(?<!\w){spelt(rest)}(?!\w)"
            marks, around = re.findall(rf"({_GAP}?){alone}", gapped), re.split(alone, text)
            if rest not in words or len(around) != len(marks) + 1:
                return None
            put = (spelt(words[rest] if mark else rest) for mark in marks)
            text = "".join(map(str.__add__, around, (*put, "")))
        return text

    def _with_gaps(self, ids: tuple[int, ...]) -> str:
        texts = self._model.targets.added_texts
        return "".join(_GAP if t == self._unknown_id else texts[t] for t in ids if t < len(texts))

    def _encoded(self, text: str) -> list[int]:
        return self._model.tokenizer.encode(text.strip())
