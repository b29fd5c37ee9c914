"""How near a float32 search comes to the machine's peak rate of matrix products.

python -m benchmarks.products SOURCE
"""

import argparse
import math
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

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
    task = Task(arguments.model, "", arguments.prompt, arguments.beam, cores)
    lines = read_lines(arguments.source)
    operations: list[int] = []
    product_seconds: list[float] = []

    def counted(weights: PackedWeights, hidden: Tensor) -> Tensor:
        output = multiply(weights, hidden)
        # Zeros are left out, since the kernels may skip them.
        operations.append(2 * int(hidden.count_nonzero()) * output.size(-1))
        return output

    def timed(weights: PackedWeights, hidden: Tensor) -> Tensor:
        started = time.perf_counter()
        output = multiply(weights, hidden)
        product_seconds.append(time.perf_counter() - started)
        return output

    def search_with(watched: Callable[[PackedWeights, Tensor], Tensor]) -> float:
        with patch.object(PackedWeights, "multiply", watched):  # before the layers bind it
            translate = load_beamcli(task)
            started = time.perf_counter()
            translate(lines)
            return time.perf_counter() - started

    search_with(counted)  # counting takes time, so it has a search of its own
    seconds = search_with(timed)
    rate, most = sum(operations) / seconds, peak(cores)
    print(f"{rate / 1e9:.0f} GFLOP/s, {rate / most:.0%} of the peak of {most / 1e9:.0f}")
    print(f"{sum(product_seconds) / cores / seconds:.0%} of the time is in matrix products")


if __name__ == "__main__":
    main()
