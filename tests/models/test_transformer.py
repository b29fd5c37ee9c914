import pytest
import torch

from beamcli.models.archive import load_module, load_scripted
from beamcli.models.contract import start_stepper
from beamcli.models.metadata import read_metadata
from beamcli.models.transformer import Transformer
from beamcli.runtime.prepack import can_prepack, prepack
from tests.toy_models import WORDS, random_transformer


class PlainOnly:
    def __init__(self, model):
        self.encode, self.step = model.encode, model.step


def by_route(route, archive):
    if route == "scripted":
        return load_scripted(archive)
    model = load_module(archive, read_metadata(archive))
    assert isinstance(model, Transformer)
    if route == "prepacked":
        if not can_prepack(torch.float32):
            pytest.skip("no oneDNN kernels for this processor")
        prepack(model)
    return PlainOnly(model) if route == "plain" else model


@pytest.mark.parametrize("route", ["rebuilt", "scripted", "prepacked", "plain"])
@pytest.mark.parametrize("beams", [1, 5])
@torch.inference_mode()
def test_steps_through_the_shared_cache_equal_teacher_forcing(transformer, route, beams):
    model, reference = by_route(route, transformer), random_transformer()
    source = torch.randint(3, len(WORDS), (3, 7))
    mask = torch.arange(7) < torch.tensor([[7], [2], [5]])
    stepper = start_stepper(model, *model.encode(source, mask))
    inputs = torch.zeros(3, 1, 1, dtype=torch.long)  # [B,K,T]
    parents = torch.zeros(3, 1, dtype=torch.long)

    for position in range(40):  # long enough to compact the cache several times
        logits = stepper.step(inputs[:, :, -1], parents, position)
        for row in range(len(source)):
            unpadded = source[row][mask[row]].expand(inputs.size(1), -1)
            forced = reference(unpadded, torch.ones_like(unpadded, dtype=torch.bool), inputs[row])
            torch.testing.assert_close(logits[row], forced[:, -1], atol=1e-4, rtol=0)
        if position == 17:
            kept = torch.tensor([0, 2])
            stepper.keep(kept)
            source, mask, inputs = source[kept], mask[kept], inputs[kept]
        parents = torch.randint(inputs.size(1), (len(source), beams))
        history = inputs[torch.arange(len(source))[:, None], parents]
        inputs = torch.cat([history, torch.randint(len(WORDS), (len(source), beams, 1))], 2)
