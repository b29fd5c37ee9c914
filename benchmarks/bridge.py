"""A speech or vision-language model beside transformers' `generate`, each in its own process.

python -m benchmarks.bridge MODEL FILE [--prompt TEXT]
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

_NEW = 32  # tokens at most


def ours(arguments: argparse.Namespace) -> Callable[[int], str]:
    import beamcli

    decoder = beamcli.load(arguments.model)

    def run(beam: int) -> str:
        options = beamcli.DecodeOptions(
            plain=True, beam=beam, max_length=_NEW, prompt=arguments.prompt
        )
        return next(decoder.decode([arguments.file], options)).text

    return run


def theirs(arguments: argparse.Namespace) -> Callable[[int], str]:
    import transformers

    from beamcli.io.media import read_image
    from beamcli.io.voice import whole

    transformers.logging.set_verbosity_error()
    processor: Any = transformers.AutoProcessor.from_pretrained(arguments.model)
    kind = "AutoModelForImageTextToText" if arguments.prompt else "AutoModelForSpeechSeq2Seq"
    model = getattr(transformers, kind).from_pretrained(arguments.model, dtype="float32")

    def run(beam: int) -> str:
        if arguments.prompt:
            parts = [{"type": "image"}, {"type": "text", "text": arguments.prompt}]
            chat = [{"role": "user", "content": parts}]
            text = processor.apply_chat_template(chat, add_generation_prompt=True)
            inputs = processor(text=text, images=[read_image(arguments.file)], return_tensors="pt")
        else:
            samples = whole(arguments.file, 16_000, 30)[0].samples
            inputs = processor(samples, sampling_rate=16_000, return_tensors="pt")
        ids = model.generate(**inputs, num_beams=beam, max_new_tokens=_NEW, early_stopping=beam > 1)
        read = inputs["input_ids"].size(1) if arguments.prompt else 0
        return processor.decode(ids[0, read:], skip_special_tokens=True).strip()

    return run


def measure(run: Callable[[int], str], repeats: int) -> dict[str, object]:
    found: dict[str, object] = {"greedy": run(1)}
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        found["beam 5"] = run(5)
        seconds.append(time.perf_counter() - started)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return found | {"seconds": round(statistics.median(seconds), 2), "MB": megabytes}


def main() -> None:
    sides = {"beamcli": ours, "transformers": theirs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("file")
    parser.add_argument("--prompt", help="the question about an image")
    parser.add_argument("--repeats", type=int, default=1, help="times are the median")
    parser.add_argument("--side", choices=sides, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        print(
            arguments.side, json.dumps(measure(sides[arguments.side](arguments), arguments.repeats))
        )
        return
    for side in sides:
        subprocess.run(
            [sys.executable, "-m", "benchmarks.bridge", *sys.argv[1:], "--side", side], check=True
        )


if __name__ == "__main__":
    main()
