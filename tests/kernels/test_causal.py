"""A language model's attention, in each set of kernels, held to one row at a time."""

import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from beamcli.engine.device import checked_gpu_kernels
from beamcli.kernels.libraries import usable_libraries
from beamcli.kernels.library import Library
from beamcli.kernels.plain import Context, Kernels
from tests.kernels.on_tensors import CpuKernels

LIBRARIES = {path.name.partition("-")[0]: path for path in usable_libraries()}


@pytest.fixture(
    scope="module", params=["plain", *LIBRARIES, *["triton"] * (sys.platform == "linux")]
)
def placed_kernels(request):
    if request.param == "triton":
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        return checked_gpu_kernels(device, torch.float32), device
    return Kernels() if request.param == "plain" else CpuKernels(
        Library(LIBRARIES[request.param])
    ), "cpu"


@settings(max_examples=15)
@given(
    shape=st.sampled_from([(1, 1, 6), (3, 1, 64), (4, 2, 20), (2, 2, 128)]),
    shared=st.sampled_from([0, 5, 32, 40]),
    rows=st.lists(
        st.tuples(st.sampled_from([64, 128]), st.integers(0, 35), st.integers(0, 3)),
        min_size=1,
        max_size=4,
    ),
    window=st.sampled_from([0, 1, 7, 45]),
    cap=st.sampled_from([0.0, 1.5]),
    is_prompt=st.booleans(),
)
def test_attention(placed_kernels, shape, shared, rows, window, cap, is_prompt):
    (kernels, device), (heads, groups, width) = placed_kernels, shape
    spans = [
        (shared, at, n + 1, 0) if is_prompt else (shared, at, n % 2 * n, m + 1) for at, n, m in rows
    ]
    torch.manual_seed(0)
    query, read = torch.randn(len(rows), heads, width), torch.randn(2, 192, groups, width)
    outputs, slots = torch.randn(2, groups, 9, width), torch.randint(9, (len(rows), 4))
    prompts = torch.full((2, groups, 192, width), torch.nan, device=device)
    seen = [[*range(shared), *range(start, start + count)] for _, start, count, _ in spans]
    used = torch.tensor(sorted(set().union(*seen)), dtype=torch.long)
    kernels.store_prompt(prompts, used.to(device), *read[:, used].to(device))
    context = Context(torch.tensor(spans, device=device), slots.to(device))
    found = kernels.attend_causal(
        query.to(device), prompts, outputs.to(device), context, 0.3, window, cap
    )

    for row, (*_, written) in enumerate(spans):
        own = outputs[:, :, slots[row, :written]].transpose(1, 2)
        keys, values = torch.cat([read[:, seen[row]], own], 1)[:, -window:].repeat_interleave(
            heads // groups, 2
        )
        scores = (keys * query[row]).sum(2) * 0.3  # [keys,H]
        weights = ((scores / cap).tanh() * cap if cap else scores).softmax(0)
        expected = (weights[:, :, None] * values).sum(0).flatten()
        torch.testing.assert_close(found[row].cpu(), expected, atol=2e-5, rtol=0)
