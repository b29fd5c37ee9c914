"""The Triton kernels: on a GPU if there is one, and else under Triton's interpreter."""

import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from beamcli.engine.device import checked_gpu_kernels
from beamcli.kernels.plain import Kernels
from beamcli.search.candidates import best_extensions
from tests.kernels.cases import attention_cases, generator_of, logits_cases

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="Triton is for Linux"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),  # the interpreter's, of the NaN cases
]


@pytest.fixture(scope="module")
def kernels():
    return checked_gpu_kernels(DEVICE, torch.float32)


@settings(max_examples=25)
@given(case=attention_cases())
def test_attention(kernels, case):
    placed = [
        argument.to(DEVICE) if isinstance(argument, torch.Tensor) else argument for argument in case
    ]
    assert_close(kernels.attend(*placed).cpu(), Kernels().attend(*case), atol=2e-5, rtol=0)


@settings(max_examples=15)
@given(logits=logits_cases())
def test_log_softmax(kernels, logits):
    for typed_logits in (logits, logits.half()):
        found = kernels.log_softmax(typed_logits.to(DEVICE)).cpu()
        assert_close(found, Kernels().log_softmax(typed_logits), equal_nan=True)


@settings(max_examples=12)
@given(beams=st.integers(1, 3), vocabulary=st.sampled_from([3, 128, 2300]), count=st.integers(1, 9))
def test_best_extensions(kernels, beams, vocabulary, count):
    random = generator_of(count)
    logprobs, totals = -(random(4, vocabulary) * 9).round().abs(), -random(4, beams).round().abs()
    logprobs[3], totals[0, 1:] = torch.nan, -torch.inf
    row_of = torch.arange(2 * beams).view(2, -1) % 4
    sums, *places = best_extensions(totals[::2], logprobs, row_of, count)
    found = kernels.best_extensions(
        totals.to(DEVICE)[::2], logprobs.to(DEVICE), row_of.to(DEVICE), count
    )
    assert torch.equal(found[0].cpu(), sums)
    for ours, expected in zip(found[1:], places, strict=True):
        assert torch.equal(ours.cpu()[sums.isfinite()], expected[sums.isfinite()])


COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from beamcli.kernels.gpu import attend_kernel, causal_kernel, log_softmax_kernel
from beamcli.kernels.gpu import block_keys_kernel, token_keys_kernel, unkey_kernel

def size(kernel, types, **constants):
    types = types | dict.fromkeys(constants, "constexpr")
    signature = {name: types.get(name, "i32") for name in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, signature, constants)
    return len(triton.compile(source, GPUTarget("cuda", 90, 32)).asm["cubin"])

types = dict.fromkeys(["query", "keys_values", "bias", "output"], "*bf16")
types |= {"places": "*i64", "slots": "*i64", "scale": "fp32"}
sizes = dict(HEADS=8, WIDTH=64, PADDED_WIDTH=64, BLOCK=32)
print(size(attend_kernel, types, **sizes))
print(size(attend_kernel, types, **sizes, slots=None, queries=1))
types |= dict.fromkeys(["prompts", "outputs"], "*bf16") | {"spans": "*i64", "cap": "fp32"}
print(size(causal_kernel, types, HEADS=9, GROUPS=3, WIDTH=64, PADDED_WIDTH=64, BLOCK=32))
print(size(log_softmax_kernel, {"logits": "*bf16", "output": "*fp32"}, WIDTH=32128, BLOCK=2048))
types = dict.fromkeys(["totals", "logprobs", "sums"], "*fp32")
types |= dict.fromkeys(["row_of", "keys", "chosen", "parents", "tokens"], "*i64")
sizes = dict(VOCABULARY=58112, BLOCKS=454, WIDTH=128)
print(size(block_keys_kernel, types, **sizes, SPAN=16))
print(size(token_keys_kernel, types, **sizes))
print(size(unkey_kernel, types, VOCABULARY=58112, BLOCK=256))
"""


@pytest.mark.slow
def test_they_compile_for_an_h100(tmp_path):
    """The interpreter accepts Python that the compiler does not."""
    (tmp_path / "compile.py").write_text(COMPILE)
    variables = {
        "TRITON_INTERPRET": "0",
        "TRITON_CACHE_DIR": str(tmp_path),
        "PYTHONPATH": os.getcwd(),
    }
    command = [sys.executable, tmp_path / "compile.py"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [int(size) > 0 for size in done.stdout.split()] == [True] * 7
