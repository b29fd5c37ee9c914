"""Every library that this processor runs, against torch in float64."""

import math

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.testing import assert_close

from beamcli.kernels.libraries import usable_libraries
from beamcli.kernels.library import Library
from tests.kernels.cases import generator_of, logits_cases
from tests.kernels.on_tensors import CpuKernels, PackedWeights

LIBRARIES = usable_libraries()
sizes = st.integers(1, 70)


@pytest.fixture(scope="module", params=LIBRARIES, ids=lambda path: path.name.partition("-")[0])
def kernels(request):
    return CpuKernels(Library(request.param))


def test_the_installation_built_a_library():
    assert LIBRARIES, "run `python beamcli/kernels/libraries.py`, or install again"


@given(rows=st.integers(0, 30), depth=sizes, columns=sizes, biased=st.booleans())
def test_a_float_product(kernels, rows, depth, columns, biased):
    random = generator_of(rows)
    hidden, weight, bias = random(rows, depth), random(columns, depth), random(columns) * biased
    found = kernels.pack(weight, bias if biased else None, int8=False).multiply(hidden)
    assert_close(found, (hidden.double() @ weight.double().T + bias).float(), atol=2e-5, rtol=0)


@given(rows=st.integers(1, 30), depth=sizes, columns=sizes)
def test_an_int8_product_loses_little_but_the_weights_rounding(kernels, rows, depth, columns):
    random = generator_of(rows)
    hidden, bias = random(rows, depth), random(columns)
    hidden[0] = 0
    integers = (random(columns, depth) * 40).round().clamp(-127, 127)
    integers[:, 0], scales = 127, random(columns, 1) / 100
    scales[-1] = 0
    weight = (integers + 0.3 * (integers.abs() < 127)) * scales
    found = kernels.pack(weight, bias, int8=True).multiply(hidden)
    # With VNNI, each input is rounded by at most half of 1/127 of its block's largest.
    step = hidden.abs().amax(1, keepdim=True) / (
        127 if "vnni" in kernels.library.processor else 32767
    )
    error = found - (hidden @ (integers * scales).T + bias)
    assert (error.abs() <= 1e-4 + step / 2 * (integers * scales).abs().sum(1)).all()


def test_a_precise_layer_keeps_small_inputs_beside_an_outlier(kernels):
    hidden = torch.tensor([[1000.0, 1.0, 1.0]])
    found = kernels.pack(torch.tensor([[0.0, 1.0, 1.0]]), None, True, precise=True).multiply(hidden)
    assert found.item() == pytest.approx(2, abs=0.05)


@given(rows=sizes, depth=st.integers(1, 300), columns=sizes)
def test_a_precise_layer_has_16_bits_of_its_inputs_in_any_company(kernels, rows, depth, columns):
    random = generator_of(rows)
    hidden, weight = random(rows, depth), random(columns, depth).sign()
    found = (packed := kernels.pack(weight, None, True, precise=True)).multiply(hidden)
    assert_close(found, hidden @ weight.T, atol=5e-3, rtol=0)
    assert torch.equal(packed.multiply(hidden[-1]), found[-1])


def test_an_int8_outlier_blurs_only_its_block(kernels):
    random = generator_of(0)
    hidden, weight = random(3, 512), random(40, 512).sign()
    hidden[:, 0], weight[:, :128] = 1000, 0
    assert_close(
        kernels.pack(weight, None, True).multiply(hidden), hidden @ weight.T, atol=1, rtol=0
    )


@given(rows=sizes, depth=st.integers(1, 400), columns=sizes)
def test_amx_changes_no_bit(kernels, rows, depth, columns):
    random = generator_of(rows)
    hidden, packed = (
        random(rows, depth),
        kernels.pack(random(columns, depth), random(columns), True),
    )
    kernels.library.use_amx(False)
    by_vectors = packed.multiply(hidden)
    kernels.library.use_amx(kernels.library.ask_for_amx())
    assert torch.equal(packed.multiply(hidden), by_vectors)


@given(
    rows=sizes,
    depth=sizes,
    columns=sizes,
    least=st.sampled_from([-9, 1.7]),
    dtype=st.sampled_from([torch.bfloat16, torch.half]),
)
def test_weights_in_16_bits_give_the_same_bits(kernels, rows, depth, columns, least, dtype):
    random = generator_of(rows)
    hidden, weight = (
        random(rows, depth) * (random(rows, depth) > least),
        random(columns, depth).to(dtype),
    )
    block = kernels.library.packed(weight, None, False, has_sparse_inputs=True)
    narrow = PackedWeights(kernels.library, block)
    wide = kernels.pack(torch.cat([weight.float(), torch.full((1, depth), 0.1)]), None, False)
    assert narrow.layer.format > wide.layer.format or (kernels.library.processor, dtype) == (
        "x86_64",
        torch.half,
    )
    assert torch.equal(narrow.multiply(hidden), wide.multiply(hidden)[:, :-1])


@given(rows=sizes, depth=st.integers(1, 200), columns=sizes)
def test_bfloat16_weights_lose_no_bit_of_an_input_in_any_company(kernels, rows, depth, columns):
    random = generator_of(rows)
    hidden, weight, bias = random(rows, depth), random(columns, depth).bfloat16(), random(columns)
    found = (packed := kernels.pack(weight, bias, False)).multiply(hidden)
    assert_close(found, (hidden.double() @ weight.double().T + bias).float(), atol=4e-5, rtol=0)
    assert torch.equal(packed.multiply(hidden[-1]), found[-1])
    assert torch.equal(kernels.pack(torch.eye(depth), None, False).multiply(hidden), hidden)


@pytest.mark.parametrize("depth", [512, 517, 16384])
def test_the_largest_int8_sums_do_not_overflow(kernels, depth):
    weight = torch.tensor([[1.0], [-1.0]]).repeat(1, depth)
    found = kernels.pack(weight, None, int8=True).multiply(torch.ones(1, depth))
    assert found[0].tolist() == pytest.approx([depth, -depth], rel=1e-3)


@pytest.mark.parametrize("int8", [False, True])
def test_a_row_has_the_same_bits_in_any_company(kernels, int8):
    random = generator_of(0)
    hidden, packed = random(700, 800), kernels.pack(random(90, 800), None, int8)
    hidden[1, 5], hidden[2, 7], hidden[3] = math.nan, math.inf, 1e20
    together = packed.multiply(hidden)
    assert not together[1:3].isfinite().any()
    for row in (0, 3, 11, 350, 699):
        assert torch.equal(together[row], packed.multiply(hidden[row]))


@given(rows=sizes, depth=st.integers(1, 300), columns=st.integers(1, 300), int8=st.booleans())
def test_skipping_zeros_changes_no_bit(kernels, rows, depth, columns, int8):
    random = generator_of(rows)
    packed = kernels.pack(random(columns, depth), random(columns), int8)
    thin = random(rows, depth) * (random(rows, depth) > 1.7)
    thin[0] = 0
    among_dense_rows = packed.multiply(torch.cat([thin, random(rows, depth)]))
    assert packed.multiply(thin).numpy().tobytes() == among_dense_rows[:rows].numpy().tobytes()


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize(
    "bits", [0x7F800000, 0x7FC00000, 0x7FC01234], ids=["inf", "nan", "odd nan"]
)
def test_a_broken_input_shows_among_zeros(kernels, int8, bits):
    hidden = torch.zeros(500, 9)
    hidden.view(torch.int32)[1:, 4] = bits
    found = kernels.pack(torch.ones(3, 9), None, int8).multiply(hidden)
    assert found[0].tolist() == [0, 0, 0]
    assert not found[1:].isfinite().any()


@given(
    rows=sizes,
    depth=st.integers(1, 300),
    least=st.sampled_from([-9, 1.0, 1.4, 1.7]),
    broken=st.booleans(),
    int8=st.booleans(),
)
@example(rows=70, depth=9, least=9, broken=True, int8=True)  # the tightest fit
def test_a_product_stays_within_its_scratch(kernels, rows, depth, least, broken, int8):
    random = generator_of(rows)
    hidden = random(rows, depth) * (random(rows, depth) > least)
    if broken:
        hidden.view(torch.int32)[:, 0] = 0x7FC01234
    packed, library = kernels.pack(random(3, depth), None, int8), kernels.library
    size = library.scratch_floats(packed.layer, rows)
    scratch, output = torch.full((3 * size,), 0.25), torch.empty(rows, 3)
    library.linear(packed.layer, rows, *(tensor.data_ptr() for tensor in (hidden, scratch, output)))
    assert (scratch[:size] != 0.25).any()
    assert (scratch[size:] == 0.25).all()


@pytest.mark.parametrize("int8", [False, True])
def test_a_broken_weight_shows(kernels, int8):
    weight = torch.tensor([[1.0, math.nan], [1.0, 1.0]])
    found = kernels.pack(weight, None, int8).multiply(torch.ones(2))
    assert found.isnan().tolist() == [True, False]


@given(rows=sizes, width=sizes)
def test_the_norms(kernels, rows, width):
    random = generator_of(rows)
    hidden, weight, bias = random(rows, width) * 3 + 1, random(width), random(width)
    expected = torch.rms_norm(hidden, [width], weight, 1e-3)
    assert_close(kernels.normalise(hidden, weight, None, 1e-3), expected)
    expected = torch.layer_norm(hidden, [width], weight, bias, 1e-3)
    assert_close(kernels.normalise(hidden, weight, bias, 1e-3), expected, atol=1e-4, rtol=0)


@given(logits=logits_cases())
def test_log_softmax(kernels, logits):
    expected = logits.double().log_softmax(1).float()
    assert_close(kernels.log_softmax(logits), expected, atol=2e-6, rtol=2e-7, equal_nan=True)
