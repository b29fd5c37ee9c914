"""Fitting a model's preview on its own samples."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from beamcli.kernels.library import Library
from beamcli.models.compiled import CompiledModel
from beamcli.models.preview_fit import SAMPLES, packed_preview, random_tokens, sampled_states
from beamcli.models.stepping import Encoding
from beamcli.store.archive import Archive
from beamcli.text.sources import Source

_SOURCE_TOKENS = 10


def fitted_preview(
    archive: Archive,
    library: Library,
    model: CompiledModel,
    encode: Callable[[Sequence[Source]], list[Encoding]],
) -> list[tuple[str, memoryview]]:
    """No blocks for a model that gives NaN, which its first search will then report."""
    plain: Any = archive.load_module().output
    metadata, tokenizer, size = archive.metadata, archive.tokenizer, len(plain.weight)
    sources = random_tokens(min(tokenizer.source.size, size), SAMPLES, _SOURCE_TOKENS)
    if not metadata.is_language_model:
        sources[:, -1] = metadata.end_id
    (encoding,) = encode([Source(ids, len(ids)) for ids in sources.tolist()])
    first_tokens = random_tokens(min(tokenizer.size, size), SAMPLES)
    states = sampled_states(encoding, model.output.apply, first_tokens)
    if not states.isfinite().all():
        return []
    torch.set_num_threads(1)  # or the last bits would depend on their number
    return list(packed_preview(library, plain.weight, plain.bias, states))
