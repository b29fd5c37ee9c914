"""The Triton kernels. Triton comes with torch's CUDA builds on Linux."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from beamcli.kernels.plain import Context, Kernels

_KEYS_AT_ONCE, _LOGITS_AT_ONCE, _TOKENS_OF_A_BLOCK = 32, 2048, 128


# Triton would compile anew for each size that is 1, or a multiple of 16, or neither.
@triton.jit(
    do_not_specialize=["group_stride", "head_stride", "row_stride", "capacity", "queries", "length"]
)
def attend_kernel(
    query, keys_values, bias, places, slots, output,
    query_stride, group_stride, head_stride, row_stride, capacity, queries, length, scale,
    HEADS: tl.constexpr, WIDTH: tl.constexpr, PADDED_WIDTH: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """One program for each row and head, with a running softmax over blocks of keys."""
    row, head = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    place = tl.load(places + row)
    group, lanes = place // queries, tl.arange(0, PADDED_WIDTH)
    in_head = lanes < WIDTH
    asked = tl.load(query + row * query_stride + head * WIDTH + lanes, in_head, 0).to(tl.float32)
    keys = keys_values + (2 * group * HEADS + head) * capacity * WIDTH
    values = keys_values + ((2 * group + 1) * HEADS + head) * capacity * WIDTH
    row_bias = bias + group * group_stride + head * head_stride + place % queries * row_stride

    most, total = tl.full([], float("-inf"), tl.float32), tl.full([], 0, tl.float32)
    mixed = tl.zeros([PADDED_WIDTH], tl.float32)
    start = tl.full([], 0, tl.int32)
    while start < length:
        at = start + tl.arange(0, BLOCK)
        scores = tl.load(row_bias + at, at < length, float("-inf")).to(tl.float32)
        if tl.max(scores) > float("-inf"):  # most blocks of an output lie in its future
            visible = scores > float("-inf")
            where = (
                at.to(tl.int64) if slots is None else tl.load(slots + row * length + at, visible, 0)
            )
            offsets, mask = where[:, None] * WIDTH + lanes[None], visible[:, None] & in_head[None]
            scores += (
                tl.sum(tl.load(keys + offsets, mask, 0).to(tl.float32) * asked[None], 1) * scale
            )
            new_most = tl.maximum(most, tl.max(scores))
            weights, fade = tl.exp(scores - new_most), tl.exp(most - new_most)
            block = tl.load(values + offsets, mask, 0).to(tl.float32)
            mixed = mixed * fade + tl.sum(block * weights[:, None], 0)
            most, total = new_most, total * fade + tl.sum(weights)
        start += BLOCK
    tl.store(output + (row * HEADS + head) * WIDTH + lanes, mixed / total, in_head)


@triton.jit(do_not_specialize=["prompt_capacity", "output_capacity", "length"])
def causal_kernel(
    query, prompts, outputs, spans, slots, output,
    query_stride, prompt_capacity, output_capacity, length, scale, window, cap,
    HEADS: tl.constexpr, GROUPS: tl.constexpr, WIDTH: tl.constexpr,
    PADDED_WIDTH: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """As `attend_kernel`. A key comes from the prompts or the outputs, by its place in the row."""
    row, head = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    group, lanes = head // (HEADS // GROUPS), tl.arange(0, PADDED_WIDTH)
    in_head = lanes < WIDTH
    asked = tl.load(query + row * query_stride + head * WIDTH + lanes, in_head, 0).to(tl.float32)
    shared, rest = tl.load(spans + 4 * row), tl.load(spans + 4 * row + 1)
    read = shared + tl.load(spans + 4 * row + 2)
    count = read + tl.load(spans + 4 * row + 3)
    start = tl.where((window > 0) & (count > window), count - window, 0)

    most, total = tl.full([], float("-inf"), tl.float32), tl.full([], 0, tl.float32)
    mixed = tl.zeros([PADDED_WIDTH], tl.float32)
    while start < count:
        at = start + tl.arange(0, BLOCK)
        is_own = (at >= read) & (at < count)
        slot = tl.where(at < shared, at, at - shared + rest)
        own_slot = tl.load(slots + row * length + at - read, is_own, 0)
        in_prompt = prompts + (group * prompt_capacity + slot[:, None]) * WIDTH + lanes[None]
        in_output = outputs + (group * output_capacity + own_slot[:, None]) * WIDTH + lanes[None]
        mask, own_mask = (at < read)[:, None] & in_head[None], is_own[:, None] & in_head[None]
        keys = tl.load(in_prompt, mask, 0).to(tl.float32)
        keys += tl.load(in_output, own_mask, 0).to(tl.float32)
        scores = tl.sum(keys * asked[None], 1) * scale
        if cap > 0:
            scores = (2 * tl.sigmoid(2 * scores / cap) - 1) * cap
        scores = tl.where(at < count, scores, float("-inf"))
        new_most = tl.maximum(most, tl.max(scores))
        weights, fade = tl.exp(scores - new_most), tl.exp(most - new_most)
        block = tl.load(in_prompt + GROUPS * prompt_capacity * WIDTH, mask, 0).to(tl.float32)
        block += tl.load(in_output + GROUPS * output_capacity * WIDTH, own_mask, 0).to(tl.float32)
        mixed = mixed * fade + tl.sum(block * weights[:, None], 0)
        most, total = new_most, total * fade + tl.sum(weights)
        start += BLOCK
    tl.store(output + (row * HEADS + head) * WIDTH + lanes, mixed / total, in_head)


@triton.jit
def log_softmax_kernel(logits, output, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """Reads the narrow logits twice, where torch would first write a float32 copy of them."""
    first = tl.program_id(0).to(tl.int64) * WIDTH
    most, totals = tl.full([BLOCK], -3e38, tl.float32), tl.zeros([BLOCK], tl.float32)
    for start in range(0, WIDTH, BLOCK):
        at = start + tl.arange(0, BLOCK)
        block = tl.load(logits + first + at, at < WIDTH, float("-inf")).to(tl.float32)
        new_most = tl.maximum(most, block)
        most, totals = new_most, totals * tl.exp(most - new_most) + tl.exp(block - new_most)
    row_most = tl.max(most)
    log_total = tl.log(tl.sum(totals * tl.exp(most - row_most)))
    for start in range(0, WIDTH, BLOCK):
        at = start + tl.arange(0, BLOCK)
        block = tl.load(logits + first + at, at < WIDTH, 0).to(tl.float32)
        tl.store(output + first + at, block - row_most - log_total, at < WIDTH)


@triton.jit
def _key(sums, places):
    """As `top_columns` in search/candidates.py makes it. The least key is the best."""
    sizes = tl.where(sums == sums, tl.abs(sums), float("inf"))
    return (sizes.to(tl.int32, bitcast=True).to(tl.int64) << 32) + places


@triton.jit(do_not_specialize=["beams", "beam_stride", "row_stride"])
def block_keys_kernel(
    totals, logprobs, row_of, keys, beams, beam_stride, row_stride,
    VOCABULARY: tl.constexpr, BLOCKS: tl.constexpr, WIDTH: tl.constexpr, SPAN: tl.constexpr,
):  # fmt: skip
    """For a beam and SPAN blocks of the vocabulary: the key of each block's best extension."""
    sentence, beam = tl.program_id(0).to(tl.int64) // beams, tl.program_id(0) % beams
    blocks = tl.program_id(1) * SPAN + tl.arange(0, SPAN)
    tokens = blocks[:, None] * WIDTH + tl.arange(0, WIDTH)[None]
    row = logprobs + tl.load(row_of + sentence * row_stride + beam) * VOCABULARY
    sums = tl.max(tl.load(row + tokens, tokens < VOCABULARY, float("-inf")), 1)
    sums += tl.load(totals + sentence * beam_stride + beam)
    places = beam * BLOCKS + blocks
    tl.store(keys + sentence * beams * BLOCKS + places, _key(sums, places), blocks < BLOCKS)


@triton.jit(do_not_specialize=["count", "beam_stride", "row_stride"])
def token_keys_kernel(
    totals, logprobs, row_of, chosen, keys, count, beam_stride, row_stride,
    VOCABULARY: tl.constexpr, BLOCKS: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """For one chosen block: the key of each of its tokens."""
    index = tl.program_id(0).to(tl.int64)
    sentence, place, lanes = (
        index // count,
        tl.load(chosen + index) & 0x7FFFFFFF,
        tl.arange(0, WIDTH),
    )
    beam, tokens = place // BLOCKS, place % BLOCKS * WIDTH + lanes
    row = logprobs + tl.load(row_of + sentence * row_stride + beam) * VOCABULARY
    sums = tl.load(row + tokens, tokens < VOCABULARY, float("-inf"))
    sums += tl.load(totals + sentence * beam_stride + beam)
    places = beam * VOCABULARY + tl.minimum(tokens, VOCABULARY - 1)
    tl.store(keys + index * WIDTH + lanes, _key(sums, places))


@triton.jit(do_not_specialize=["count"])
def unkey_kernel(keys, sums, parents, tokens, count, VOCABULARY: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    key = tl.load(keys + at, at < count, 0)
    tl.store(sums + at, -(key >> 32).to(tl.int32).to(tl.float32, bitcast=True), at < count)
    tl.store(parents + at, (key & 0x7FFFFFFF) // VOCABULARY, at < count)
    tl.store(tokens + at, (key & 0x7FFFFFFF) % VOCABULARY, at < count)


class GpuKernels(Kernels):
    def attend(
        self,
        query: Tensor,
        keys_values: Tensor,
        bias: Tensor,
        places: Tensor,
        scale: float,
        slots: Tensor | None = None,
    ) -> Tensor:
        rows, heads, width = query.shape
        groups, _, _, capacity, _ = keys_values.shape
        bias = bias.contiguous().expand(groups, heads, -1, -1)
        output = query.new_empty(rows, heads * width)
        attend_kernel[rows, heads](
            *(query, keys_values, bias, places, slots, output),
            *(query.stride(0), *bias.stride()[:3], capacity, *bias.shape[2:], scale),
            *(heads, width, triton.next_power_of_2(width), _KEYS_AT_ONCE),
            num_warps=2,
        )
        return output

    def attend_causal(
        self,
        query: Tensor,
        prompts: Tensor,
        outputs: Tensor,
        context: Context,
        scale: float,
        window: int,
        cap: float,
    ) -> Tensor:
        (rows, heads, width), (_, groups, capacity, _) = query.shape, prompts.shape
        output, length = query.new_empty(rows, heads * width), context.slots.size(1)
        # An empty tensor has no address. Nothing is read from what stands in for it.
        caches = (cache if cache.numel() else query for cache in (prompts, outputs))
        slots = context.slots if length else context.spans
        causal_kernel[rows, heads](
            *(query, *caches, context.spans, slots, output),
            *(query.stride(0), capacity, outputs.size(2), length, scale, window, float(cap)),
            *(heads, groups, width, triton.next_power_of_2(width), _KEYS_AT_ONCE),
            num_warps=2,
        )
        return output

    def best_extensions(
        self, totals: Tensor, logprobs: Tensor, row_of: Tensor, count: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """As the function in search/candidates.py, in five operations."""
        (batch, beams), vocabulary = totals.shape, logprobs.size(1)
        totals, row_of = (t if t.stride(1) == 1 else t.contiguous() for t in (totals, row_of))
        arguments, strides = (
            (totals, logprobs.contiguous(), row_of),
            (totals.stride(0), row_of.stride(0)),
        )
        blocks = triton.cdiv(vocabulary, _TOKENS_OF_A_BLOCK)
        sizes, keys = (
            (vocabulary, blocks, _TOKENS_OF_A_BLOCK),
            row_of.new_empty(batch, beams * blocks),
        )
        block_keys_kernel[batch * beams, triton.cdiv(blocks, 16)](
            *arguments, keys, beams, *strides, *sizes, 16
        )
        chosen = keys.topk(min(count, beams * blocks), largest=False).values
        keys = keys.new_empty(batch, chosen.size(1) * _TOKENS_OF_A_BLOCK)
        token_keys_kernel[(chosen.numel(),)](
            *arguments, chosen, keys, chosen.size(1), *strides, *sizes
        )
        best = keys.topk(min(count, beams * vocabulary), largest=False).values
        found = totals.new_empty(best.shape), torch.empty_like(best), torch.empty_like(best)
        unkey_kernel[(triton.cdiv(best.numel(), 256),)](best, *found, best.numel(), vocabulary, 256)
        return found

    def log_softmax(self, logits: Tensor) -> Tensor:
        rows, width = logits.shape
        output = torch.empty_like(logits, dtype=torch.float32)
        log_softmax_kernel[(rows,)](logits, output, width, _LOGITS_AT_ONCE, num_warps=8)
        return output
