"""The figures of `diversity-stats`, as objects, JSON records and flat rows."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from beamcli.evaluation.metrics.diversity import Diversity, ListFigures
from beamcli.evaluation.metrics.sentence_bleu import ORDERS

FORMAT_VERSION = 1


@dataclass(frozen=True)
class FileStats:
    file: str
    signature: dict[str, Any]
    diversity: Diversity
    missing_ids: int  # below the highest

    def record(self) -> dict[str, Any]:
        return {"file": self.file, "signature": self.signature, **_rounded(asdict(self.diversity))}


@dataclass(frozen=True)
class DiversityReport:
    files: list[FileStats]

    def record(self) -> dict[str, Any]:
        """As `diversity-stats -f json` gives it: flat for one file."""
        records = [stats.record() for stats in self.files]
        body = records[0] if len(records) == 1 else {"files": records}
        return {"format_version": FORMAT_VERSION, **body}

    def rows(self) -> list[dict[str, Any]]:
        """One for each file, all with the same keys."""
        ks = sorted({k for stats in self.files for k in stats.diversity.oracle_bleu})
        return [{"file": stats.file, **_flat(asdict(stats.diversity), ks)} for stats in self.files]


@dataclass(frozen=True)
class SentenceStats:
    file: str
    id: int
    source: str | None
    figures: ListFigures

    def row(self, ks: Sequence[int] | None) -> dict[str, Any]:
        """Without `ks`, the oracles of the first output and of all: any list has those."""
        figures = asdict(self.figures)
        for name in ("oracle_bleu", "oracle_chrf"):
            if ks is None and (by_k := figures[name]):
                figures[name] = {1: by_k[1], "all": by_k[max(by_k)]}
        columns = _flat(figures, (1, "all") if ks is None else ks)
        return {"file": self.file, "id": self.id, **columns, "source": self.source}


def _flat(figures: Mapping[str, Any], ks: Sequence[int | str]) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for name, value in figures.items():
        if isinstance(value, dict):
            row |= {
                f"{name}_{key}": value.get(key) for key in (ORDERS if name == "distinct" else ks)
            }
        else:
            row[name] = value
    return _rounded(row)


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _rounded(item) for key, item in value.items()}
    return round(value, 4) + 0.0 if isinstance(value, float) else value
