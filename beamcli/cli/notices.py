"""Warnings about text that was skipped, cut or left out, so that none goes silently."""

from beamcli.cli.reporting import log
from beamcli.results import Result


class Notices:
    def __init__(self, input_name: str, unknown_id: int | None) -> None:
        self._input_name, self._unknown_id = input_name, unknown_id
        self._capped = self._with_unknown = 0
        self._saw_carriage_return = False

    def note(self, results: list[Result]) -> None:
        for result in results:
            place = f"{self._input_name}, line {result.id + 1}"
            if result.error is not None:
                log.warning("%s skipped: %s", place, result.error)
            elif result.truncated:
                log.warning("%s: cut to the length that the model reads", place)
            if "\r" in result.source.strip() and not self._saw_carriage_return:
                self._saw_carriage_return = True
                log.warning("%s holds a carriage return; only a newline ends a line", place)
            for hypothesis in result.hypotheses:
                self._capped += not hypothesis.finished
                self._with_unknown += self._unknown_id in hypothesis.ids

    def summarise(self) -> None:
        for count, what in (
            (self._capped, "reached the length cap and may be cut short; see --max-length"),
            (self._with_unknown, "had the unknown token, which the text omits; see -f pretty"),
        ):
            if count:
                log.warning("%d %s %s", count, "output" if count == 1 else "outputs", what)
