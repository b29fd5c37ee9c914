"""What a stand-in, a ban and diverse search cost beside a plain beam search.

python -m benchmarks.rules SOURCE
"""

import argparse
import statistics
import time
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import beamcli
from beamcli import DecodeOptions, Decoder
from beamcli.models.compiled import CompiledStepper
from benchmarks.compare import read_lines

Case = tuple[list[str], DecodeOptions]


def timed(decoder: Decoder, case: Case, singly: bool) -> tuple[float, int]:
    """-> the seconds, and the steps that its sentences took"""
    (lines, options), step, steps = case, CompiledStepper.step, list[int]()

    def counted(stepper: CompiledStepper, rows: Any) -> Any:
        steps.append(len(set(rows.owners.values())))
        return step(stepper, rows)

    with patch.object(CompiledStepper, "step", counted):
        started = time.perf_counter()
        for call in [[line] for line in lines[:60]] if singly else [lines]:
            list(decoder.decode(call, options))
        return time.perf_counter() - started, sum(steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="lines that name Tom are used")
    parser.add_argument("--model", default="sample:en-de")
    parser.add_argument("--repeats", type=int, default=5, help="times are the median")
    given = parser.parse_args()
    lines = [line for line in read_lines(given.source) if "Tom " in line]
    usual = DecodeOptions(target_lang="de", beam=10, repair=False)
    cases: dict[str, Case] = {
        "Beam search": (lines, usual),
        "A stand-in": ([line.replace("Tom ", "{name} ", 1) for line in lines], usual),
        "A ban": (lines, replace(usual, ban=["Auto", "zu Hause"])),
        "Diverse search": (lines, replace(usual, strategy="diverse")),
    }
    with beamcli.load(given.model, device="cpu") as decoder:
        for singly in False, True:
            # In turns, so that a drifting machine favours none. The first fills the caches.
            turns = [
                [timed(decoder, case, singly) for case in cases.values()]
                for _ in range(given.repeats + 1)
            ][1:]
            print("One line at a time" if singly else f"A file of {len(lines)} lines")
            for index, name in enumerate(cases):
                ratio = statistics.median(turn[index][0] / turn[0][0] for turn in turns)
                by_step = ratio * turns[0][0][1] / turns[0][index][1]
                print(f"  {name}: {ratio:.2f} times as long, and {by_step:.2f} times for each step")


if __name__ == "__main__":
    main()
