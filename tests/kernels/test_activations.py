import pytest
import torch
from torch import nn

from beamcli.kernels.cpu import kernels_of
from beamcli.kernels.library import cpu_library
from beamcli.models.layers import ACTIVATIONS
from beamcli.models.native import use_kernels


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("width", [67, 100, 1024])
@pytest.mark.parametrize("threads", [1, 3])
def test_a_row_has_the_same_bits_in_any_batch(name, width, threads):
    module, plain = nn.Sequential(ACTIVATIONS[name]()), ACTIVATIONS[name]()
    use_kernels(module, kernels_of(cpu_library()), int8=False)
    rows = 3 * torch.randn(70_000 // width, width, generator=torch.Generator().manual_seed(0))
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        together = module(rows.clone())
    finally:
        torch.set_num_threads(before)
    assert torch.equal(together, torch.cat([module(row[None].clone()) for row in rows]))
    torch.testing.assert_close(together, plain(rows))
