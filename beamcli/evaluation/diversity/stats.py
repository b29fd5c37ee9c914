"""Measuring files of n-best lists, in one pass."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest

from beamcli._version import __version__
from beamcli.errors import UsageError
from beamcli.evaluation.diversity.report import (
    ORACLES,
    DiversityReport,
    FileLines,
    FileStats,
    SentenceStats,
    add_sentence,
)
from beamcli.evaluation.gate import Gate
from beamcli.evaluation.metrics.diversity import DiversityMeter
from beamcli.evaluation.metrics.quality import DEFAULT_TOKENIZE, UNRELATED_BLEU
from beamcli.evaluation.report import Subject
from beamcli.io.aligned import AlignedLines
from beamcli.io.inputs import File, InputFile
from beamcli.io.nbest.read import ListFormat
from beamcli.io.nbest.records import NBestList


def diversity_stats(
    *files: File,
    references: Sequence[File] = (),
    n_best: int | None = None,
    input_format: ListFormat | None = None,
    encoding: str = "utf-8",
    ks: Sequence[int] | None = None,
    tokenize: str = DEFAULT_TOKENIZE,
    each_sentence: Callable[[SentenceStats], None] = lambda sentence: None,
    by_line: bool = False,
) -> DiversityReport:
    """Each file and reference is a path or a binary stream. `ks` are those of oracle@k.

    `by_line` keeps each list's figures, so that a failed gate can name the worst.
    """
    if not files or not isinstance(references, list | tuple):
        raise TypeError("pass one or more files, and a list of files as references")
    if ks is not None and not references:
        raise UsageError("--oracle needs references; add --ref")
    inputs = [InputFile(file, encoding) for file in files]
    aligned = [AlignedLines(InputFile(file, encoding), inputs) for file in references]
    meters = {file: DiversityMeter(tokenize, ks) for file in inputs}
    highest_ids, source_hashes = dict.fromkeys(inputs, 0), dict.fromkeys(inputs, 0)
    kept = FileLines()

    # In step, so that the references are read once and soon let go.
    for lists in zip_longest(*(file.lists(input_format, n_best) for file in inputs)):
        for file, found in zip(inputs, lists, strict=True):
            if found is not None:
                expected = [lines.take(file, found) for lines in aligned]
                figures = meters[file].add(found.texts, found.logprobs, expected)
                highest_ids[file] = max(highest_ids[file], found.id)
                source_hashes[file] += _source_hash(found)
                each_sentence(sentence := SentenceStats(file.name, found.id, found.source, figures))
                if by_line:
                    add_sentence(kept, sentence.row(list(figures.oracle_bleu)))
    for lines in aligned:
        lines.check_all_taken()

    stats = []
    for file, meter in meters.items():
        signature = {
            "beamcli": __version__,
            "n_best": n_best,
            "input": file.hash,
            "sources": f"{source_hashes[file] % 16**12:012x}" if source_hashes[file] else None,
            "references": [lines.hash for lines in aligned],
            **meter.signatures(),
        }
        summary = meter.summary(max(other.longest for other in meters.values()))
        stats.append(
            FileStats(file.name, signature, summary, highest_ids[file] + 1 - summary.lists)
        )
    return DiversityReport(stats, kept)


def oracles_for(gate: Gate, names: Sequence[str], has_references: bool) -> list[int] | None:
    """Refuse a gate that could not judge these files. -> its baseline's ks, to be measured again"""
    if not has_references and {name[4:] for name in gate.gates.limits} & {*ORACLES, "length_ratio"}:
        raise UsageError("gates on BLEU, chrF and the length ratio need references; add --ref")
    saved = gate.match(list(map(Subject, names)))[0]
    if saved and saved.notes and not has_references:
        raise UsageError(f"the baseline {gate.gates.baseline} was made with references; add --ref")
    return saved.notes or None if saved else None


def doubts(report: DiversityReport) -> Iterator[str]:
    """Signs that the files are not what their user thinks."""
    for stats in report.files:
        if stats.missing_ids:
            yield f"{stats.file} has no list for {stats.missing_ids} of the ids up to its highest"
        if max(stats.diversity.oracle_bleu.values(), default=100) < UNRELATED_BLEU:
            yield (
                f"{stats.file} has next to nothing in common with the references; "
                "check that they match line for line, and check --tokenize"
            )
    if len({stats.diversity.lists for stats in report.files}) > 1:
        counts = ", ".join(f"{stats.file} {stats.diversity.lists}" for stats in report.files)
        yield f"the files have different numbers of lists: {counts}"


def _source_hash(found: NBestList) -> int:
    """To be summed, since lists come in any order. Only JSON Lines keeps a source as it was."""
    if found.parsed is None or found.source is None:
        return 0
    return int(hashlib.sha256(f"{found.id} {found.source.strip()}".encode()).hexdigest(), 16)
