"""How good the word alignments are, and what they do for tags, terms and the checks.

python -m benchmarks.alignment links PAIRS
python -m benchmarks.alignment tags PAIRS
python -m benchmarks.alignment terms PAIRS
python -m benchmarks.alignment checks SOURCE REFERENCE
python -m benchmarks.alignment speed SOURCE

A line of PAIRS has a source, its translation and their gold links, divided by tabs. `3-4` is a
sure link, and `3p4` a possible one.
"""

import argparse
import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import beamcli
from beamcli import DecodeInput, DecodeOptions, Decoder, ScoreOptions
from beamcli.pipeline.aligning import Aligner
from benchmarks.compare import read_lines
from benchmarks.real_text import quality, texts, timed

PHRASES = 200


class Pair(NamedTuple):
    source: str
    target: str
    sure: set[tuple[int, ...]]
    possible: set[tuple[int, ...]]  # with the sure ones


def read_pairs(path: Path) -> Iterator[Pair]:
    for source, target, gold in (line.split("\t") for line in read_lines(path)):
        sure, possible = (
            {tuple(map(int, link)) for link in re.findall(rf"(\d+){mark}(\d+)", gold)}
            for mark in ("-", "[-p]")
        )
        yield Pair(source, target, sure, possible)


def links(decoder: Decoder, options: DecodeOptions, path: Path) -> None:
    pairs, counts = list(read_pairs(path)), Counter[str]()
    scoring = ScoreOptions(target_lang=options.target_lang, align=True)
    for pair, result in zip(pairs, decoder.score([p[:2] for p in pairs], scoring), strict=True):
        found = set(result.hypotheses[0].alignment or ())
        counts["right"] += len(found & pair.sure) + len(found & pair.possible)
        counts["all"] += len(found) + len(pair.sure)
    print(f"AER {100 * (1 - counts['right'] / counts['all']):.1f} on {len(pairs)} pairs")


def _phrases(pair: Pair) -> Iterator[tuple[range, range]]:
    """Of one to four words, which are linked to a run of words that has no other sure link."""
    source, target = pair.source.split(), pair.target.split()
    for start in range(len(source)):
        for own in (range(start, end) for end in range(start + 1, min(start + 5, len(source)))):
            linked = [j for i, j in pair.sure if i in own]
            if {own[0], own[-1]} <= {i for i, _ in pair.sure}:
                other = range(min(linked), max(linked) + 1)
                words = [source[i] for i in own] + [target[j] for j in other]
                is_closed = all(i in own for i, j in pair.sure if j in other)
                if is_closed and all(map(str.isalnum, words)):
                    yield own, other


def tags(decoder: Decoder, options: DecodeOptions, path: Path) -> None:
    """The reference is forced as a prefix, so that the gold links hold for the output."""
    chooser, lines, wanted = random.Random(0), [], []
    for pair in read_pairs(path):
        if phrases := list(_phrases(pair)):
            (own, other), words = chooser.choice(phrases), pair.source.split()
            words[own[0]] = f"<b>{words[own[0]]}"
            words[own[-1]] += "</b>"
            lines.append(DecodeInput(" ".join(words), prefix=pair.target))
            wanted.append(pair.target.split()[other.start : other.stop])
    options = replace(options, repair=False, split_sentences=False, on_error="skip", beam=1)
    for name, is_reliable in ("a second translation", False), ("the alignment", True):
        with patch.object(Aligner, "is_reliable", is_reliable):
            results = zip(decoder.decode(lines, options), wanted, strict=True)
            found = [(re.findall("<b>(.*)</b>", r.text), w) for r, w in results]
        found = [entry for entry in found if entry[0]]  # the others could not be forced
        errors = sum(inner[0].split() != words for inner, words in found[:PHRASES])
        print(f"by {name}: {errors} of {len(found[:PHRASES])} pairs are not on exactly their words")


def terms(decoder: Decoder, options: DecodeOptions, path: Path) -> None:
    """Each term is a linked word of the reference that the model would not have written."""
    pairs, chooser, lines, references = list(read_pairs(path)), random.Random(0), [], []
    sources = [re.sub(r" (?=[.,?!:;])", "", pair.source) for pair in pairs]
    for pair, source, usual in zip(pairs, sources, decoder.decode(sources, options), strict=True):
        words = (pair.target.split()[j] for _, j in sorted(pair.sure))
        if new := [w for w in words if len(w) > 4 and w.isalpha() and w not in usual.text]:
            lines.append(DecodeInput(source, terms=[chooser.choice(new)]))
            references.append(pair.target)
    for repair in False, True:
        results = list(decoder.decode(lines, replace(options, repair=repair, on_error="skip")))
        late = sum("misplaced-term" in result.warnings for result in results)
        scores = quality(texts(results), references)
        print(f"{repair=}: {late} of {len(lines)} terms come after the full stop; {scores}")


def _without_a_clause(text: str, chooser: random.Random) -> str | None:
    clauses = re.split(r"(?<=[,;:])\s+", text)
    long = [place for place, clause in enumerate(clauses) if len(clause.split()) >= 3]
    if len(clauses) < 2 or not long:
        return None
    del clauses[place := chooser.choice(long)]
    return " ".join(clauses)[:-1] + "." if place == len(clauses) else " ".join(clauses)


def checks(decoder: Decoder, options: DecodeOptions, source: Path, reference: Path) -> None:
    sources, references, chooser = read_lines(source), read_lines(reference), random.Random(0)
    scoring, runs = ScoreOptions(target_lang=options.target_lang, align=True), {}
    runs["outputs before repair"] = decoder.decode(sources, replace(options, repair=False))
    runs["outputs"] = decoder.decode(sources, options)
    spoilt: dict[str, Sequence[str | None]] = {
        "references": references,
        "references without a clause": [_without_a_clause(text, chooser) for text in references],
        "references of the next line": references[1:],
    }
    for name, targets in spoilt.items():
        pairs = [(s, t) for s, t in zip(sources, targets, strict=False) if t]
        runs[name] = decoder.score(pairs, scoring)
    for name, results in runs.items():
        fired = [bool({"omission", "hallucination"} & {*result.warnings}) for result in results]
        print(f"{name}: {sum(fired)} of {len(fired)} ({sum(fired) / len(fired):.1%})")


def speed(decoder: Decoder, options: DecodeOptions, source: Path) -> None:
    runs = [(read_lines(source), replace(options, align=align)) for align in (False, True)]
    (_, usual), (_, aligned) = timed(decoder, runs, 3)
    print(f"{usual:.1f} s, and {aligned:.1f} s with --align ({aligned / usual - 1:+.0%})")


def main() -> None:
    tasks = {task.__name__: task for task in (links, tags, terms, checks, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--target-lang", default="de")
    given = parser.parse_args()
    options = DecodeOptions(target_lang=given.target_lang)
    tasks[given.task](beamcli.load(given.model), options, *given.files)  # type: ignore[operator]


if __name__ == "__main__":
    main()
