"""Structured output: how many real schemas give a valid output, and what a step costs.

python -m benchmarks.structured schemas SCHEMAS.jsonl
python -m benchmarks.structured steps
python -m benchmarks.structured extraction

The extraction task is made from templates, so its answers are known.
"""

import argparse
import json
import math
import random
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import jsonschema

import beamcli
from beamcli import DecodeInput, DecodeOptions

NAMES = ["Anna", "Omar", "Li Wei", "Carlos", "Priya", "Tom", "Yuki", "Fatima", "Igor", "Grace"]
CITIES = ["Paris", "Rome", "Lagos", "Lima", "Oslo", "New York", "Cairo", "Seoul", "Porto", "Delhi"]
TRIPS = [
    "{name} is flying from {origin} to {destination} for {nights} nights.",
    "After leaving {origin}, {name} will spend {nights} nights in {destination}.",
    "Please book {nights} nights in {destination} for {name}, who lives in {origin}.",
    "{name} wants to visit {destination}. The trip starts in {origin} and lasts {nights} nights.",
]
TRIP = {"name": "string", "origin": "string", "destination": "string", "nights": "integer"}


def schemas(decoder: beamcli.Decoder, path: Path) -> None:
    found = list(map(json.loads, path.read_text("utf-8").splitlines()))
    prompts = (
        f"Write a short example of JSON for this schema: {json.dumps(s)[:600]}" for s in found
    )
    lines = [
        DecodeInput(text, json_schema=schema) for text, schema in zip(prompts, found, strict=True)
    ]
    results, counts = decoder.decode(lines, DecodeOptions(beam=4, on_error="skip")), Counter[str]()
    for result, schema in zip(results, found, strict=True):
        if not result.error:
            jsonschema.validate(json.loads(result.text), schema)
        counts[result.error or "valid"] += 1
    print(*(f"{count}: {outcome}" for outcome, count in counts.most_common()), sep="\n")


def steps(decoder: beamcli.Decoder, lengths: list[int]) -> None:
    """`min_length` makes both searches take the same number of steps, with four hypotheses each."""
    animal = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
    schema = {"type": "array", "items": animal, "minItems": 1000}
    for length in lengths:
        options = DecodeOptions(beam=4, plain=True, min_length=length, max_length=length)
        best = {False: math.inf, True: math.inf}
        for is_constrained in [False, True] * 3:
            line = DecodeInput(
                "List animals in JSON.", json_schema=schema if is_constrained else None
            )
            started = time.perf_counter()
            list(decoder.decode([line], replace(options, on_error="skip")))
            best[is_constrained] = min(best[is_constrained], time.perf_counter() - started)
        step, ratio = 1000 * best[False] / length, best[True] / best[False]
        print(f"{length} steps: {step:.1f} ms each, and {ratio:.2f} times that under a schema")


def extraction(decoder: beamcli.Decoder) -> None:
    chance, answers, lines = random.Random(0), list[dict[str, Any]](), []
    properties = {key: {"type": kind} for key, kind in TRIP.items()}
    schema = {"type": "object", "properties": properties, "required": list(TRIP)}
    for index in range(100):
        values = chance.choice(NAMES), *chance.sample(CITIES, 2), chance.randint(2, 14)
        answers.append(dict(zip(TRIP, values, strict=True)))
        text = TRIPS[index % len(TRIPS)].format(**answers[-1])
        task = "Give the traveller's name, origin, destination and nights as JSON."
        lines.append(DecodeInput(f"{text}\n{task}", json_schema=schema))
    for beam in 1, 4:
        results = decoder.decode(lines, DecodeOptions(beam=beam, on_error="skip"))
        pairs = list(zip((json.loads(r.text or "{}") for r in results), answers, strict=True))
        fields = sum(found.get(key) == right[key] for found, right in pairs for key in TRIP)
        records = sum(found == right for found, right in pairs)
        print(f"beam {beam}: {records} of 100 records right, and {fields} of 400 fields")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["schemas", "steps", "extraction"])
    parser.add_argument("file", type=Path, nargs="?")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--lengths", type=int, nargs="+", default=[32, 128, 512], help="for steps")
    given = parser.parse_args()
    with beamcli.load(given.model, device="cpu") as decoder:
        if given.task == "schemas":
            schemas(decoder, given.file)
        elif given.task == "steps":
            steps(decoder, given.lengths)
        else:
            extraction(decoder)


if __name__ == "__main__":
    main()
