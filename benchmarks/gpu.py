"""Run the GPU's tests, then time a Transformer-big at beam 10. Needs no network and no data.

python -m benchmarks.gpu

The peers are timed where they are installed. Every output has 32 tokens.
"""

import argparse
import importlib.util
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import contenders
from benchmarks.compare import in_new_process
from benchmarks.contenders import Task, Translate

_TESTS = ["tests/kernels/test_gpu.py", "tests/kernels/test_causal.py", "tests/engine/test_cuda.py"]
_VOCABULARY, _LENGTH, _SINGLE_LINES = 32_000, 32, 10


class Figures(NamedTuple):
    throughput: float  # sentences a second
    batch_size: int
    latency: float  # seconds for one line


class RefuseFallback(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        raise RuntimeError(f"this would time the wrong path: {record.getMessage()}")


def seconds(translate: Translate, lines: list[str]) -> float:
    started = time.perf_counter()
    outputs = translate(lines)
    taken = time.perf_counter() - started
    assert {len(text.split()) for text in outputs} == {_LENGTH - 1}, "an output ended early"
    return taken


def measure(load: Callable[..., Translate], sizes: list[int], lines: list[str]) -> Figures:
    """At the best batch size. The first pass is not timed: it compiles, tunes and captures."""
    logging.getLogger("beamcli.engine.graphs").addHandler(RefuseFallback(logging.WARNING))
    rates = {}
    for size in sizes:
        translate, trial = load(batch_size=size), lines[: 4 * size]
        translate(trial)
        rates[size] = len(trial) / seconds(translate, trial)
    for _ in range(2):
        latency = statistics.median(seconds(translate, [line]) for line in lines[:_SINGLE_LINES])
    best = max(rates, key=rates.__getitem__)
    return Figures(rates[best], best, latency)


def line_up(task: Task) -> dict[str, Callable[..., Translate]]:
    loaders: dict[str, Callable[..., Translate]] = {
        "beamcli": partial(contenders.load_beamcli, task)
    }
    if importlib.util.find_spec("transformers"):
        loaders["transformers"] = partial(contenders.load_transformers, task)
        if importlib.util.find_spec("ctranslate2"):
            in_new_process(partial(contenders.convert_models, task))
            loaders["CTranslate2"] = partial(contenders.load_ctranslate2, task, 1)
    return loaders


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--width", type=int, default=1024)
    parser.add_argument("--layers", type=int, default=6)
    parser.add_argument("--batch", type=int, nargs="+", default=[64, 128, 256], metavar="N")
    parser.add_argument("--no-tests", action="store_true")
    arguments = parser.parse_args()

    import torch

    from benchmarks.random_model import sentences, write_checkpoint

    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("no GPU is visible")
    tests = [sys.executable, "-m", "pytest", "-q", *_TESTS]
    status = 0 if arguments.no_tests else subprocess.run(tests).returncode
    lines = sentences(max(4 * max(arguments.batch), _SINGLE_LINES), _VOCABULARY)
    with tempfile.TemporaryDirectory() as model, tempfile.TemporaryDirectory() as scratch:
        os.environ["BEAMCLI_CACHE"] = f"{scratch}/cache"
        write_checkpoint(Path(model), arguments.width, arguments.layers, _VOCABULARY)
        settings = arguments.dtype, arguments.device, _LENGTH
        task = Task(model, f"{scratch}/ctranslate2", "", 10, torch.get_num_threads(), *settings)
        name = torch.cuda.get_device_name() if task.device == "cuda" else "CPU"
        loaders = line_up(task)
        print(f"\n{name}, {task.dtype}, torch {torch.__version__}\n")
        print("| Decoder | Sentences/s | At batch size | One line |\n|---|--:|--:|--:|")
        for decoder, load in loaders.items():
            rate, size, latency = in_new_process(partial(measure, load, arguments.batch, lines))
            print(f"| {decoder} | {rate:.1f} | {size} | {1000 * latency:.0f} ms |", flush=True)
    sys.exit(status)


if __name__ == "__main__":
    main()
