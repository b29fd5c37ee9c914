"""What --split-sentences and --protect cost and gain, and how well the warnings aim.

python -m benchmarks.real_text paragraphs SOURCE REFERENCE
python -m benchmarks.real_text placeholders SOURCE REFERENCE
"""

import argparse
import re
import statistics
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import sacrebleu

import beamcli
from beamcli import DecodeOptions, Decoder, Result
from benchmarks.compare import read_lines

LINES_PER_PARAGRAPH = 5
_LOSSY = 0.9  # a paragraph that lost a sentence is shorter than this, against its lines' outputs
_PRINTF = re.compile(r"%(?:\d+\$)?[-+#0]*(?:\d+|\*)?(?:\.(?:\d+|\*))?(?:ll|l|z)?[a-zA-Z%]")
_QUOTES = re.compile("[\u201c\u201d\u201e\u00ab\u00bb]")  # references differ in these alone

Run = tuple[list[str], DecodeOptions]


def timed(decoder: Decoder, runs: Sequence[Run], repeats: int) -> list[tuple[list[Result], float]]:
    """In turns, so that a drifting machine favours none. -> results and median seconds"""
    results, seconds = [list[Result]() for _ in runs], [list[float]() for _ in runs]
    for _ in range(repeats):
        for index, (lines, options) in enumerate(runs):
            started = time.perf_counter()
            results[index] = list(decoder.decode(lines, options))
            seconds[index].append(time.perf_counter() - started)
    return list(zip(results, map(statistics.median, seconds), strict=True))


def quality(outputs: list[str], references: list[str]) -> str:
    outputs, references = ([_QUOTES.sub('"', t) for t in side] for side in (outputs, references))
    chrf, bleu = (
        metric(outputs, [references]) for metric in (sacrebleu.corpus_chrf, sacrebleu.corpus_bleu)
    )
    return f"{chrf.score:.2f} chrF, {bleu.score:.2f} BLEU"


def joined(lines: list[str]) -> list[str]:
    starts = range(0, len(lines), LINES_PER_PARAGRAPH)
    return [" ".join(lines[start : start + LINES_PER_PARAGRAPH]) for start in starts]


def texts(results: list[Result]) -> list[str]:
    return [result.text for result in results]


def paragraphs(decoder: Decoder, run: Run, references: list[str], repeats: int) -> None:
    lines, options = run
    runs = [run, (joined(lines), replace(options, split_sentences=True))]
    (single, single_time), (split, split_time) = timed(decoder, runs, repeats)
    whole = list(decoder.decode(joined(lines), options))
    expected, references = joined(texts(single)), joined(references)
    print(f"line by line: {quality(expected, references)}, {single_time:.1f} s")
    print(f"--split-sentences: {quality(texts(split), references)}, {split_time:.1f} s")
    print(f"whole paragraphs: {quality(texts(whole), references)}")
    lossy = [r for r, text in zip(whole, expected, strict=True) if len(r.text) < _LOSSY * len(text)]
    for name, results in ("paragraphs that lost text", lossy), ("single lines", single):
        short = sum("short" in result.warnings for result in results)
        print(f"called short: {short} of {len(results)} {name}")


def placeholders(decoder: Decoder, run: Run, references: list[str], repeats: int) -> None:
    lines, options = run
    runs = timed(decoder, [run, (lines, replace(options, protect=True))], repeats)
    for name, (results, seconds) in zip(("plain", "--protect"), runs, strict=True):
        broken = sum(_PRINTF.findall(r.source) != _PRINTF.findall(r.text) for r in results)
        figures = f"{quality(texts(results), references)}, {seconds:.1f} s"
        print(f"{name}: {figures}, {broken} of {len(lines)} lines with other placeholders")


def main() -> None:
    measures = {"paragraphs": paragraphs, "placeholders": placeholders}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("source", type=Path)
    parser.add_argument("reference", type=Path)
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--prompt", default="translate English to German: ")
    parser.add_argument("--repeats", type=int, default=1, help="times are the median")
    arguments = parser.parse_args()
    run = read_lines(arguments.source), DecodeOptions(prompt=arguments.prompt)
    with beamcli.load(arguments.model) as decoder:
        measure = measures[arguments.measure]
        measure(decoder, run, read_lines(arguments.reference), arguments.repeats)


if __name__ == "__main__":
    main()
