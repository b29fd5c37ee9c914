import pytest
import torch

from beamcli.kernels.arrays import as_tensor
from beamcli.kernels.libraries import usable_libraries
from beamcli.kernels.library import Library
from beamcli.models.compiled_transformer import CompiledTransformer
from beamcli.models.contract import start_stepper
from beamcli.models.packing import packed_model
from beamcli.models.stepping import Rows
from beamcli.models.transformer import Transformer
from beamcli.store.locate import open_archive
from beamcli.store.torchscript import load_program
from tests.toy_models import WORDS, random_transformer


class PlainOnly:
    def __init__(self, model):
        self.encode, self.step, self.attention = model.encode, model.step, model.attention


LIBRARIES = {path.stem.partition("-")[0]: path for path in usable_libraries()}


def stepper_by(route, archive, source, mask):
    model = (
        load_program(archive) if route == "scripted" else open_archive(str(archive)).load_module()
    )
    assert isinstance(model, Transformer) or route == "scripted"
    if route not in LIBRARIES:
        model = PlainOnly(model) if route == "plain" else model
        return start_stepper(model, *model.encode(source, mask))
    library = Library(LIBRARIES[route])
    blocks = {
        name: memoryview(bytearray(b)) for name, b in packed_model(model, None, library, False)
    }
    lists = [ids[real].tolist() for ids, real in zip(source, mask, strict=True)]
    stepper = CompiledTransformer(model.config, blocks, library).read(lists).stepper(normalise=True)
    stepper.shows_attention = True
    return stepper


def teacher_forced(model, source, inputs):
    """The last position's log-probabilities, and its weights in the last cross-attention."""
    layer, seen = model.decoder[-1].cross_attention, []
    hook = layer.register_forward_pre_hook(lambda _, arguments: seen.extend(arguments))
    sources = source.expand(len(inputs), -1)
    logits = model(sources, torch.ones_like(sources, dtype=torch.bool), inputs)
    hook.remove()
    scores = torch.einsum("bhe,bhse->bhs", seen[1].query[:, :, -1], seen[1].stored[:, 0])
    return logits[:, -1].log_softmax(1), scores.softmax(2).mean(1)


@pytest.mark.slow_except(f"5-{next(iter(LIBRARIES), 'plain')}")
@pytest.mark.parametrize("route", ["rebuilt", "scripted", "plain", *LIBRARIES])
@pytest.mark.parametrize("beams", [1, 5])
@torch.inference_mode()
def test_steps_through_the_shared_cache_equal_teacher_forcing(transformer, route, beams):
    reference, sentences = random_transformer(), torch.arange(3)
    source = torch.randint(3, len(WORDS), (3, 7))
    mask = torch.arange(7) < torch.tensor([[7], [2], [5]])
    stepper = stepper_by(route, transformer, source, mask)
    inputs = torch.zeros(3, 1, 1, dtype=torch.long)  # [B,K,T]
    parents = torch.zeros(3, 1, dtype=torch.long)
    live = torch.ones(3, 1, dtype=torch.bool)

    for position in range(40):  # long enough to compact the cache several times
        owners = sentences[:, None].expand_as(live)[live]
        rows = Rows(inputs[:, :, -1][live], parents[live], owners, owners * 0 + position)
        logprobs = as_tensor(stepper.step(rows))
        attention = stepper.attention().split(live.sum(1).tolist())
        for row, found in enumerate(logprobs.split(live.sum(1).tolist())):
            forced, weights = teacher_forced(reference, source[row][mask[row]], inputs[row])
            torch.testing.assert_close(found, forced[live[row]], atol=1e-4, rtol=0)
            attended = attention[row][:, mask[row]]
            torch.testing.assert_close(attended, weights[live[row]], atol=1e-4, rtol=0)
        if position == 17:
            kept = torch.tensor([0, 2])
            sentences = sentences[kept]
            source, mask, inputs, live = source[kept], mask[kept], inputs[kept], live[kept]
        # As under pruning: the width changes, and some places hold no beam.
        width = int(torch.randint(1, beams + 1, [])) if position % 2 else beams
        parents = live.float().multinomial(width, replacement=True)
        live = torch.arange(width) <= torch.randint(2 * width, (len(source), 1))
        history = inputs[torch.arange(len(source))[:, None], parents]
        inputs = torch.cat([history, torch.randint(len(WORDS), (len(source), width, 1))], 2)
