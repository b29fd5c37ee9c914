"""Search errors or model errors: texts that a cell's method would have preferred to its outputs."""

from collections.abc import Sequence
from dataclasses import replace

from beamcli.api import Decoder
from beamcli.declaration import STEERING, TEXT, flags_of, without
from beamcli.evaluation.sweep.grid import Cell
from beamcli.evaluation.sweep.rows import Outranked, Winner
from beamcli.options import DecodeOptions, ScoreOptions
from beamcli.pipeline.relevance import unused_by_method
from beamcli.progress import StageProgress, start_stage
from beamcli.results import Hypothesis
from beamcli.search.methods import find_method

_ROUNDING = 1e-3
_STEERING = {
    name for name, flag in flags_of(DecodeOptions).items() if flag.group in (STEERING, TEXT)
}


class Rivals:
    """Each line's empty output and references, scored once for each method."""

    def __init__(
        self,
        decoder: Decoder,
        sources: Sequence[str],
        references: Sequence[Sequence[str]],
        shared: DecodeOptions,
    ) -> None:
        self._decoder, self._shared = decoder, shared
        self._pairs = [
            (source, ["", *filter(str.strip, texts)])
            for source, texts in zip(sources, zip(*references, strict=True), strict=False)
        ]
        self._scored: dict[str, list[tuple[Hypothesis, ...]]] = {}

    def count(
        self, cell: Cell, outputs: Sequence[Winner], progress: StageProgress
    ) -> Outranked | None:
        """None without references, or if no method's score can be compared with the outputs'."""
        comparable = self._shared.select == "best" and not find_method(cell.method).needs_a_beam
        # A reference that breaks a rule of the search would be counted as a search error.
        comparable &= not any(getattr(self._shared, n) for n in _STEERING - {"max_length", "plain"})
        comparable &= self._shared.plain is not False
        if not self._pairs or not comparable or outputs[0].score is None:
            return None
        if cell.method not in self._scored:
            self._scored[cell.method] = self._score(cell.method, progress)
        by_reference = by_empty = 0
        for output, rivals in zip(outputs, self._scored[cell.method], strict=True):
            if output.length and output.score is not None:
                wins = [
                    rival.score > output.score + _ROUNDING and rival.text.strip() != output.text
                    for rival in rivals
                ]
                by_empty += any(wins[:1])
                by_reference += any(wins[1:])
        return Outranked(by_reference, by_empty)

    def _score(self, method: str, progress: StageProgress) -> list[tuple[Hypothesis, ...]]:
        """A line that cannot be scored, as with a reference that is too long, has no rivals."""
        shared = replace(self._shared, method=method, on_error="skip")
        given = {name: getattr(shared, name) for name in flags_of(ScoreOptions)}
        options = without(ScoreOptions(**given), unused_by_method(method, None))
        advance = start_stage(progress, f"Scoring the references by {method}", len(self._pairs))
        scored = []
        for result in self._decoder.score(self._pairs, options):
            scored.append(result.hypotheses)
            advance(1)
        return scored
