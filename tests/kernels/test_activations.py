import pytest
import torch

from beamcli.kernels.library import cpu_library
from beamcli.models.layers import ACTIVATIONS
from tests.kernels.on_tensors import CpuKernels


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("width", [67, 100, 1024])
@pytest.mark.parametrize("threads", [1, 3])
def test_a_row_has_the_same_bits_in_any_batch(name, width, threads):
    kernels = CpuKernels(cpu_library())
    rows = 3 * torch.randn(70_000 // width, width, generator=torch.Generator().manual_seed(0))
    kernels.library.use_threads(threads, threads)
    together = kernels.activate(name, rows)
    assert torch.equal(together, torch.cat([kernels.activate(name, row[None]) for row in rows]))
    torch.testing.assert_close(together, ACTIVATIONS[name]()(rows))
