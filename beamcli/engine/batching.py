"""Which sentences are searched together."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Budget:
    """How much one worker takes on at once."""

    rows: int  # sentences x beam in a batch: bounds the logits
    tokens: int  # rows x source length in a batch: bounds the caches
    forced_tokens: int  # of the targets that are scored in one pass
    bucketed: bool = False  # a batch is padded to the next bucket, so it should fill one
    sources: int | None = None  # the most in a batch, whatever the user asks
    source_rows: int = 0  # a narrower beam counts as this, since its source has a cache too
    shares_prompts: bool = (
        False  # `tokens` then counts a source once, and a common start not at all
    )


def window_size(on_cpu: bool, threads: int) -> int:
    """The lines that are read, and sorted into batches, together."""
    return 256 * threads if on_cpu else 4096


def choose_budget(
    gpu_bytes: int | None, vocabulary_size: int, slot_bytes: int = 0, has_prompts: bool = False
) -> Budget:
    """`gpu_bytes` are free beside the model. `slot_bytes`, if known, is a token's in its cache."""
    if has_prompts:
        # A tenth of a GPU for prompts, and a quarter for outputs of the default length
        slots = gpu_bytes // slot_bytes if gpu_bytes else 2**31 // slot_bytes * 10
        usual = choose_budget(gpu_bytes, vocabulary_size)
        rows = min(usual.rows, slots // 1024) if gpu_bytes else max(usual.rows, 64)
        return replace(usual, rows=rows, tokens=min(usual.tokens, slots // 10), shares_prompts=True)
    if gpu_bytes is None:
        # Past 32 MB, glibc gives each step's logits fresh pages, and the faults cost a tenth.
        rows = 8_000_000 // vocabulary_size
        return Budget(rows, tokens=7_000, forced_tokens=1_500, source_rows=3 * bool(slot_bytes))
    share = min(1, gpu_bytes / 40e9)
    rows, tokens = int(share * 128e6 / vocabulary_size), int(share * 100_000)
    if slot_bytes:  # half for the cache, in which a row has up to 8 slots for each source token
        tokens = min(tokens, gpu_bytes // (16 * slot_bytes))
    return Budget(rows=rows, tokens=tokens, forced_tokens=tokens // 3, bucketed=True)


def bucket_above(size: int) -> int:
    """The least of 1, 2, 3, 4, 6, 8, 12, ... that holds `size`."""
    power = 1 << (size - 1).bit_length()
    return power * 3 // 4 if size <= power * 3 // 4 else power


def bucket_below(size: int) -> int:
    power = 1 << max(size, 1).bit_length() - 1
    return power * 3 // 2 if size >= power * 3 // 2 else power


def typical_rows(beam: int, prune: float | None) -> int:
    """A sentence's live beams. Pruning at δ leaves about e^δ; the floor bounds the worst case."""
    if prune is None or prune >= math.log(beam):
        return beam
    return math.ceil(max(math.exp(prune), beam / 8))


def make_batches(
    lengths: Sequence[int],
    beam: int,
    budget: Budget,
    workers: int,
    batch_size: int | None,  # in place of the budget
    pieces: int = 1,  # so many batches share a worker's room
) -> list[tuple[list[int], int]]:
    """Indices into `lengths` in batches of similar length, each with how many such fit a worker.

    The longest come first, so that the workers finish at about the same time.
    """
    share = math.ceil(sum(lengths) / workers)  # a short input still gives each worker a batch
    batches: list[tuple[list[int], int]] = []
    left = 0
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if left <= 0:
            fitting = budget.tokens // lengths[index] * (beam if budget.shares_prompts else 1)
            rows = min(budget.rows, fitting * beam // max(beam, budget.source_rows))
            size = bucket_below(rows // beam) if budget.bucketed else rows // beam
            room = max(budget.sources or batch_size or size, 1)
            left = min(room // pieces, math.ceil(share / lengths[index]))
            batches.append(([], room))
        batches[-1][0].append(index)
        left -= 1
    return batches
