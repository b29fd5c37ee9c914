"""The measures of `--metric`: ROUGE, and a user's own."""

import math
import re
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

from beamcli.errors import RunError, UsageError
from beamcli.evaluation.metrics.rouge import rouge
from beamcli.plugins import describe, instantiate, is_plugin, resolve, running_plugins

_ROUGES = {"rouge_1": 1, "rouge_2": 2, "rouge_l": None}


class Score(NamedTuple):
    value: float
    by_line: dict[int, float]  # empty if the measure gives only a figure for the corpus

    @property
    def fractions(self) -> dict[int, tuple[float, float]]:
        return {line: (value, 1) for line, value in self.by_line.items()}


@dataclass(frozen=True)
class Measure:
    name: str  # its column
    function: Callable[[list[str], list[str], list[list[str]]], Any]
    higher_is_better: bool = True

    @property
    def label(self) -> str:
        return self.name.upper().replace("_", "-") if self.name in _ROUGES else self.name

    def score(
        self, sources: Sequence[str], outputs: Sequence[str], references: Sequence[Sequence[str]]
    ) -> Score:
        """Of the lines that have a source. `references` has one list of lines for each file."""
        lines = [line for line, source in enumerate(sources) if source.strip()]
        columns = [sources[i] for i in lines], [outputs[i] for i in lines]
        with running_plugins("metric"):
            answer = self.function(*columns, [[file[i] for file in references] for i in lines])
        answer = answer.tolist() if hasattr(answer, "tolist") else answer
        try:
            if isinstance(answer, int | float):
                score = Score(float(answer), {})
            elif isinstance(answer, Mapping | Set | str):  # these iterate over no scores
                score = Score(math.nan, {})
            else:
                by_line = dict(zip(lines, map(float, answer), strict=True))
                score = Score(fmean(by_line.values()), by_line)
        except (TypeError, ValueError):
            score = Score(math.nan, {})
        if not math.isfinite(score.value):
            raise RunError(
                f"the metric {self.name} must return one finite number, or one for each of the "
                f"{len(lines)} outputs, not {answer!r:.60}"
            )
        return score


def find_measures(metrics: Sequence[Any], has_references: bool) -> list[Measure]:
    if not isinstance(metrics, list | tuple):
        raise UsageError("metrics must be a list")
    measures: list[Measure] = []
    for metric in metrics:
        if isinstance(metric, Measure):
            measures.append(metric)
        elif is_plugin(metric):
            measures.append(_from_plugin(metric))
        elif metric != "rouge":
            raise UsageError(f"--metric must be rouge or pkg.module:Name, not {metric!r}")
        elif not has_references:
            raise UsageError("ROUGE needs references; add --ref")
        else:
            measures += [Measure(name, partial(_rouges, n)) for name, n in _ROUGES.items()]
    if len({measure.name for measure in measures}) < len(measures):
        raise UsageError("two of the metrics have the same name")
    return measures


def _rouges(
    order: int | None, _: list[str], outputs: list[str], references: list[list[str]]
) -> Any:
    return list(map(partial(rouge, order), outputs, references))


def _from_plugin(metric: Any) -> Measure:
    found = instantiate(resolve(metric, "--metric", object))
    if not callable(found):
        raise UsageError(
            f"--metric needs a function, or a class with __call__, not {describe(metric)}"
        )
    name = getattr(found, "name", None) or getattr(found, "__name__", type(found).__name__)
    if not re.fullmatch(r"[\w.+-]{1,40}", str(name)):
        raise UsageError(f"a metric's name must be one short word, not {name!r}; set its `name`")
    return Measure(str(name), found, bool(getattr(found, "higher_is_better", True)))
