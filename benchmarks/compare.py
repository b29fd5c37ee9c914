"""Time beamcli, CTranslate2 and transformers on one model, input, beam and set of CPU cores.

python -m benchmarks.compare SOURCE REFERENCE
"""

import argparse
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import TypeVar

from benchmarks import contenders
from benchmarks.contenders import Task, Translate

Value = TypeVar("Value")


@dataclass(frozen=True)
class Measurement:
    start_up: float  # seconds to import the library and load the model
    search: float  # seconds from lines in to lines out
    peak_bytes: int
    outputs: list[str]


def measure(load: Callable[[], Translate], lines: list[str], singly: bool = False) -> Measurement:
    started = time.perf_counter()
    translate = load()
    loaded = time.perf_counter()
    calls = [[line] for line in lines] if singly else [lines]
    outputs = [text.strip() for call in calls for text in translate(call)]
    done = time.perf_counter()
    return Measurement(loaded - started, done - loaded, peak_bytes(), outputs)


def peak_bytes() -> int:
    return int(proc_field("self/status", "VmHWM").split()[0]) * 1024


def in_new_process(function: Callable[[], Value]) -> Value:
    """So that no contender inherits another's imports, threads or memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function).result()


def line_up(task: Task, arguments: argparse.Namespace) -> dict[str, Callable[[], Translate]]:
    loaders: dict[str, Callable[[], Translate]] = {}
    for mode in arguments.modes:
        typed = task if mode == "fast" else replace(task, dtype=mode)
        loaders[f"beamcli, {mode}"] = partial(contenders.load_beamcli, typed, fast=mode == "fast")
        for workers, size in product(arguments.ctranslate2_workers, arguments.ctranslate2_batch):
            if mode != "fast":
                layout = f"{workers} x {task.cores // workers} threads, batch {size}"
                load = partial(contenders.load_ctranslate2, typed, workers, size)
                loaders[f"CTranslate2, {mode}, {layout}"] = load
    for size in arguments.transformers_batch:
        loaders[f"transformers, batch {size}"] = partial(contenders.load_transformers, task, size)
    return loaders


def report(runs: dict[str, list[Measurement]], references: list[str]) -> None:
    import sacrebleu

    print("| Decoder | Sentences/s | BLEU | Same text as the first | Peak memory | Start-up |")
    print("|---|--:|--:|--:|--:|--:|")
    ours = next(iter(runs.values()))[0].outputs
    for name, repeats in runs.items():
        outputs = repeats[0].outputs
        speed = len(outputs) / statistics.median(run.search for run in repeats)
        bleu = sacrebleu.corpus_bleu(outputs, [references]).score
        same = statistics.mean(a == b for a, b in zip(outputs, ours, strict=True))
        peak = max(run.peak_bytes for run in repeats) / 1e9
        start_up = statistics.median(run.start_up for run in repeats)
        print(
            f"| {name} | {speed:.2f} | {bleu:.2f} | {same:.1%} | {peak:.2f} GB | {start_up:.1f} s |"
        )


def proc_field(file: str, name: str) -> str:
    found = re.search(rf"^{name}\s*:\s*(.*)", Path("/proc", file).read_text(), re.MULTILINE)
    return found[1] if found else "unknown"


def read_lines(path: Path) -> list[str]:
    with path.open(encoding="utf-8-sig") as lines:
        return [line.strip() for line in lines]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("reference", type=Path)
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--prompt", default="translate English to German: ")
    parser.add_argument("--beam", type=int, default=10)
    parser.add_argument("--lines", type=int, help="use only the first lines")
    parser.add_argument("--singly", action="store_true", help="send one line at a time")
    parser.add_argument("--cores", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--repeats", type=int, default=1, help="times are the median")
    modes = ["float32", "int8", "fast"]
    parser.add_argument("--modes", nargs="+", choices=modes, default=modes)
    parser.add_argument(
        "--ctranslate2-workers", type=int, nargs="*", metavar="N", help="default: the cores, and 1"
    )
    parser.add_argument("--ctranslate2-batch", type=int, nargs="*", default=[16], metavar="N")
    parser.add_argument("--transformers-batch", type=int, nargs="*", default=[8], metavar="N")
    arguments = parser.parse_args()
    lines, references = read_lines(arguments.source), read_lines(arguments.reference)
    if len(lines) != len(references):
        parser.error(f"{len(lines)} sources, but {len(references)} references")
    lines, references = lines[: arguments.lines], references[: arguments.lines]
    if arguments.singly:
        arguments.ctranslate2_workers, arguments.transformers_batch = [1], []
    elif arguments.ctranslate2_workers is None:
        arguments.ctranslate2_workers = sorted({arguments.cores, 1}, reverse=True)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.cores])

    with tempfile.TemporaryDirectory() as folder:
        task = Task(arguments.model, folder, arguments.prompt, arguments.beam, arguments.cores)
        in_new_process(partial(contenders.convert_models, task))
        loaders = line_up(task, arguments)
        runs: dict[str, list[Measurement]] = {name: [] for name in loaders}
        for _ in range(arguments.repeats):  # in turns, so that a drifting machine favours nobody
            for name, load in loaders.items():
                runs[name].append(in_new_process(partial(measure, load, lines, arguments.singly)))
                print(f"{name}: {runs[name][-1].search:.1f} s", file=sys.stderr)

    libraries = (f"{name} {version(name)}" for name in ("torch", "ctranslate2", "transformers"))
    print(f"{task.model}, {len(lines)} lines, beam {task.beam}")
    print(f"{task.cores} cores of {proc_field('cpuinfo', 'model name')}; {', '.join(libraries)}\n")
    report(runs, references)


if __name__ == "__main__":
    main()
