"""A cell's outputs, and the figures that sum them up."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, fields
from statistics import fmean
from typing import NamedTuple

from beamcli.declaration import as_flags
from beamcli.evaluation.metrics.diversity import Diversity, DiversityMeter
from beamcli.evaluation.metrics.measures import Score
from beamcli.evaluation.metrics.quality import Quality, References
from beamcli.evaluation.sweep.grid import Cell
from beamcli.results import EMPTY_HYPOTHESIS, END_STEPS, Result
from beamcli.text.copies import is_copy

_PLAIN_CELL = ("method", "beam", "stop", "prune")
RESERVED_COLUMNS = {
    *(entry.name for kind in (Cell, Quality) for entry in fields(kind)),
    *("model", "length", "logprob", "empty", "capped", "copied", "unique", "self_bleu"),
    *("sentences_per_second", *(f"end_step_{step}" for step in range(1, END_STEPS + 1))),
    *("reference_outranks", "empty_outranks", "oracle_bleu", "oracle_chrf", "oracle_corpus_bleu"),
    *(f"distinct_{order}" for order in range(1, 5)),
}


@dataclass(frozen=True, kw_only=True)
class Winner:
    """One line's winner. Stored by `--save`: a new field needs a default."""

    text: str
    logprob: float
    length: int  # 0 for a blank or skipped line
    finished: bool
    source_length: int
    end_steps: list[int]
    truncated: bool
    error: str | None
    score: float | None = None
    texts: list[str] = field(default_factory=list)  # its whole list, if the cell measures lists
    logprobs: list[float] = field(default_factory=list)

    @staticmethod
    def of(result: Result, n_best: int | None) -> "Winner":
        listed = result.hypotheses[: n_best or 0]
        winner = result.hypotheses[0] if result.hypotheses else EMPTY_HYPOTHESIS
        return Winner(
            text=winner.text,
            logprob=winner.logprob,
            length=winner.length,
            finished=winner.finished,
            source_length=result.source_length,
            end_steps=list(result.end_steps),
            truncated=result.truncated,
            error=result.error,
            score=winner.score,
            texts=[hypothesis.text for hypothesis in listed],
            logprobs=[hypothesis.logprob for hypothesis in listed],
        )


class Difference(NamedTuple):
    change: float
    p: float | None  # None for a metric that scores only the whole corpus


class Outranked(NamedTuple):
    """The lines on which the cell's method gives another text a higher score than the output."""

    by_reference: int
    by_empty: int


@dataclass(frozen=True, kw_only=True)
class Row:
    """Means and counts are over the lines that were searched, so not the blank or skipped ones."""

    cell: Cell
    quality: Quality | None  # None without references
    searched: int
    length: float
    logprob: float
    end_steps: list[float | None]  # None where no line had so many
    empty: int
    capped: int
    copied: int
    sentences_per_second: float
    outputs: list[Winner] = field(repr=False)
    lists: Diversity | None = None  # None unless the cell measures lists
    outranked: Outranked | None = None
    scores: dict[str, Score] = field(default_factory=dict, repr=False)  # of --metric, by name
    model: str | None = None  # if several are compared
    differences: dict[str, Difference] = field(default_factory=dict)  # from the first, by figure

    @property
    def figures(self) -> dict[str, float]:
        """Those of quality, by name."""
        quality = {"bleu": self.quality.bleu, "chrf": self.quality.chrf} if self.quality else {}
        return quality | {name: score.value for name, score in self.scores.items()}

    @property
    def texts(self) -> list[str]:
        return [output.text for output in self.outputs]

    @property
    def model_flag(self) -> str:
        """With a space after it, or nothing."""
        return f"{as_flags({'model': self.model})} " if self.model else ""

    @property
    def bleu(self) -> float | None:
        return self.quality.bleu if self.quality else None

    @property
    def oracle(self) -> float | None:
        """The mean over the lists of the best sentence BLEU in each."""
        return max(self.lists.oracle_bleu.values(), default=None) if self.lists else None

    def record(self) -> dict[str, object]:
        """As the json, csv and markdown formats give it."""
        cell, quality = self.cell.record(), asdict(self.quality) if self.quality else {}
        return {
            **({"model": self.model} if self.model else {}),
            **{name: cell[name] for name in _PLAIN_CELL},
            **{name: _rounded(quality.get(name), 2) for name in ("bleu", "chrf")},
            **{
                name: _rounded(quality.get(name), 3) for name in ("brevity_penalty", "length_ratio")
            },
            "length": round(self.length, 2),
            "logprob": round(self.logprob, 3),
            **{f"end_step_{n}": _rounded(step, 2) for n, step in enumerate(self.end_steps, 1)},
            "empty": self.empty,
            "capped": self.capped,
            "copied": self.copied,
            "sentences_per_second": round(self.sentences_per_second, 2),
            "reference_outranks": self.outranked.by_reference if self.outranked else None,
            "empty_outranks": self.outranked.by_empty if self.outranked else None,
            **(_list_columns(self.cell, self.lists) if self.lists else {}),
            **{name: round(score.value, 4) for name, score in self.scores.items()},
            **{
                f"{name}_{part}": _rounded(value, 4)
                for name in (self.figures if self.model else ())
                for part, value in zip(
                    ("difference", "p"), self.differences.get(name, (None, None)), strict=True
                )
            },
        }


def _list_columns(cell: Cell, lists: Diversity) -> dict[str, object]:
    oracles = ("oracle_bleu", "oracle_chrf", "oracle_corpus_bleu")
    return {
        **{name: value for name, value in cell.record().items() if name not in _PLAIN_CELL},
        **{f"distinct_{order}": round(share, 4) for order, share in lists.distinct.items()},
        "self_bleu": _rounded(lists.self_bleu, 2),
        "unique": round(lists.unique, 4),
        **{name: _rounded(getattr(lists, name).get(cell.n_best), 2) for name in oracles},
    }


def summarise(
    cell: Cell,
    outputs: list[Winner],
    seconds: float,
    sources: Sequence[str],
    references: References | None,
    tokenize: str,
) -> Row:
    searched = [output for output in outputs if output.length]
    return Row(
        cell=cell,
        quality=references.quality([output.text for output in outputs]) if references else None,
        searched=len(searched),
        length=_mean(output.length for output in searched) or 0.0,
        logprob=_mean(output.logprob for output in searched) or 0.0,
        end_steps=[
            _mean(output.end_steps[rank] for output in searched if rank < len(output.end_steps))
            for rank in range(END_STEPS)
        ],
        empty=sum(not output.text for output in searched),
        capped=sum(not output.finished for output in searched),
        copied=sum(map(is_copy, sources, (output.text for output in outputs))),
        sentences_per_second=len(searched) / seconds,
        outputs=outputs,
        lists=_measure_lists(outputs, cell.n_best, references, tokenize) if cell.n_best else None,
    )


def _measure_lists(
    outputs: list[Winner], n_best: int, references: References | None, tokenize: str
) -> Diversity:
    meter = DiversityMeter(tokenize, [n_best])
    for line, output in enumerate(outputs):
        meter.add(output.texts, output.logprobs, references.of_line(line) if references else ())
    return meter.summary()


def by_series(rows: Iterable[Row]) -> dict[str, list[Row]]:
    """The rows that differ in their beam alone, narrowest first."""
    series: dict[str, list[Row]] = {}
    for row in rows:
        series.setdefault(row.model_flag + row.cell.series, []).append(row)
    return series


def _mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return fmean(listed) if listed else None


def _rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)
