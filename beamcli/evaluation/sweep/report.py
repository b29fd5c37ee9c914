"""A sweep's report, and what a gate needs of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean
from typing import Any, ClassVar

from beamcli.declaration import as_flags
from beamcli.evaluation import evidence
from beamcli.evaluation.metrics.measures import Measure
from beamcli.evaluation.metrics.quality import DEFAULT_TOKENIZE, make_bleu
from beamcli.evaluation.report import FORMAT_VERSION, Record, Report, Subject, data_of, numbers
from beamcli.evaluation.sweep.comparison import labels_of
from beamcli.evaluation.sweep.rows import Row
from beamcli.io.tables import Rows

_SACREBLEU = "sacrebleu's paired bootstrap"
_CELL = ("method", "beam", "stop", "prune", "strategy", "groups", "diversity", "diversity_strength")


@dataclass(frozen=True)
class SweepReport(Report):
    command = "sweep-beam"
    labels: ClassVar = {"bleu": "BLEU", "chrf": "chrF", "length_ratio": "the length ratio"}

    signature: dict[str, Any]
    rows: list[Row]
    verdict: str
    sources: Sequence[str] = field(default=(), repr=False)
    references: Sequence[Sequence[str]] = field(default=(), repr=False)
    tokenize: str = DEFAULT_TOKENIZE
    measures: Sequence[Measure] = field(default=(), repr=False)

    def record(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "signature": self.signature,
            "rows": self.flat_rows(),
            "verdict": self.verdict,
            "outputs": [row.texts for row in self.rows],
        }

    def flat_rows(self) -> Rows:
        return [row.record() for row in self.rows]

    def table(self, is_terminal: bool) -> str:
        from beamcli.evaluation.sweep.table import render_sweep  # rich is slow to import

        return render_sweep(
            self.rows, labels_of(self.measures), self.signature_line(), self.verdict, is_terminal
        )

    @staticmethod
    def subjects_of(record: Record) -> list[Subject]:
        """Their notes are their outputs, which older reports lack."""
        rows, signature, subjects = record["rows"], record["signature"], []
        data = data_of(signature, "input", "references", "bleu")
        for row, texts in zip(rows, record.get("outputs", [None] * len(rows)), strict=True):
            if texts is not None and list(map(type, texts)) != [str] * signature["lines"]:
                raise ValueError("its outputs do not match its input")
            cell = {name: row.get(name) for name in _CELL} | {"beam": row["beam"]}
            key = as_flags(cell | {"strategy": None} if cell["strategy"] == "beam" else cell)
            key += f" {as_flags({'model': row['model']})}" if row.get("model") else ""
            names = [*SweepReport.labels, *signature.get("metrics", ())]
            figures = numbers({name: row.get(name) for name in names})
            subjects.append(Subject(key, data, figures, key, notes=texts))
        return subjects

    def subjects(self) -> list[Subject]:
        pairs = zip(super().subjects(), self.rows, strict=True)
        return [replace(subject, name=row.model_flag + row.cell.flags) for subject, row in pairs]

    def label_of(self, name: str) -> str:
        return (self.labels | labels_of(self.measures)).get(name, name)

    def is_lower_better(self, name: str) -> bool:
        return any(m.name == name and not m.higher_is_better for m in self.measures)

    def evidence(self, name: str, now: Subject, saved: Subject | None, too_low: bool) -> list[str]:
        from sacrebleu.metrics import CHRF

        outputs, earlier = now.notes, saved.notes if saved and name != "length_ratio" else None
        by_line = enumerate(zip(*self.references, strict=True))
        references = {line: texts for line, texts in by_line if any(map(str.strip, texts))}
        quote = partial(self._quote, outputs, earlier)
        if measure := next((m for m in self.measures if m.name == name), None):
            lines = next(row for row in self.rows if row.texts == outputs).scores[name].fractions
            if not lines:
                return ["significance needs a metric that scores each line"]
            old = measure.score(self.sources, earlier, self.references) if earlier else None
            return evidence.by_lines(
                measure.label, lines, old.fractions if old else None, too_low, quote
            )
        if name == "length_ratio":
            words = make_bleu(self.tokenize).tokenizer
            surplus = {
                line: len(words(outputs[line]).split())
                - fmean(len(words(t).split()) for t in texts)
                for line, texts in references.items()
            }
            label = "its words less the reference's are"
            return evidence.worst_sentences(label, surplus, None, too_low, quote)

        of_corpus = make_bleu(self.tokenize) if name == "bleu" else CHRF()
        of_line = make_bleu(self.tokenize, effective_order=True) if name == "bleu" else of_corpus

        def scores(texts: list[str]) -> dict[int, float]:
            return {i: of_line.sentence_score(texts[i], references[i]).score for i in references}

        verdict = evidence.NO_BASELINE
        if earlier is not None:
            p = evidence.sacrebleu_p(of_corpus, earlier, outputs, self.references)
            test = "the outputs are the baseline's" if earlier == outputs else _SACREBLEU
            verdict = evidence.significance(p, test)
        elif saved:
            verdict = "significance needs a baseline that holds its outputs; save it again"
        label, before = self.labels[name], scores(earlier) if earlier else None
        return [verdict, *evidence.worst_sentences(label, scores(outputs), before, too_low, quote)]

    def _quote(self, outputs: list[str], earlier: list[str] | None, index: int) -> list[str]:
        texts = self.sources, next(iter(self.references), None), earlier, outputs
        shown = zip(("source:", "reference:", "baseline:", "output:"), texts, strict=True)
        return [f"{name:10} {lines[index]}" for name, lines in shown if lines]
