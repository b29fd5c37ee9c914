"""What boosting does to a transcript, with its rarer words listed among words that are not said.

python -m benchmarks.boost RECORDING REFERENCE TEXT

The last cell of each line of REFERENCE is what is said. TEXT is plain English, which tells the
common words from the rare ones; of a line with tabs, the first cell counts. It may be gzipped.
"""

import argparse
import gzip
import random
from collections import Counter
from pathlib import Path

import jiwer

import beamcli
from benchmarks.speech import words_of


def cells(path: Path, column: int) -> str:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        return " ".join(line.split("\t")[column] for line in lines)


def word_list(said: list[str], text: Path, common: int, distractors: int, seed: int) -> list[str]:
    ranked = [word for word, _ in Counter(words_of(cells(text, 0))).most_common()]
    unsaid = sorted(filter(str.isalpha, set(ranked[common:]) - set(said)))
    return sorted(set(said) - set(ranked[:common])) + random.Random(seed).sample(
        unsaid, distractors
    )


def wrong_words(said: list[str], written: list[str]) -> list[str]:
    """An insertion counts against the word written, and any other error against the word said."""
    (chunks,) = jiwer.process_words(" ".join(said), " ".join(written)).alignments
    wrong = []
    for chunk in chunks:
        if chunk.type == "insert":
            wrong += written[chunk.hyp_start_idx : chunk.hyp_end_idx]
        elif chunk.type != "equal":
            wrong += said[chunk.ref_start_idx : chunk.ref_end_idx]
    return wrong


def row(said: list[str], written: list[str], listed: set[str]) -> str:
    wrong, count = wrong_words(said, written), sum(word in listed for word in said)
    on_listed = sum(word in listed for word in wrong)
    invented = sum(word in listed and word not in said for word in written)
    others = (len(wrong) - on_listed) / (len(said) - count)
    return f"{len(wrong) / len(said):.1%} | {on_listed} of {count} | {others:.1%} | {invented}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "recording", "reference", "text":
        parser.add_argument(name, type=Path)
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--beam", type=int, default=5)
    parser.add_argument("--common", type=int, default=500, help="how many words are not rare")
    parser.add_argument("--distractors", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    said = words_of(cells(arguments.reference, -1))
    listed = word_list(
        said, arguments.text, arguments.common, arguments.distractors, arguments.seed
    )
    print(f"{len(said)} words, and {len(listed) - arguments.distractors} of the list are said\n")
    print("| Search | WER | Errors on listed words | WER on the others | Distractors written |")
    print("|---|--:|--:|--:|--:|")
    with beamcli.load(arguments.model, dtype=arguments.dtype) as decoder:
        for name, boost in ("Plain", None), ("Boosted", listed):
            options = beamcli.DecodeOptions(beam=arguments.beam, source_lang="en", boost=boost)
            (result,) = decoder.decode([str(arguments.recording)], options)
            print(f"| {name} | {row(said, words_of(result.text), set(listed))} |")


if __name__ == "__main__":
    main()
