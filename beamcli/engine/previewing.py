"""Fitting a model's preview once, and keeping it in the cache."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from beamcli.errors import RunError
from beamcli.io.files import replacing
from beamcli.kernels.cpu import CpuKernels
from beamcli.models.preview import SAMPLES, Fit, Preview, fit_preview, random_tokens, sampled_states
from beamcli.store.archive import Archive
from beamcli.store.locate import cache_folder
from beamcli.store.saving import checksum

_SOURCE_TOKENS = 10
_VERSION = "1"  # a change to the fit needs a higher one


def make_preview(
    archive: Archive,
    kernels: CpuKernels,
    plain: Any,  # the output layer, as it was before it was packed
    packed: Callable[[Tensor], Tensor],
    start_stepper: Callable[[Tensor], Any],  # given sources [B,S]
) -> Preview | None:
    """None for a model that gives NaN, which its first search will then report."""
    # The fit is the same whenever it is made, so the cache changes no output.
    path = cache_folder() / f"{archive.hash}-{kernels.name}.preview"
    metadata, tokenizer = archive.metadata, archive.tokenizer
    if (fit := _stored_fit(path)) is None:
        sources = random_tokens(
            min(tokenizer.source.size, len(plain.weight)), SAMPLES, _SOURCE_TOKENS
        )
        if not metadata.is_language_model:
            sources[:, -1] = metadata.end_id
        first = random_tokens(min(tokenizer.size, len(plain.weight)), SAMPLES)
        states, threads = (
            sampled_states(start_stepper(sources), packed, first),
            torch.get_num_threads(),
        )
        if not states.isfinite().all():
            return None
        torch.set_num_threads(1)  # or the last bits would depend on their number
        try:
            fit = fit_preview(plain.weight, states)
        finally:
            torch.set_num_threads(threads)
        with suppress(OSError, RunError, SafetensorError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as partial:
                partial.write_bytes(save(fit, _header(fit)))
    return Preview(kernels, plain.weight, plain.bias, metadata.end_id, fit)


def _header(fit: Fit) -> dict[str, str]:
    return {"version": _VERSION, "checksum": checksum(fit)}


def _stored_fit(path: Path) -> Fit | None:
    with suppress(OSError, SafetensorError), safe_open(path, "pt") as file:
        fit = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
        return fit if file.metadata() == _header(fit) else None
    return None
