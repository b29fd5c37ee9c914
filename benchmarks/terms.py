"""What three required terms cost and gain. They are drawn from each line's reference.

python -m benchmarks.terms SOURCE REFERENCE
"""

import argparse
import random
import re
import time
from pathlib import Path

import sacrebleu

import beamcli
from benchmarks.compare import read_lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("reference", type=Path)
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--prompt", default="translate English to German: ")
    parser.add_argument("--beam", type=int, default=10)
    arguments = parser.parse_args()
    decoder, chance = beamcli.load(arguments.model), random.Random(0)
    options = beamcli.DecodeOptions(plain=True, beam=arguments.beam, prompt=arguments.prompt)
    lines, references = [], []
    for source, reference in zip(
        *map(read_lines, (arguments.source, arguments.reference)), strict=True
    ):
        words = sorted(set(re.findall(r"\b[A-Za-zÄÖÜäöüß]{3,}\b", reference)))
        if len(words) >= 3:
            lines.append(beamcli.DecodeInput(source, terms=chance.sample(words, 3)))
            references.append(reference)

    print(f"{len(lines)} lines\n\n| Search | Seconds | BLEU | Terms present |\n|---|--:|--:|--:|")
    plain = [beamcli.DecodeInput(line.source) for line in lines]
    for name, inputs in ("Plain", plain), ("Three terms", lines):
        started = time.perf_counter()
        texts = [result.text for result in decoder.decode(inputs, options)]
        seconds, bleu = time.perf_counter() - started, sacrebleu.corpus_bleu(texts, [references])
        present = [
            t in text for line, text in zip(lines, texts, strict=True) for t in line.terms or ()
        ]
        print(f"| {name} | {seconds:.1f} | {bleu.score:.1f} | {sum(present) / len(present):.0%} |")


if __name__ == "__main__":
    main()
