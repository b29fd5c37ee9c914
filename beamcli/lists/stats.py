"""Measuring files of n-best lists, in one pass."""

from collections.abc import Callable, Sequence
from itertools import zip_longest

from beamcli._version import __version__
from beamcli.errors import UsageError
from beamcli.lists.aligned import AlignedLines
from beamcli.lists.inputs import File, InputFile
from beamcli.lists.report import DiversityReport, FileStats, SentenceStats
from beamcli.metrics.diversity import DiversityMeter
from beamcli.metrics.quality import DEFAULT_TOKENIZE
from beamcli.text.nbest.read import ListFormat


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
    if not files or isinstance(references, str):
        raise TypeError("pass one or more files, and a list of files as references")
    if ks is not None and not references:
        raise UsageError("--oracle needs references; add --ref")
    inputs = [InputFile(file, encoding) for file in files]
    aligned = [AlignedLines(InputFile(file, encoding), inputs) for file in references]
    meters = {file: DiversityMeter(tokenize, ks) for file in inputs}
    highest_ids = dict.fromkeys(inputs, 0)

    # In step, so that the references are read once and soon let go.
    for lists in zip_longest(*(file.lists(input_format, n_best) for file in inputs)):
        for file, found in zip(inputs, lists, strict=True):
            if found is not None:
                expected = [lines.take(file, found) for lines in aligned]
                figures = meters[file].add(found.texts, found.logprobs, expected)
                highest_ids[file] = max(highest_ids[file], found.id)
                each_sentence(SentenceStats(file.name, found.id, found.source, figures))
    for lines in aligned:
        lines.check_all_taken()

    stats = []
    for file, meter in meters.items():
        signature = {
            "beamcli": __version__,
            "n_best": n_best,
            "input": file.hash,
            "references": [lines.file.hash for lines in aligned],
            **meter.signatures(),
        }
        summary = meter.summary()
        stats.append(
            FileStats(file.name, signature, summary, highest_ids[file] + 1 - summary.lists)
        )
    return DiversityReport(stats)
