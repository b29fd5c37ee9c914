"""How near a float32 search comes to the machine's peak rate of matrix products.

python -m benchmarks.products SOURCE
"""

import argparse
import math
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import Tensor

from beamcli.kernels.cpu import PackedWeights
from benchmarks.compare import read_lines
from benchmarks.contenders import Task, load_beamcli


def peak(cores: int, size: int = 1536) -> float:
    """Operations a second: the best of 20 rounds of one large torch.mm on each core."""
    torch.set_num_threads(1)
    matrices, best = list(torch.randn(cores, size, size)), math.inf
    with ThreadPoolExecutor(cores) as pool:
        for _ in range(20):
            started = time.perf_counter()
            list(pool.map(torch.mm, matrices, matrices))
            best = min(best, time.perf_counter() - started)
    return 2 * size**3 * cores / best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--prompt", default="translate English to German: ")
    parser.add_argument("--beam", type=int, default=10)
    arguments = parser.parse_args()
    cores, multiply = len(os.sched_getaffinity(0)), PackedWeights.multiply
    calls: list[tuple[int, float]] = []  # operations, seconds

    def counted(weights: PackedWeights, hidden: Tensor) -> Tensor:
        started = time.perf_counter()
        output = multiply(weights, hidden)
        seconds = time.perf_counter() - started
        # Zeros are left out, since the kernels may skip them.
        calls.append((2 * int(hidden.count_nonzero()) * output.size(-1), seconds))
        return output

    PackedWeights.multiply = counted  # type: ignore[method-assign,assignment]
    translate = load_beamcli(Task(arguments.model, "", arguments.prompt, arguments.beam, cores))
    started = time.perf_counter()
    translate(read_lines(arguments.source))
    seconds = time.perf_counter() - started
    operations, in_products = map(sum, zip(*calls, strict=True))
    rate, most = operations / seconds, peak(cores)
    print(f"{rate / 1e9:.0f} GFLOP/s, {rate / most:.0%} of the peak of {most / 1e9:.0f}")
    print(f"{in_products / cores / seconds:.0%} of the time is in matrix products")


if __name__ == "__main__":
    main()
