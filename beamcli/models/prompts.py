"""Running a language model: its prompts are read once, and all their beams attend to them.

A batch's prompts lie in one read-only cache: first the start that they have in common, then the
rest of each. The outputs have a pool of slots, as in slots.py. A prompt's last token is left for
the first step, where it takes the start token's place.

Shapes: B prompts, K beams, N rows, T output tokens, L layers, G groups of heads, P and M slots,
E head width, V vocabulary.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import accumulate
from threading import Lock

import torch
from torch import Tensor
from torch.nn.functional import pad

from beamcli.kernels.arrays import as_tensor
from beamcli.kernels.plain import KEY_BLOCK, Context, Kernels
from beamcli.models.language_model import LanguageModel
from beamcli.models.slots import Buckets, FixedAncestry
from beamcli.models.steppers import TensorStepper, padded
from beamcli.models.stepping import Numbers, Rows, common_length, running_the_model


def _in_blocks(count: int) -> int:
    return -(-count // KEY_BLOCK) * KEY_BLOCK


def _new_cache(model: LanguageModel, slots: int) -> Tensor:
    """[L,2,G,slots,E]. Slots that are never written take no memory on a CPU."""
    config = model.config
    return model.scale.new_empty(len(config.windows), 2, config.groups, slots, config.head_width)


def _rows_at_once(tensor: Tensor) -> int:
    return 384 if tensor.is_cpu else 4096  # a CPU's activations then stay in its cache


class PromptReader:
    """It keeps the last batch's common start, which the next batch is likely to have too."""

    def __init__(self, model: LanguageModel) -> None:
        self._model, self._lock = model, Lock()
        self._kept: tuple[list[int], Tensor] = [], _new_cache(model, 0)

    @running_the_model()
    def read(self, prompts: Sequence[list[int]], kernels: Kernels) -> "Prompts":
        shared = common_length([ids[:-1] for ids in prompts])
        rests = [ids[shared:-1] for ids in prompts]
        *starts, size = accumulate(map(_in_blocks, map(len, rests)), initial=_in_blocks(shared))
        cache, start = _new_cache(self._model, size), prompts[0][:shared]
        # A lone prompt is all start, and no other batch should wait for it.
        with self._lock if len(prompts) > 1 else nullcontext():
            kept_ids, kept = self._kept
            known = common_length([start, kept_ids])
            cache[:, :, :, : _in_blocks(known)] = kept[:, :, :, : _in_blocks(known)]
            self._fill(cache, kernels, [(start[at], 0, 0, at) for at in range(known, shared)])
            if known < shared:
                self._kept = start, cache
        runs = list(zip(starts, rests, strict=True))
        rows = [(token, shared, first, at) for first, ids in runs for at, token in enumerate(ids)]
        self._fill(cache, kernels, rows)
        spans = torch.tensor(
            [(shared, first, len(ids)) for first, ids in runs], device=cache.device
        )
        last_tokens = spans.new_tensor([ids[-1] for ids in prompts])
        return Prompts(self._model, kernels, cache, spans, last_tokens)

    def _fill(self, cache: Tensor, kernels: Kernels, rows: list[tuple[int, int, int, int]]) -> None:
        """A row is a token, the shared length, its run's first slot, and its place in the run."""
        for first in range(0, len(rows), size := _rows_at_once(cache)):
            columns = torch.tensor(rows[first : first + size], device=cache.device).unbind(1)
            self._fill_piece(cache, kernels, *columns)

    def _fill_piece(self, cache: Tensor, kernels: Kernels, *columns: Tensor) -> None:
        (tokens, shared, starts, places), config = columns, self._model.config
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
    output: Callable[[Tensor], Numbers] | None = None  # in place of the model's output layer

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
        return self.model.logits(hidden, self.output and self._previewed)

    def _previewed(self, states: Tensor) -> Tensor:
        assert self.output
        return as_tensor(self.output(states.contiguous()))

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
