"""Measuring files of n-best lists, in one pass."""

import hashlib
from collections.abc import Callable, Sequence
from itertools import zip_longest

from beamcli._version import __version__
from beamcli.errors import UsageError
from beamcli.evaluation.diversity.report import DiversityReport, FileStats, SentenceStats
from beamcli.evaluation.metrics.diversity import DiversityMeter
from beamcli.evaluation.metrics.quality import DEFAULT_TOKENIZE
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
) -> DiversityReport:
    """Each file and reference is a path or a binary stream. `ks` are those of oracle@k."""
    if not files or not isinstance(references, list | tuple):
        raise TypeError("pass one or more files, and a list of files as references")
    if ks is not None and not references:
        raise UsageError("--oracle needs references; add --ref")
    inputs = [InputFile(file, encoding) for file in files]
    aligned = [AlignedLines(InputFile(file, encoding), inputs) for file in references]
    meters = {file: DiversityMeter(tokenize, ks) for file in inputs}
    highest_ids, source_hashes = dict.fromkeys(inputs, 0), dict.fromkeys(inputs, 0)

    # In step, so that the references are read once and soon let go.
    for lists in zip_longest(*(file.lists(input_format, n_best) for file in inputs)):
        for file, found in zip(inputs, lists, strict=True):
            if found is not None:
                expected = [lines.take(file, found) for lines in aligned]
                figures = meters[file].add(found.texts, found.logprobs, expected)
                highest_ids[file] = max(highest_ids[file], found.id)
                source_hashes[file] += _source_hash(found)
                each_sentence(SentenceStats(file.name, found.id, found.source, figures))
    for lines in aligned:
        lines.check_all_taken()

    stats = []
    for file, meter in meters.items():
        signature = {
            "beamcli": __version__,
            "n_best": n_best,
            "input": file.hash,
            "sources": f"{source_hashes[file] % 16**12:012x}" if source_hashes[file] else None,
            "references": [lines.file.hash for lines in aligned],
            **meter.signatures(),
        }
        summary = meter.summary(max(one.longest for one in meters.values()))
        stats.append(
            FileStats(file.name, signature, summary, highest_ids[file] + 1 - summary.lists)
        )
    return DiversityReport(stats)


def _source_hash(found: NBestList) -> int:
    """To be summed, since lists come in any order. Only JSON Lines keeps a source as it was."""
    if found.parsed is None or found.source is None:
        return 0
    return int(hashlib.sha256(f"{found.id} {found.source.strip()}".encode()).hexdigest(), 16)
