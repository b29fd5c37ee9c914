"""Time `score` against CTranslate2's `score_batch`, and hold both to transformers' loss.

python -m benchmarks.scoring SOURCE TARGET
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.compare import in_new_process, peak_bytes, read_lines
from benchmarks.contenders import Task, convert_models, open_ctranslate2

Pairs = list[tuple[str, str]]
Score = Callable[[Pairs], list[list[float]]]  # -> each target's tokens' log-probabilities


def load_beamcli(task: Task) -> Score:
    import beamcli

    decoder = beamcli.load(task.model, device="cpu", dtype="float32", threads=task.cores)
    options = beamcli.ScoreOptions(prompt=task.prompt)
    return lambda pairs: [
        list(result.hypotheses[0].token_logprobs) for result in decoder.score(pairs, options)
    ]


def load_ctranslate2(task: Task, workers: int, batch_tokens: int) -> Score:
    tokenizer, translator = open_ctranslate2(task, workers)

    def score(pairs: Pairs) -> list[list[float]]:
        sources = [tokenizer.encode(task.prompt + source).tokens for source, _ in pairs]
        # It adds the target's end token itself.
        targets = [tokenizer.encode(text, add_special_tokens=False).tokens for _, text in pairs]
        results = translator.score_batch(
            sources, targets, max_batch_size=batch_tokens, batch_type="tokens"
        )
        return [result.log_probs for result in results]

    return score


def load_transformers(task: Task) -> Score:
    import torch
    import transformers

    torch.set_num_threads(task.cores)
    tokenizer = transformers.AutoTokenizer.from_pretrained(task.model)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(task.model, dtype=torch.float32)

    @torch.inference_mode()
    def score_one(source: str, target: str) -> list[float]:
        inputs = tokenizer(task.prompt + source, text_target=target, return_tensors="pt")
        logits, labels = model(**inputs).logits[0], inputs.labels[0]
        return (-torch.nn.functional.cross_entropy(logits, labels, reduction="none")).tolist()

    return lambda pairs: [score_one(*pair) for pair in pairs]


def measure(load: Callable[[], Score], pairs: Pairs) -> tuple[float, int, list[list[float]]]:
    score = load()
    started = time.perf_counter()
    logprobs = score(pairs)
    return time.perf_counter() - started, peak_bytes(), logprobs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--prompt", default="translate English to German: ")
    parser.add_argument("--repeats", type=int, default=1, help="times are the median")
    parser.add_argument(
        "--ctranslate2-tokens", type=int, nargs="*", default=[256, 1024], metavar="N"
    )
    arguments = parser.parse_args()
    pairs = list(zip(read_lines(arguments.source), read_lines(arguments.target), strict=True))
    cores = len(os.sched_getaffinity(0))

    with tempfile.TemporaryDirectory() as folder:
        task = Task(arguments.model, folder, arguments.prompt, 1, cores)
        in_new_process(partial(convert_models, task))
        loaders: dict[str, Callable[[], Score]] = {"beamcli": partial(load_beamcli, task)}
        for workers in sorted({cores, 1}, reverse=True):
            for size in arguments.ctranslate2_tokens:
                name = f"CTranslate2, {workers} x {cores // workers} threads, {size} tokens"
                loaders[name] = partial(load_ctranslate2, task, workers, size)
        rounds = [
            {name: in_new_process(partial(measure, load, pairs)) for name, load in loaders.items()}
            for _ in range(arguments.repeats)
        ]
        _, _, exact = in_new_process(partial(measure, partial(load_transformers, task), pairs))

    print("| Scorer | Pairs/s | Largest difference in a token | Peak memory |\n|---|--:|--:|--:|")
    for name, (_, peak, logprobs) in rounds[0].items():
        speed = len(pairs) / statistics.median(timings[name][0] for timings in rounds)
        lists = zip(logprobs, exact, strict=True)
        difference = max(abs(a - b) for pair in lists for a, b in zip(*pair, strict=True))
        print(f"| {name} | {speed:.1f} | {difference:.5f} | {peak / 1e9:.2f} GB |")


if __name__ == "__main__":
    main()
