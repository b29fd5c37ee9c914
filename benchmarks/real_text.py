"""What splitting, protection and repair cost and gain, against --plain.

python -m benchmarks.real_text lines SOURCE REFERENCE
python -m benchmarks.real_text paragraphs SOURCE REFERENCE
"""

import argparse
import re
import statistics
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import sacrebleu

import beamcli
from beamcli import DecodeOptions, Decoder, Result
from benchmarks.compare import read_lines

LINES_PER_PARAGRAPH = 5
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
    sources, options = run
    runs = {
        "line by line": run,
        "paragraphs": (joined(sources), options),
        "paragraphs, --plain": (joined(sources), replace(options, plain=True)),
    }
    for name, (results, seconds) in zip(
        runs, timed(decoder, [*runs.values()], repeats), strict=True
    ):
        outputs = joined(texts(results)) if runs[name] is run else texts(results)
        print(f"{name}: {quality(outputs, joined(references))}, {seconds:.1f} s")


def lines(decoder: Decoder, run: Run, references: list[str], repeats: int) -> None:
    sources, options = run
    runs = timed(decoder, [(sources, replace(options, plain=True)), run], repeats)
    for name, (results, seconds) in zip(("--plain", "default"), runs, strict=True):
        broken = sum(_PRINTF.findall(r.source) != _PRINTF.findall(r.text) for r in results)
        warnings = Counter(code for result in results for code in result.warnings)
        print(f"{name}: {quality(texts(results), references)}, {seconds:.1f} s")
        print(f"  {broken} lines with other placeholders; warnings: {dict(warnings)}")
    changes = Counter[str]()
    for old, new, reference in zip(runs[0][0], runs[1][0], references, strict=True):
        if new.repairs:
            before, after = (sacrebleu.sentence_chrf(r.text, [reference]).score for r in (old, new))
            changes["gain" if after > before else "lose" if after < before else "keep"] += 1
            if after < before:
                print(f"{after - before:.1f} chrF, {', '.join(new.repairs)}:")
                print(f"  {old.text}\n  {new.text}")
    print(f"repaired lines, by their chrF: {dict(changes)}")


def main() -> None:
    measures = {"lines": lines, "paragraphs": paragraphs}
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
