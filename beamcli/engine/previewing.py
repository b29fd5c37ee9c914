"""Fitting a model's preview once, and keeping it in the cache."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from beamcli.errors import RunError
from beamcli.io.files import replacing
from beamcli.kernels.cpu import CpuKernels
from beamcli.models.preview import SAMPLES, Fit, Preview, fit_preview, random_tokens, sampled_states
from beamcli.store.archive import Archive
from beamcli.store.locate import cache_folder

_SOURCE_TOKENS = 10


def make_preview(
    archive: Archive,
    kernels: CpuKernels,
    plain: Any,  # the output layer, as it was before it was packed
    packed: Callable[[Tensor], Tensor],
    start_stepper: Callable[[Tensor], Any],  # given sources [B,S]
) -> Preview:
    # The fit is the same whenever it is made, so the cache changes no output.
    path = cache_folder() / f"{archive.hash}-{kernels.name}.preview"
    try:
        fit: Fit = load_file(path)
    except (OSError, SafetensorError):
        metadata, tokenizer = archive.metadata, archive.tokenizer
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
        torch.set_num_threads(1)  # or the last bits would depend on their number
        try:
            fit = fit_preview(plain.weight, states)
        finally:
            torch.set_num_threads(threads)
        with suppress(OSError, RunError, SafetensorError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as partial:
                save_file(fit, partial)
    return Preview(kernels, plain.weight, plain.bias, fit)
