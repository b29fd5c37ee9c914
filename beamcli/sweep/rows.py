"""A cell's outputs, and the figures that sum them up."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean

from beamcli.metrics.quality import Quality, References
from beamcli.metrics.symptoms import is_copy
from beamcli.results import EMPTY_HYPOTHESIS, END_STEPS, Result
from beamcli.sweep.grid import Cell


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

    @staticmethod
    def of(result: Result) -> "Winner":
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
        )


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

    def record(self) -> dict[str, object]:
        """As the json, csv and markdown formats give it."""
        quality = asdict(self.quality) if self.quality else {}
        return {
            **asdict(self.cell),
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
        }


def summarise(
    cell: Cell,
    outputs: list[Winner],
    seconds: float,
    sources: Sequence[str],
    references: References | None,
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
    )


def by_series(rows: Iterable[Row]) -> dict[str, list[Row]]:
    """The rows that differ in their beam alone, narrowest first."""
    series: dict[str, list[Row]] = {}
    for row in rows:
        series.setdefault(row.cell.series, []).append(row)
    return series


def _mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return fmean(listed) if listed else None


def _rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)
