"""One line from a cold start, beside a Python script that uses CTranslate2 and SentencePiece.

python -m benchmarks.start_up
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks import contenders
from benchmarks.compare import in_new_process

PROMPT, LINE = "translate English to German: ", b"I am tired.\n"
# CTranslate2's converters import torch if they can, which its users need not pay for.
SCRIPT = f"""import sys
sys.modules.update(torch=None, transformers=None)
import ctranslate2, sentencepiece
pieces = sentencepiece.SentencePieceProcessor(sys.argv[2])
tokens = pieces.encode({PROMPT!r} + input(), out_type=str) + ["</s>"]
(result,) = ctranslate2.Translator(sys.argv[1]).translate_batch([tokens], beam_size=10)
print(pieces.decode(result.hypotheses[0]))"""


def run(command: list[str], **environment: str) -> tuple[float, int, str]:
    """-> seconds, peak bytes and the output"""
    started, pipe = time.perf_counter(), subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=os.environ | environment) as child:
        assert child.stdin
        assert child.stdout
        child.stdin.write(LINE)
        child.stdin.close()
        output, (_, _, usage) = child.stdout.read(), os.wait4(child.pid, 0)
    return time.perf_counter() - started, usage.ru_maxrss * 1024, output.decode().strip()


def prepare(task: contenders.Task) -> str:
    from huggingface_hub import hf_hub_download

    contenders.convert_models(task)
    return hf_hub_download(task.model, "spiece.model")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--repeats", type=int, default=15, help="times are the median")
    given = parser.parse_args()
    decode = [
        str(Path(sys.executable).with_name("beamcli")),
        "decode",
        "--method",
        "bp-norm",
        "-b10",
    ]
    with tempfile.TemporaryDirectory() as folder:
        pieces = in_new_process(
            partial(prepare, contenders.Task(given.model, folder, PROMPT, 10, 1))
        )
        named = [*decode, "-m", given.model]
        calls = {
            "CTranslate2": partial(run, [sys.executable, "-c", SCRIPT, folder, pieces]),
            "beamcli, `--prompt`": partial(run, [*named, "--prompt", PROMPT]),
            "beamcli, `--target-lang de`": partial(run, [*named, "--target-lang", "de"]),
            "The same with `HF_HUB_OFFLINE=1`": partial(
                run, [*named, "--target-lang", "de"], HF_HUB_OFFLINE="1"
            ),
            "beamcli, the sample model": partial(run, decode),
        }
        # In turns, so that a drifting machine favours nobody. The first fills the caches.
        turns = [[call() for call in calls.values()] for _ in range(given.repeats + 1)][1:]
    print("| Program | Time | Peak memory | Output |\n|---|--:|--:|---|")
    for name, runs in zip(calls, zip(*turns, strict=True), strict=True):
        seconds, peak = statistics.median(run[0] for run in runs), max(run[1] for run in runs)
        print(f"| {name} | {seconds:.2f} s | {peak / 1e6:.0f} MB | {runs[0][2]} |")


if __name__ == "__main__":
    main()
