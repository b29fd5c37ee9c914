"""What the preview of the output layer misses, and what it saves, for any model.

python -m benchmarks.preview SOURCE --prompt "translate English to French: "
"""

import argparse
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

import beamcli
from beamcli.kernels.arrays import as_tensor
from benchmarks.compare import read_lines

_NEAR = 2.5  # nats below the best token


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--prompt", default="translate English to German: ")
    parser.add_argument("--lines", type=int, default=50)
    given = parser.parse_args()
    with patch("beamcli.engine.backend.would_pay", lambda *shape: True):
        decoder: Any = beamcli.load(given.model, device="cpu", dtype="fastest")
    backend, lines = decoder.pipeline.scheduler.backend, read_lines(given.source)[: given.lines]
    options = beamcli.DecodeOptions(
        plain=True, beam=10, prune=1, prompt=given.prompt, max_length=64
    )
    preview, counts = backend.preview, list[Tensor]()
    scales, bias = (
        torch.frombuffer(preview.blocks[n], dtype=torch.float32) for n in ("scales", "bias")
    )
    weights = (
        torch.frombuffer(preview.blocks["weights"], dtype=torch.int8).view(len(bias), -1).float()
    )

    def compared(states: Any, into: Any) -> Any:
        """A token is missed if its logit is further off than rounding explains."""
        logits = as_tensor(found := preview(states, into))
        exact = (as_tensor(states) @ weights.T) * scales + bias
        is_near = exact > exact.amax(1, keepdim=True) - _NEAR
        counts.append(
            torch.stack([(is_near & ((logits - exact).abs() > 1e-2)).sum(), is_near.sum()])
        )
        return found

    for name, backend.preview in ("full", None), ("preview", preview):
        started = time.perf_counter()
        list(decoder.decode(lines, options))
        middle = time.perf_counter()
        for line in lines[:10]:
            list(decoder.decode([line], options))
        rates = len(lines) / (middle - started), len(lines[:10]) / (time.perf_counter() - middle)
        print(f"{name}: {rates[0]:.2f} lines/s from a file, and {rates[1]:.2f} one at a time")
    backend.preview = compared
    list(decoder.decode(lines, options))
    missed, near = torch.stack(counts).sum(0).tolist()
    print(f"missed {missed} of the {near} tokens within {_NEAR} nats of the best")


if __name__ == "__main__":
    main()
