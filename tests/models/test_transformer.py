import pytest
import torch

from beamcli.kernels.cpu import cpu_kernels
from beamcli.models.compiled import CompiledStepper, CompiledTransformer
from beamcli.models.contract import start_stepper
from beamcli.models.native import use_kernels
from beamcli.models.transformer import Transformer
from beamcli.store.locate import open_archive
from beamcli.store.torchscript import load_program
from tests.toy_models import WORDS, random_transformer


class PlainOnly:
    def __init__(self, model):
        self.encode, self.step, self.attention = model.encode, model.step, model.attention


def by_route(route, archive):
    if route == "scripted":
        return load_program(archive)
    model = open_archive(str(archive)).load_module()
    assert isinstance(model, Transformer)
    if route in ("native", "compiled"):
        use_kernels(model, cpu_kernels(), int8=False)
    return PlainOnly(model) if route == "plain" else model


def teacher_forced(model, source, inputs):
    """The last position's log-probabilities, and its weights in the last cross-attention."""
    layer, seen = model.decoder[-1].cross_attention, []
    hook = layer.register_forward_pre_hook(lambda _, arguments: seen.extend(arguments))
    sources = source.expand(len(inputs), -1)
    logits = model(sources, torch.ones_like(sources, dtype=torch.bool), inputs)
    hook.remove()
    scores = torch.einsum("bhe,bhse->bhs", seen[1].query[:, :, -1], seen[1].stored[:, 0])
    return logits[:, -1].log_softmax(1), scores.softmax(2).mean(1)


@pytest.mark.slow_except("5-compiled")
@pytest.mark.parametrize("route", ["rebuilt", "scripted", "native", "plain", "compiled"])
@pytest.mark.parametrize("beams", [1, 5])
@torch.inference_mode()
def test_steps_through_the_shared_cache_equal_teacher_forcing(transformer, route, beams):
    model, reference = by_route(route, transformer), random_transformer()
    source = torch.randint(3, len(WORDS), (3, 7))
    mask = torch.arange(7) < torch.tensor([[7], [2], [5]])
    memory, state = model.encode(source, mask)
    stepper = start_stepper(model, memory, state)
    if route == "compiled":
        compiled = CompiledTransformer(model, cpu_kernels())
        stepper = CompiledStepper(compiled, compiled.encode(source, mask)[0], normalise=True)
    inputs = torch.zeros(3, 1, 1, dtype=torch.long)  # [B,K,T]
    parents = torch.zeros(3, 1, dtype=torch.long)
    live = torch.ones(3, 1, dtype=torch.bool)

    for position in range(40):  # long enough to compact the cache several times
        logprobs = stepper.step(inputs[:, :, -1], parents, live.flatten().nonzero()[:, 0], position)
        attention = stepper.attention()
        for row, found in enumerate(logprobs.split(live.sum(1).tolist())):
            forced, weights = teacher_forced(reference, source[row][mask[row]], inputs[row])
            torch.testing.assert_close(found, forced[live[row]], atol=1e-4, rtol=0)
            attended = attention[row][live[row]][:, mask[row]]
            torch.testing.assert_close(attended, weights[live[row]], atol=1e-4, rtol=0)
        if position == 17:
            kept = torch.tensor([0, 2])
            stepper.keep(kept)
            source, mask, inputs, live = source[kept], mask[kept], inputs[kept], live[kept]
        # As under pruning: the width changes, and some places hold no beam.
        width = int(torch.randint(1, beams + 1, [])) if position % 2 else beams
        parents = live.float().multinomial(width, replacement=True)
        live = torch.arange(width) <= torch.randint(2 * width, (len(source), 1))
        history = inputs[torch.arange(len(source))[:, None], parents]
        inputs = torch.cat([history, torch.randint(len(WORDS), (len(source), width, 1))], 2)
