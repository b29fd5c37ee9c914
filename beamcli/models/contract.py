"""What the search asks of a model, and how it drives one.

Shapes: B sentences, K beams, N rows, S source tokens, D width, V vocabulary.
Every tensor is batch-first.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch
from torch import Tensor

from beamcli.errors import ModelError
from beamcli.models.attention import chosen, of_transformer, step_by_step
from beamcli.models.steppers import TensorStepper, padded
from beamcli.models.stepping import Rows, Stepper, running_the_model
from beamcli.models.transformer import Transformer

REQUIRED_METHODS = ("encode", "step")
OPTIONAL_METHODS = ("step_beams", "attention", "encoder_states", "embeddings", "teacher_force")


class Model(Protocol):
    """The methods after `encode` and `step` are optional."""

    def encode(self, source: Tensor, mask: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """source [B,S], mask [B,S] true at real tokens -> read-only memory, initial state."""

    def step(
        self, tokens: Tensor, position: Tensor, memory: list[Tensor], state: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """The last tokens [N] and their position [N] -> logits [N,V], next state."""

    def step_beams(
        self,
        tokens: Tensor,  # [B,K]
        parents: Tensor,  # [B,K]: the beam of the previous step that each one extends
        rows: Tensor,  # [N]: the places among the B x K beams that hold a hypothesis, ascending
        position: Tensor,  # [B]
        memory: list[Tensor],
        state: list[Tensor],
    ) -> tuple[Tensor, list[Tensor]]:
        """As `step`, but memory and state keep one row per sentence."""

    def attention(self, memory: list[Tensor], state: list[Tensor]) -> Tensor:
        """The weights of the step that gave `state`: [N,S], or [B,K,S] after `step_beams`."""

    def encoder_states(self, memory: list[Tensor]) -> Tensor:
        """-> [B,S,D]"""

    def embeddings(self) -> Tensor:
        """The target tokens' vectors, [V,D]."""

    def teacher_force(
        self,
        inputs: Tensor,  # [N,T]: the start token, then each output but the last
        outputs: Tensor,  # [N,T]
        mask: Tensor,  # [N,T]
        memory: list[Tensor],
        state: list[Tensor],
    ) -> Tensor:
        """All steps at once -> the log-probabilities of `outputs[mask]`."""


@running_the_model()
def encode(model: Model, source: Tensor, mask: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    memory, state = model.encode(source, mask)
    if any(tensor.shape[:1] != source.shape[:1] for tensor in memory + state):
        raise ModelError("the model breaks its contract: `encode` must return batch-first tensors")
    return memory, state


@running_the_model()
def encoder_states(model: Model, memory: list[Tensor], mask: Tensor) -> Tensor:
    states = model.encoder_states(memory)
    if states.shape[:-1] != mask.shape:
        raise ModelError("the model breaks its contract: `encoder_states` must return [B,S,D]")
    return states.float()


@running_the_model()
def embeddings(model: Model) -> Tensor:
    table = model.embeddings().detach()
    if table.dim() != 2:
        raise ModelError("the model breaks its contract: `embeddings` must return [V,D]")
    return table


@running_the_model()
def teacher_force(
    model: Model, tokens: Tensor, mask: Tensor, memory: list[Tensor], state: list[Tensor]
) -> Tensor:
    """tokens [N,T+1] begin with the start token."""
    inputs, outputs = tokens[:, :-1], tokens[:, 1:]
    logprobs = model.teacher_force(inputs, outputs, mask, memory, state)
    if logprobs.shape != outputs[mask].shape:
        raise ModelError(
            "the model breaks its contract: `teacher_force` must return one log-probability "
            "for each output that the mask marks"
        )
    return logprobs.float()


@dataclass(frozen=True)
class EncodedSources:
    model: Any
    memory: list[Tensor]
    state: list[Tensor]
    device: torch.device

    def select(self, places: Sequence[int]) -> "EncodedSources":
        rows = torch.tensor(places, device=self.device)
        memory, state = (select_rows(tensors, rows) for tensors in (self.memory, self.state))
        return replace(self, memory=memory, state=state)

    def stepper(self, normalise: bool) -> Stepper:
        return start_stepper(self.model, self.memory, self.state, normalise)

    def teacher_force(self, sequences: Sequence[list[int]]) -> list[float]:
        tokens, mask = padded(sequences, sequences[0][0], self.device)
        return teacher_force(self.model, tokens, mask[:, 1:], self.memory, self.state).tolist()

    def attention(self, sequences: Sequence[list[int]], heads: Sequence[int]) -> list[Any]:
        tokens, _ = padded(sequences, sequences[0][0], self.device)
        if isinstance(self.model, Transformer):
            return chosen(of_transformer(self.model, tokens, self.memory), heads)
        return chosen(step_by_step(self.stepper(False), tokens), heads)


def start_stepper(
    model: Model, memory: list[Tensor], state: list[Tensor], normalise: bool = True
) -> Stepper:
    kind = _SentenceStepper if hasattr(model, "step_beams") else _RowStepper
    # A model may update its state in place, and one encoding can serve several searches.
    return kind(model, memory, [tensor.clone() for tensor in state], normalise)


class _RowStepper(TensorStepper):
    """Gives a plain model one row per live beam: repeats its memory and reorders its state."""

    def __init__(
        self, model: Model, memory: list[Tensor], state: list[Tensor], normalise: bool
    ) -> None:
        super().__init__(normalise)
        self._model, self._memory, self._state = model, memory, state

    def logits(self, rows: Rows, previous: Tensor) -> Tensor:
        self._state = select_rows(self._state, previous)
        if self.has_other_owners(rows):
            self._memory = select_rows(self._memory, previous)
        logits, self._state = self._model.step(
            rows.tokens, rows.positions, self._memory, self._state
        )
        return logits

    @running_the_model()
    def attention(self) -> Tensor:
        return self._model.attention(self._memory, self._state).flatten(1).float()


class _SentenceStepper(_RowStepper):
    """Its model keeps one row for each sentence, and takes the beams as a table [B,K]."""

    _sentences: Tensor | None = None  # those that memory and state still have

    def logits(self, rows: Rows, previous: Tensor) -> Tensor:
        sentences, owners, counts = rows.owners.unique_consecutive(True, True)
        if self._sentences is None or len(sentences) < len(self._sentences):
            is_first = self._sentences is None
            kept = sentences if is_first else torch.searchsorted(self._sentences, sentences)  # type: ignore[arg-type]
            self._memory, self._state = (select_rows(t, kept) for t in (self._memory, self._state))
        self._sentences, firsts, width = sentences, counts.cumsum(0) - counts, int(counts.max())
        self._places = owners * width + torch.arange(len(owners), device=owners.device)
        self._places -= firsts[owners]
        # An empty place follows the best beam, so that it keeps nothing else in the model's cache.
        tokens, parents = (
            column[firsts, None].repeat(1, width).put_(self._places, column) for column in rows[:2]
        )
        logits, self._state = self._model.step_beams(
            tokens, parents, self._places, rows.positions[firsts], self._memory, self._state
        )
        return logits

    @running_the_model()
    def attention(self) -> Tensor:
        return self._model.attention(self._memory, self._state).flatten(0, 1)[self._places].float()


def select_rows(tensors: list[Tensor], rows: Tensor) -> list[Tensor]:
    return [tensor.index_select(0, rows) for tensor in tensors]
