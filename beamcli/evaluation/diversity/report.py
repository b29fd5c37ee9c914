"""The figures of `diversity-stats`, as objects, JSON records and flat rows."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar

from beamcli.evaluation import evidence
from beamcli.evaluation.metrics.diversity import Diversity, ListFigures
from beamcli.evaluation.metrics.sentence_bleu import ORDERS
from beamcli.evaluation.report import (
    FORMAT_VERSION,
    Lines,
    Record,
    Report,
    Subject,
    data_of,
    numbers,
    printable_row,
)
from beamcli.io.tables import Rows

ORACLES = ("bleu", "chrf")
FileLines = dict[str, dict[str, Lines]]  # each sentence's figures, by file and then by figure


@dataclass(frozen=True)
class FileStats:
    file: str
    signature: dict[str, Any]
    diversity: Diversity
    missing_ids: int  # below the highest

    def record(self) -> dict[str, Any]:
        return {"file": self.file, "signature": self.signature, **_rounded(asdict(self.diversity))}


@dataclass(frozen=True)
class DiversityReport(Report):
    command = "diversity-stats"
    labels: ClassVar = {
        **{f"distinct_{order}": f"distinct-{order}" for order in ORDERS},
        **{"unique": "the unique share", "bleu": "oracle BLEU", "chrf": "oracle chrF"},
        **{"self_bleu": "self-BLEU", "length_ratio": "the length ratio"},
    }

    files: list[FileStats]
    lines: FileLines = field(default_factory=dict, repr=False)

    def record(self) -> dict[str, Any]:
        """As `diversity-stats -f json` gives it: flat for one file."""
        records = [stats.record() for stats in self.files]
        body = records[0] if len(records) == 1 else {"files": records}
        return {"format_version": FORMAT_VERSION, **body}

    def rows(self) -> list[dict[str, Any]]:
        """One for each file, all with the same keys."""
        ks = sorted({k for stats in self.files for k in stats.diversity.oracle_bleu})
        return [{"file": stats.file, **_flat(asdict(stats.diversity), ks)} for stats in self.files]

    def flat_rows(self) -> Rows:
        return self.rows()

    def table(self, is_terminal: bool) -> str:
        from beamcli.evaluation.diversity.table import side_by_side  # rich is slow to import

        figures = side_by_side(list(map(printable_row, self.rows())), is_terminal)
        return f"{figures}\n{self.signature_line()}\n"

    @staticmethod
    def subjects_of(record: Record) -> list[Subject]:
        """The oracles are those of the largest k. Their notes are all the ks."""
        lines, subjects = FileLines(), []
        for row in record.get("rows", []):
            add_sentence(lines, row)
        for file in record.get("files") or [record]:
            name, signature = file["file"], file["signature"]
            ks = list(map(int, file["oracle_bleu"]))
            # Not the input: the lists are what is expected to change.
            data = data_of(
                signature | {"bleu": signature["self_bleu"]}, "sources", "references", "bleu"
            )
            data |= {"lists": file["lists"], "oracle": max(ks, default=None)}
            values = {f"distinct_{order}": share for order, share in file["distinct"].items()}
            values |= {key: file[key] for key in ("unique", "self_bleu", "length_ratio")}
            values |= {key: max(file[f"oracle_{key}"].values(), default=None) for key in ORACLES}
            subjects.append(
                Subject(name, data, numbers(values), lines=lines.get(name, {}), notes=ks)
            )
        return subjects

    def subjects(self) -> list[Subject]:
        return [replace(file, lines=self.lines.get(file.name, {})) for file in super().subjects()]

    def evidence(self, name: str, now: Subject, saved: Subject | None, too_low: bool) -> list[str]:
        if name not in now.lines:
            return []
        before = saved.lines.get(name, {}) if saved else None
        return evidence.by_lines(self.labels[name], now.lines[name], before, too_low)


def add_sentence(lines: FileLines, row: Mapping[str, Any]) -> None:
    values = {name: row.get(name) for name in DiversityReport.labels}
    for name in ORACLES:
        by_k = numbers({key: row[key] for key in row if key.startswith(f"oracle_{name}_")})
        values[name] = max(by_k.values(), default=None)
    for name, value in numbers(values).items():
        lines.setdefault(row["file"], {}).setdefault(name, {})[int(row["id"])] = value, 1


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
