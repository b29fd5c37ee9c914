"""What a translation memory gains, and how good lists of ten are.

python -m benchmarks.better_outputs memory SOURCE REFERENCE --memory FILE
python -m benchmarks.better_outputs lists SOURCE REFERENCE
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from sacrebleu import sentence_bleu, sentence_chrf

import beamcli
from beamcli import DecodeOptions, Decoder
from beamcli.text.copies import is_copy
from benchmarks.compare import read_lines
from benchmarks.real_text import Run, quality, texts, timed

TEN: dict[str, Any] = {"beam": 10, "n_best": 10}
LISTS: dict[str, dict[str, Any]] = {
    "beam search": {"plain": True},
    "diverse": {"strategy": "diverse", "diversity_strength": 1.5, "plain": True},
    "default strength": {
        "strategy": "diverse",
        "margin": 1,
        "distinct": True,
        "exclude_source": True,
    },
    "recommended": {
        "plain": True,
        "strategy": "diverse",
        "diversity_strength": 1.5,
        "margin": 0.4,
        "distinct": True,
        "exclude_source": True,
    },
}
_ON_THE_SUBJECT = 30  # chrF


def memory(decoder: Decoder, run: Run, references: list[str], path: Path) -> None:
    lines, options = run
    guided, started = replace(options, translation_memory=path), time.perf_counter()
    decoder.prepare(guided)
    print(f"opening the memory: {time.perf_counter() - started:.1f} s")
    runs = timed(decoder, [run, (lines, guided)], 1)
    for name, (results, seconds) in zip(("without", "with the memory"), runs, strict=True):
        print(f"{name}: {quality(texts(results), references)}, {seconds:.1f} s")
    matches = [result.match for result in runs[1][0]]
    print(
        f"the nearest match alone: {quality([m.target if m else '' for m in matches], references)}"
    )
    exact = sum(match.similarity == 1 for match in matches if match)
    print(f"{sum(map(bool, matches))} of {len(lines)} lines have a match, and {exact} an exact one")


def lists(decoder: Decoder, run: Run, references: list[str]) -> None:
    """An entry is bad if it is a copy, or is far from both the reference and the best output."""
    lines, options = run
    best = texts(list(decoder.decode(lines, replace(options, plain=True, prune=1))))
    for name, changes in LISTS.items():
        results = decoder.decode(lines, replace(options, **TEN | changes))
        found = [[hypothesis.text for hypothesis in result.hypotheses] for result in results]
        copies = strays = 0
        for source, entries, *anchors in zip(lines, found, references, best, strict=True):
            copies += sum(
                is_copy(source, text) and not is_copy(source, anchors[0]) for text in entries
            )
            strays += sum(sentence_chrf(text, anchors).score < _ON_THE_SUBJECT for text in entries)
        pairs, count = zip(found, references, strict=True), sum(map(len, found))
        oracle = fmean(max(sentence_bleu(t, [ref]).score for t in pool) for pool, ref in pairs)
        print(
            f"{name}: {fmean(len(set(pool)) / 10 for pool in found):.1%} full, distinct-4 "
            f"{fmean(map(_distinct_4, found)):.3f}, oracle BLEU {oracle:.2f}, "
            f"{copies / count:.2%} copies, {strays / count:.2%} off the subject",
            flush=True,
        )


def _distinct_4(pool: list[str]) -> float:
    entries = [text.split() for text in pool]
    ngrams = {tuple(words[at : at + 4]) for words in entries for at in range(len(words) - 3)}
    return len(ngrams) / max(sum(map(len, entries)), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["memory", "lists"])
    parser.add_argument("source", type=Path)
    parser.add_argument("reference", type=Path)
    parser.add_argument("--memory", type=Path)
    parser.add_argument("--lines", type=int, help="use only the first lines")
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--prompt", default="translate English to German: ")
    given = parser.parse_args()
    lines, references = (
        read_lines(path)[: given.lines] for path in (given.source, given.reference)
    )
    run = lines, DecodeOptions(prompt=given.prompt)
    with beamcli.load(given.model) as decoder:
        if given.measure == "memory":
            memory(decoder, run, references, given.memory)
        else:
            lists(decoder, run, references)


if __name__ == "__main__":
    main()
