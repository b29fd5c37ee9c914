"""A language model beside transformers and CTranslate2, on prompts cut from any text file.

python -m benchmarks.language_models {parity,speed,start,memory,choices} FILE
"""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

import beamcli
from beamcli import DecodeOptions
from benchmarks.compare import read_lines

PROMPT, NEW = 64, 32  # tokens
# Prompts of one length and outputs that cannot end early give every decoder the same work.
SAME_WORK = DecodeOptions(plain=True, input_as="ids", chat=False, min_length=NEW, max_length=NEW)


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.name, self.count, self.repeats = arguments.model, arguments.lines, arguments.repeats
        self.beams = arguments.beams
        self.lines = read_lines(arguments.file)
        self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(self.name)
        self.ids = self.tokenizer(
            " ".join(self.lines), add_special_tokens=False, verbose=False
        ).input_ids

    def prompts(self, count: int, size: int = PROMPT) -> list[list[int]]:
        assert count * size <= len(self.ids), "the file is too short"
        return [self.ids[start : start + size] for start in range(0, count * size, size)]

    def theirs(self) -> Any:
        return transformers.AutoModelForCausalLM.from_pretrained(self.name, dtype=torch.float32)

    def timed(self, runs: dict[str, Callable[[], object]]) -> dict[str, float]:
        """In turns, so that a drifting machine favours none. -> median seconds"""
        seconds: dict[str, list[float]] = {name: [] for name in runs}
        for name, run in [*runs.items()] * self.repeats:
            started = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - started)
        return {name: statistics.median(times) for name, times in seconds.items()}

    def parity(self) -> None:
        model, decoder, lines = self.theirs(), beamcli.load(self.name), self.lines[: self.count]
        for beam in 1, 4:
            same, furthest = 0, 0.0
            for result in decoder.decode(
                lines, DecodeOptions(plain=True, beam=beam, max_length=NEW)
            ):
                ids, ours = self.tokenizer(result.source).input_ids, list(result.hypotheses[0].ids)
                if self.tokenizer.chat_template:
                    chat = [{"role": "user", "content": result.source}]
                    ids = self.tokenizer.apply_chat_template(chat, add_generation_prompt=True)[
                        "input_ids"
                    ]
                settings = {"num_beams": beam, "max_new_tokens": NEW, "early_stopping": beam > 1}
                written = model.generate(torch.tensor([ids]), **settings)[0, len(ids) :].tolist()
                same += written[: len(ours)] == ours
                logits = model(torch.tensor([ids + ours])).logits[0, len(ids) - 1 : -1]
                expected = logits.log_softmax(1)[range(len(ours)), ours].detach()
                gaps = expected - torch.tensor(result.hypotheses[0].token_logprobs)
                furthest = max(furthest, gaps.abs().max().item())
            print(f"beam {beam}: {same} of {len(lines)} equal, log-probabilities to {furthest:.1e}")

    def speed(self) -> None:
        import ctranslate2

        prompts, cores, model = self.prompts(self.count), torch.get_num_threads(), self.theirs()
        pieces = list(map(self.tokenizer.convert_ids_to_tokens, prompts))
        ours = {dtype: beamcli.load(self.name, dtype=dtype) for dtype in ("float32", "int8")}
        with tempfile.TemporaryDirectory() as folder:
            ctranslate2.converters.TransformersConverter(self.name).convert(folder, force=True)
            threads = {"inter_threads": cores, "intra_threads": 1}
            peers = {t: ctranslate2.Generator(folder, compute_type=t, **threads) for t in ours}
        for beam in self.beams:
            runs: dict[str, Callable[[], object]] = {}
            for dtype, decoder in ours.items():
                runs[f"beamcli {dtype}"] = partial(
                    _decode, decoder, prompts, replace(SAME_WORK, beam=beam)
                )
                for size in {self.count // cores, self.count // cores // 2}:
                    runs[f"CTranslate2 {dtype}, batches of {size}"] = partial(
                        peers[dtype].generate_batch,
                        pieces,
                        max_batch_size=size,
                        beam_size=beam,
                        min_length=NEW,
                        max_length=NEW,
                        include_prompt_in_result=False,
                    )
            settings = {"num_beams": beam, "min_new_tokens": NEW, "max_new_tokens": NEW}
            runs["transformers float32"] = partial(
                model.generate, torch.tensor(prompts), **settings
            )
            for name, seconds in self.timed(runs).items():
                print(f"beam {beam}, {name}: {len(prompts) / seconds:.2f} prompts/s", flush=True)

    def start(self) -> None:
        """What 500 tokens before every line cost."""
        decoder, (start, *_) = beamcli.load(self.name), self.prompts(1, 500)
        prompts = self.prompts(100 + 8)[8:]
        runs = {"without": prompts, "with": [start + ids for ids in prompts]}
        timed = self.timed(
            {n: partial(_decode, decoder, rows, SAME_WORK) for n, rows in runs.items()}
        )
        print(
            ", ".join(f"{name} a common start: {seconds:.1f} s" for name, seconds in timed.items())
        )

    def memory(self) -> None:
        (ids,) = self.prompts(1, 1000)
        flags = f"--input-as ids --no-chat --min-length {NEW} --max-length {NEW} -q".split()
        for beam in 1, 32:
            # Through a small launcher, since a child's peak starts from its parent's size.
            command = [
                sys.executable,
                "-c",
                _PEAK,
                sys.executable,
                "-m",
                "beamcli",
                "decode",
                "--plain",
            ]
            command += ["-m", self.name, "-b", str(beam), *flags]
            done = subprocess.run(
                command, input=" ".join(map(str, ids)), text=True, capture_output=True, check=True
            )
            print(f"beam {beam}: {int(done.stdout.split()[-1]) // 1024} MB")

    def choices(self) -> None:
        words, chooser = sorted(set(" ".join(self.lines).split())), random.Random(0)
        texts = set[str]()
        while len(texts) < 1_000_000:
            texts.add(" ".join(chooser.choices(words, k=chooser.randint(2, 5))))
        decoder = beamcli.load(self.name)
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "choices")).write_text("\n".join(texts), "utf-8")
            options, started = DecodeOptions(choices=path, n_best=50), time.perf_counter()
            decoder.prepare(options)
            print(f"a million choices load in {time.perf_counter() - started:.1f} s")
            found = [h.text for r in decoder.decode(self.lines[:4], options) for h in r.hypotheses]
        print(f"{sum(text not in texts for text in found)} of {len(found)} outputs are not listed")


_PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def _decode(decoder: beamcli.Decoder, prompts: list[list[int]], options: DecodeOptions) -> None:
    list(decoder.decode([" ".join(map(str, ids)) for ids in prompts], options))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["parity", "speed", "start", "memory", "choices"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--beams", type=int, nargs="+", default=[1, 8], help="for speed")
    parser.add_argument("--lines", type=int, default=32)
    parser.add_argument("--repeats", type=int, default=1, help="times are the median")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    getattr(Bench(arguments), arguments.measure)()


if __name__ == "__main__":
    main()
