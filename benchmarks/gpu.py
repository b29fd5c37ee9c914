"""Run the GPU's tests, then time and profile searches at beam 10. Needs no network and no data.

python -m benchmarks.gpu

The models are a Transformer-big and a Llama of its size. The peers are timed where they work.
Every output has 32 tokens.
"""

import argparse
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import contenders
from benchmarks.compare import in_new_process
from benchmarks.contenders import Task, Translate

_TESTS = ["tests/kernels/test_gpu.py", "tests/kernels/test_causal.py", "tests/engine/test_cuda.py"]
_VOCABULARY, _LENGTH, _SINGLE_LINES = 58_101, 32, 10  # the vocabulary is OPUS-MT's


class Figures(NamedTuple):
    throughput: float  # sentences a second
    batch_size: int
    latency: float  # seconds for one line
    first_output: float  # seconds from a cold start, with all compiling and capturing


class RefuseFallback(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        raise RuntimeError(f"this would time the wrong path: {record.getMessage()}")


def seconds(translate: Translate, lines: list[str]) -> float:
    started = time.perf_counter()
    outputs = translate(lines)
    taken = time.perf_counter() - started
    assert {len(text.split()) for text in outputs} <= {_LENGTH - 1, _LENGTH}, (
        "an output ended early"
    )
    return taken


def measure(load: Callable[..., Translate], sizes: list[int], lines: list[str]) -> Figures:
    """At the best batch size. The first pass is not timed: it compiles, tunes and captures."""
    logging.getLogger("beamcli.engine").addHandler(RefuseFallback(logging.WARNING))
    started, rates = time.perf_counter(), {}
    load(batch_size=1)(lines[:1])
    first_output = time.perf_counter() - started
    for size in sizes:
        translate, trial = load(batch_size=size), lines[: 4 * size]
        translate(trial)
        rates[size] = len(trial) / seconds(translate, trial)
    for _ in range(2):
        latency = statistics.median(seconds(translate, [line]) for line in lines[:_SINGLE_LINES])
    best = max(rates, key=rates.__getitem__)
    return Figures(rates[best], best, latency, first_output)


def load_ctranslate2(task: Task, batch_size: int) -> Translate:
    if not os.path.exists(task.ctranslate2_model):
        in_new_process(partial(contenders.convert_models, task))
    return contenders.load_ctranslate2(task, 1, batch_size)


def line_up(task: Task, language_model: str) -> dict[str, Callable[..., Translate]]:
    ours = {
        "beamcli": task,
        "beamcli, diverse": replace(task, strategy="diverse"),
        "beamcli, language model": replace(task, model=language_model),
    }
    loaders = {name: partial(contenders.load_beamcli, each) for name, each in ours.items()}
    return loaders | {
        "transformers": partial(contenders.load_transformers, task),
        "CTranslate2": partial(load_ctranslate2, task),
    }


def profile(task: Task, lines: list[str]) -> str:
    import torch

    translate = contenders.load_beamcli(task, batch_size=len(lines))
    translate(lines)
    every_thread = torch.profiler._ExperimentalConfig(profile_all_threads=True)
    with torch.profiler.profile(experimental_config=every_thread) as profiler:
        translate(lines)
    order = "self_device_time_total" if task.device == "cuda" else "self_cpu_time_total"
    return profiler.key_averages().table(sort_by=order, row_limit=20, max_name_column_width=60)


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

    from benchmarks.random_model import sentences, write_checkpoint, write_language_model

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
        language_model = f"{scratch}/llama"
        write_language_model(
            Path(language_model), arguments.width, 2 * arguments.layers, _VOCABULARY
        )
        print(f"\n{name}, {task.dtype}, torch {torch.__version__}\n")
        print("| Decoder | Sentences/s | At batch size | One line | First output |")
        print("|---|--:|--:|--:|--:|")
        for decoder, load in line_up(task, language_model).items():
            try:
                found = in_new_process(partial(measure, load, arguments.batch, lines))
            except Exception as error:  # a peer may be missing, or want another CUDA
                status = status or decoder.startswith("beamcli")
                print(f"| {decoder} | skipped: {error!r:.200} | | | |", flush=True)
                continue
            rate, size, latency, first = found
            row = f"{rate:.1f} | {size} | {1000 * latency:.0f} ms | {first:.1f} s"
            print(f"| {decoder} | {row} |", flush=True)
        print(f"\n{in_new_process(partial(profile, task, lines[: max(arguments.batch)]))}")
    sys.exit(status)


if __name__ == "__main__":
    main()
