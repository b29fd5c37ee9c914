"""Running a language model in torch: its prompts are read once, and all their beams attend to them.

The outputs have a pool of slots, as in slots.py.

Shapes: B prompts, K beams, N rows, T output tokens, L layers, G groups of heads, P and M slots,
E head width, V vocabulary.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from beamcli.kernels.plain import Context, Kernels
from beamcli.models.language_model import LanguageModel
from beamcli.models.prompt_layout import PromptCaches, Row
from beamcli.models.slots import Buckets, FixedAncestry
from beamcli.models.steppers import TensorStepper, padded
from beamcli.models.stepping import Rows, running_the_model


def _new_cache(model: LanguageModel, slots: int) -> Tensor:
    """[L,2,G,slots,E]. Slots that are never written take no memory on a CPU."""
    config = model.config
    return model.scale.new_empty(len(config.windows), 2, config.groups, slots, config.head_width)


def _rows_at_once(tensor: Tensor) -> int:
    return 384 if tensor.is_cpu else 4096  # a CPU's activations then stay in its cache


class PromptReader(PromptCaches):
    def __init__(self, model: LanguageModel, kernels: Kernels) -> None:
        super().__init__(_rows_at_once(model.scale))
        self._model, self._kernels = model, kernels

    @running_the_model()
    def read(self, prompts: Sequence[list[int]]) -> "Prompts":
        cache, spans = self._cached(prompts)
        columns = spans, [ids[-1] for ids in prompts]
        return Prompts(
            self._model,
            self._kernels,
            cache,
            *(torch.tensor(c, device=cache.device) for c in columns),
        )

    def _new_cache(self, slots: int, known: int, kept: Tensor) -> Tensor:
        cache = _new_cache(self._model, slots)
        if known:
            cache[:, :, :, :known] = kept[:, :, :, :known]
        return cache

    def _fill(self, cache: Tensor, rows: Sequence[Row]) -> None:
        tokens, shared, starts, places = torch.tensor(rows, device=cache.device).unbind(1)
        config, kernels = self._model.config, self._kernels
        spans = torch.stack([shared, starts, places + 1, torch.zeros_like(places)], 1)
        context, slots = Context(spans, spans[:, :0]), starts + places

        def attend(layer: int, query: Tensor, keys: Tensor, values: Tensor) -> Tensor | None:
            kernels.store_prompt(cache[layer], slots, keys, values)
            if layer == len(cache) - 1:  # nothing reads the last layer's result
                return None
            settings = config.attention_scale, config.windows[layer], config.attention_cap
            no_outputs = cache[layer, :, :, :0]
            return kernels.attend_causal(query, cache[layer], no_outputs, context, *settings)

        self._model(tokens, shared + places, attend)


@dataclass(frozen=True)
class Prompts:
    """A batch's, as the model has read them."""

    model: LanguageModel
    kernels: Kernels
    cache: Tensor  # [L,2,G,P,E], in the kernels' own layout
    spans: Tensor  # [B,3]: the shared length, and the first slot and the length of the rest
    last_tokens: Tensor  # [B]

    def select(self, places: Sequence[int]) -> "Prompts":
        rows = self.spans.new_tensor(places)
        return replace(self, spans=self.spans[rows], last_tokens=self.last_tokens[rows])

    def stepper(self, normalise: bool) -> "PromptStepper":
        return PromptStepper(self, normalise)

    def run(
        self,
        tokens: Tensor,  # [N]
        owners: Tensor,  # [N]: their prompts
        positions: Tensor,  # [N], in their outputs
        ancestry: Tensor,  # [N,T]: the slots of those outputs, with the rows' own at `positions`
        outputs: Tensor,  # [L,2,G,M,E]
    ) -> Tensor:
        """-> the logits [N,V]"""
        config, spans = self.model.config, self.spans[owners]
        context = Context(torch.cat([spans, positions[:, None] + 1], 1), ancestry)
        slots = ancestry.gather(1, positions[:, None])[:, 0]

        def attend(layer: int, query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            pool = outputs[layer]
            pool.index_copy_(2, slots, torch.stack([keys, values]).transpose(1, 2))
            settings = config.attention_scale, config.windows[layer], config.attention_cap
            return self.kernels.attend_causal(query, self.cache[layer], pool, context, *settings)

        tokens = tokens.where(positions > 0, self.last_tokens[owners])
        hidden = self.model(tokens, spans[:, 0] + spans[:, 2] + positions, attend)
        return self.model.logits(hidden)

    @running_the_model()
    def teacher_force(self, sequences: Sequence[list[int]]) -> list[float]:
        tokens, mask = padded(sequences, 0, self.cache.device)
        mask = mask[:, 1:]
        inputs, wanted = tokens[:, :-1][mask], tokens[:, 1:][mask]
        owners, positions = mask.nonzero().unbind(1)
        slots = mask.flatten().cumsum(0).view_as(mask) - 1
        outputs, found = _new_cache(self.model, len(inputs)), []
        size = _rows_at_once(mask) // 2  # since each row has logits
        for rows in torch.arange(len(inputs), device=mask.device).split(size):
            ancestry = slots[owners[rows]]
            logits = self.run(inputs[rows], owners[rows], positions[rows], ancestry, outputs)
            found.append(self.kernels.log_softmax(logits).gather(1, wanted[rows, None])[:, 0])
        return torch.cat(found).tolist()


class PromptStepper(TensorStepper):
    """Runs the live rows alone, and gives them the slots that no hypothesis needs any more."""

    def __init__(self, prompts: Prompts, normalise: bool) -> None:
        super().__init__(normalise, prompts.kernels)
        self._prompts, self._cache = prompts, _new_cache(prompts.model, 0)
        self._ancestry = prompts.spans[:, :0]

    def logits(self, rows: Rows, previous: Tensor) -> Tensor:
        extend, old = self._kernels.extend_ancestry, self._cache
        while (ancestry := extend(self._ancestry, previous, self._cache.size(3))) is None:
            self._cache = _new_cache(self._prompts.model, 2 * old.size(3) + 8 * len(previous))
            self._cache[:, :, :, : old.size(3)] = old
        self._ancestry = ancestry
        return self._prompts.run(rows.tokens, rows.owners, rows.positions, ancestry, self._cache)


class FixedPromptStepper:
    """As `FixedStepper`."""

    def __init__(self, prompts: Prompts, sizes: Buckets, arena: Tensor, normalise: bool) -> None:
        config = prompts.model.config
        used = arena[: self.arena_size(prompts.model, sizes)]
        shape = len(config.windows), 2, config.groups, -1, config.head_width
        cache, outputs = used.tensor_split([sizes.prompts * config.slot_size])
        cache, self._outputs = cache.view(shape), outputs.view(shape)
        cache.copy_(pad(prompts.cache, (0, 0, 0, sizes.prompts - prompts.cache.size(3))))
        self._prompts, self._normalise = replace(prompts, cache=cache), normalise
        self._ancestry = FixedAncestry(sizes, arena.device)

    @staticmethod
    def arena_size(model: LanguageModel, sizes: Buckets) -> int:
        slots = sizes.prompts + sizes.sentences * sizes.beams * sizes.target
        return slots * model.config.slot_size

    def step(self, rows: Rows) -> Tensor:
        (ancestry, _), prompts = self._ancestry.extend(rows), self._prompts
        logits = prompts.run(rows.tokens, rows.owners, rows.positions, ancestry, self._outputs)
        return prompts.kernels.log_softmax(logits) if self._normalise else logits.float()

    def attention(self) -> Tensor:
        raise TypeError("a language model has no attention to a source")
