"""What the search asks of a model, and how it drives one.

Shapes: B sentences, K beams, N rows, S source tokens, D width, V vocabulary.
Every tensor is batch-first.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import torch
from torch import Tensor

from beamcli.errors import ModelError, RunError, last_line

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


class Stepper(Protocol):
    """One search's pass through the decoder."""

    def step(self, tokens: Tensor, parents: Tensor, rows: Tensor, position: int) -> Tensor:
        """As `step_beams` -> float32 log-probabilities [N,V]. K is 1 at first, and may change."""

    def attention(self) -> Tensor:
        """The last step's weights on the source, [B,K,S] in float32."""

    def keep(self, sentences: Tensor) -> None:
        """Drop all sentences but these."""


@contextmanager
def running_the_model() -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except Exception as error:  # a model is a program, and may raise anything
        raise RunError(f"the model failed: {last_line(error)}") from error


def _logprobs(logits: Tensor, rows: Tensor, normalise: bool) -> Tensor:
    if logits.shape[:-1] != rows.shape:
        raise ModelError(
            f"the model breaks its contract: for {len(rows)} tokens it returned logits "
            f"of shape {list(logits.shape)}, not one row of logits for each"
        )
    return logits.log_softmax(1, dtype=torch.float32) if normalise else logits.float()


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


def start_stepper(
    model: Model, memory: list[Tensor], state: list[Tensor], normalise: bool = True
) -> Stepper:
    """Unless it is to `normalise`, its steps give logits."""
    # A model may update its state in place, and one encoding can serve several searches.
    state = [tensor.clone() for tensor in state]
    if hasattr(model, "step_beams"):
        return _SentenceStepper(model, memory, state, normalise)
    return _RowStepper(model, memory, state, normalise)


class _SentenceStepper:
    def __init__(
        self, model: Model, memory: list[Tensor], state: list[Tensor], normalise: bool
    ) -> None:
        self._model, self._memory, self._state, self._normalise = model, memory, state, normalise

    @running_the_model()
    def step(self, tokens: Tensor, parents: Tensor, rows: Tensor, position: int) -> Tensor:
        positions = tokens.new_full([len(tokens)], position)
        logits, self._state = self._model.step_beams(
            tokens, parents, rows, positions, self._memory, self._state
        )
        return _logprobs(logits, rows, self._normalise)

    @running_the_model()
    def attention(self) -> Tensor:
        return self._model.attention(self._memory, self._state).float()

    def keep(self, sentences: Tensor) -> None:
        self._memory = select_rows(self._memory, sentences)
        self._state = select_rows(self._state, sentences)


class _RowStepper:
    """Gives a plain model one row per live beam: repeats its memory and reorders its state."""

    def __init__(
        self, model: Model, memory: list[Tensor], state: list[Tensor], normalise: bool
    ) -> None:
        self._model, self._memory, self._state, self._normalise = model, memory, state, normalise
        self._row_of: Tensor | None = None  # [B,K]: each beam's row of memory and state
        self._owners: Tensor | None = None  # [N]: each row's sentence, until a sentence leaves

    @running_the_model()
    def step(self, tokens: Tensor, parents: Tensor, rows: Tensor, position: int) -> Tensor:
        owners = rows // tokens.size(1)
        if self._row_of is not None:
            previous = self._row_of.gather(1, parents).flatten()[rows]
            self._state = select_rows(self._state, previous)
            # A sentence's rows of memory are all alike, so a mere reordering leaves them.
            if self._owners is None or not torch.equal(owners, self._owners):
                self._memory = select_rows(self._memory, previous)
        numbers = torch.arange(len(rows), device=rows.device)
        self._row_of, self._owners = torch.zeros_like(tokens).put_(rows, numbers), owners
        logits, self._state = self._model.step(
            tokens.take(rows), torch.full_like(rows, position), self._memory, self._state
        )
        return _logprobs(logits, rows, self._normalise)

    @running_the_model()
    def attention(self) -> Tensor:
        weights = self._model.attention(self._memory, self._state)
        return weights.flatten(1).float()[self._row_of]

    def keep(self, sentences: Tensor) -> None:
        assert self._row_of is not None
        self._row_of, self._owners = self._row_of[sentences], None


def select_rows(tensors: list[Tensor], rows: Tensor) -> list[Tensor]:
    return [tensor.index_select(0, rows) for tensor in tensors]
