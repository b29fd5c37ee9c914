"""Whisper on a whole recording, against faster-whisper: errors, times of cues, speed and memory.

python -m benchmarks.speech RECORDING TRANSCRIPT --model openai/whisper-base --dtype int8

A line of TRANSCRIPT has a sentence's start, its end and its words, divided by tabs. Each contender
runs in a process of its own, and its time runs from the loaded model to the last word.
"""

import argparse
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

from beamcli.store.locate import cache_folder

Cues = list[tuple[float, float, str]]
CONTENDERS = ("beamcli", "faster-whisper", "faster-whisper-batched")
LONG_SILENCE = 5.0  # seconds


def words_of(text: str) -> list[str]:
    return re.findall(r"\w+(?:'\w+)*", text.lower().replace("\u2019", "'"))


def read_transcript(path: Path) -> Cues:
    rows = (line.split("\t") for line in path.read_text("utf-8").splitlines())
    return [(float(start), float(end), text) for start, end, text in rows]


def _beamcli(given: argparse.Namespace) -> Callable[[], Cues]:
    import beamcli

    decoder = beamcli.load(given.model, device="cpu", dtype=given.dtype)
    options = beamcli.DecodeOptions(beam=5, source_lang=given.language)
    return lambda: list(next(decoder.decode([given.recording], options)).segments or ())


def _faster_whisper(given: argparse.Namespace) -> Callable[[], Cues]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import faster_whisper

    from beamcli.engine.machine import core_count

    settings = {"compute_type": given.dtype, "cpu_threads": core_count()}
    model = faster_whisper.WhisperModel(str(_converted(given.model)), "cpu", **settings)
    if given.run.endswith("batched"):
        model = faster_whisper.BatchedInferencePipeline(model)

    def cues() -> Cues:
        found, _ = model.transcribe(given.recording, given.language, beam_size=5, vad_filter=True)
        return [(segment.start, segment.end, segment.text) for segment in found]

    return cues


def _converted(model: str) -> Path:
    folder = cache_folder() / f"ctranslate2-{model.replace('/', '--')}"
    if not folder.exists():
        command = ["-m", "ctranslate2.converters.transformers", "--model", model, "--output_dir"]
        files = ["--copy_files", "tokenizer.json", "preprocessor_config.json"]
        subprocess.run([sys.executable, *command, str(folder), *files], check=True)
    return folder


def _measure(given: argparse.Namespace) -> dict[str, Any]:
    transcribe = (_beamcli if given.run == "beamcli" else _faster_whisper)(given)
    started, cues = time.perf_counter(), transcribe()
    seconds, peak = (
        time.perf_counter() - started,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    )
    return {"cues": cues, "seconds": seconds, "MB": peak // 1024}


def quality(cues: Cues, said: Cues) -> str:
    """A cue is on time within a second of the sentence that has its first right word."""
    import jiwer

    sides = [[(cue, word) for cue in side for word in words_of(cue[2])] for side in (said, cues)]
    compared = jiwer.process_words(*(" ".join(word for _, word in side) for side in sides))
    spoken = {}
    for chunk in reversed(compared.alignments[0]):
        for step in reversed(
            range(chunk.hyp_end_idx - chunk.hyp_start_idx) if chunk.type == "equal" else ()
        ):
            cue, sentence = (
                sides[1][chunk.hyp_start_idx + step][0],
                sides[0][chunk.ref_start_idx + step][0],
            )
            spoken[tuple(cue)] = sentence
    on_time = sum(start - 1 <= cue[0] <= end for cue, (start, end, _) in spoken.items())
    silences = [(a[1], b[0]) for a, b in pairwise(said) if b[0] - a[1] > LONG_SILENCE]
    stray = sum(
        min(end, last) - max(start, first) > 1 for start, end, _ in cues for first, last in silences
    )
    timing = f"{on_time} of {len(spoken)} cues on time, {stray} in a long silence"
    return f"WER {100 * compared.wer:.1f}, {timing}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording")
    parser.add_argument("transcript", type=Path)
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--dtype", default="float32", choices=["float32", "int8"])
    parser.add_argument("--language", help="Default: detected.")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--only", nargs="+", default=CONTENDERS, choices=CONTENDERS)
    parser.add_argument("--run", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.run:
        return print(json.dumps(_measure(given)))
    if "beamcli" in given.only:  # which converts and packs the model once
        command = (
            f"import beamcli; beamcli.load({given.model!r}, device='cpu', dtype={given.dtype!r})"
        )
        subprocess.run([sys.executable, "-c", command], check=True)
    runs: dict[str, list[Any]] = {name: [] for name in given.only}
    for name in (
        list(given.only) * given.repeats
    ):  # in turns, so that a drifting machine favours none
        own = [sys.executable, "-m", "benchmarks.speech", *sys.argv[1:], "--run", name]
        runs[name].append(json.loads(subprocess.check_output(own)))
    for name, found in runs.items():
        seconds, peak = (statistics.median(run[key] for run in found) for key in ("seconds", "MB"))
        errors = quality(found[0]["cues"], read_transcript(given.transcript))
        print(f"{name}: {seconds:.1f} s, {peak:.0f} MB, {errors}")


if __name__ == "__main__":
    main()
