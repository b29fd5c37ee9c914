import math

import torch
from hypothesis import strategies as st


def generator_of(seed):
    generator = torch.Generator().manual_seed(seed)
    return lambda *shape: torch.randn(*shape, generator=generator)


@st.composite
def logits_cases(draw):
    width = draw(st.integers(2, 70) | st.sampled_from([2049, 6000]))
    logits = generator_of(width)(5, width) * draw(st.sampled_from([0.1, 3, 40]))
    at = draw(st.integers(0, width - 1))
    logits[1, at], logits[2, at], logits[3, at] = -math.inf, math.inf, math.nan
    return logits


@st.composite
def attention_cases(draw):
    """The arguments of `attend`. The last slot is hidden from all, and holds NaN."""
    groups, heads, queries, rows = (draw(st.integers(1, 3)) for _ in range(4))
    width, length = draw(st.sampled_from([1, 6, 64, 72, 128])), draw(st.integers(2, 70))
    random = generator_of(length)
    keys_values = random(groups, 2, heads, length, width)
    keys_values[:, :, :, -1] = math.nan
    bias = random(*(draw(st.sampled_from([1, size])) for size in (groups, heads)), queries, length)
    bias[random(*bias.shape) > draw(st.sampled_from([-3, 0, 3]))] = -math.inf
    bias[..., draw(st.integers(0, length - 2))], bias[..., -1] = 0.5, -math.inf
    places = (random(rows) * 99).long() % (groups * queries)
    slots = (random(rows, length) * 99).long() % (length - 1)
    slots[:, -1] = length - 1
    query = random(rows, 3, heads, width)[:, 0]
    return query, keys_values, bias, places, width**-0.5, draw(st.sampled_from([None, slots]))
