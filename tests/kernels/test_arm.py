"""The kernels as compiled for Arm, under an emulator, against this machine's kernels."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from beamcli.kernels.cpu import CpuKernels
from beamcli.kernels.libraries import usable_libraries
from tests.kernels.cases import generator_of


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

    keys_values, bias = weights.view(1, 2, 1, 45, 64), hidden[0, :45].view(1, 1, 1, 45)
    kernels = CpuKernels(usable_libraries(torch.cpu.get_capabilities())[-1])  # which has no VNNI
    layers = [kernels.pack(weights, weights[0, :45], int8) for int8 in (False, True)]
    expected = [
        *(layer.multiply(rows) for layer in layers for rows in (hidden, hidden * (hidden > 1.5))),
        kernels.normalise(hidden, weights[0], weights[0], 1e-5),
        kernels.attend(hidden[:, None, :64], keys_values, bias, torch.zeros(29).long(), 0.125),
        kernels.log_softmax(hidden.clone()),
    ]
    torch.testing.assert_close(
        torch.frombuffer(bytearray(found), dtype=torch.float32),
        torch.cat([tensor.flatten() for tensor in expected]),
    )
