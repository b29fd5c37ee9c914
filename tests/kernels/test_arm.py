"""The kernels as compiled for Arm, under an emulator, against this machine's kernels."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from beamcli.kernels.libraries import usable_libraries
from beamcli.kernels.library import Library
from tests.kernels.cases import generator_of
from tests.kernels.on_tensors import CpuKernels


@pytest.mark.slow
@pytest.mark.timeout(900)  # Zig first builds the C library
def test_arm_gives_the_same(tmp_path):
    if not (shutil.which("qemu-aarch64") and importlib.util.find_spec("ziglang")):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("needs qemu-aarch64 (Debian's qemu-user) and the Python package ziglang")
    source, program = Path(__file__).with_name("foreign.c"), tmp_path / "program"
    compiler = [sys.executable, "-m", "ziglang", "cc", "-target", "aarch64-linux-musl", "-O3"]
    subprocess.run([*compiler, source, "-o", program], check=True)
    random = generator_of(0)
    hidden, weights = random(29, 128), random(45, 128)
    given = hidden.numpy().tobytes() + weights.numpy().tobytes()
    found = subprocess.check_output(["qemu-aarch64", program], input=given)

    keys, values = weights.view(2, 45, 64)
    kernels = CpuKernels(Library(usable_libraries()[-1]))  # which has no VNNI
    layers = [kernels.pack(weights, weights[0, :45], int8) for int8 in (False, True)]
    expected = [
        *(layer.multiply(rows) for layer in layers for rows in (hidden, hidden * (hidden > 1.5))),
        kernels.normalise(hidden, weights[0], weights[0], 1e-5),
        (hidden[:, :64] @ keys.T * 0.125).softmax(1) @ values,
        kernels.log_softmax(hidden.clone()),
    ]
    torch.testing.assert_close(
        torch.frombuffer(bytearray(found), dtype=torch.float32),
        torch.cat([tensor.flatten() for tensor in expected]),
    )
