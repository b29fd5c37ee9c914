"""What the search asks of a model, and how it drives one.

Shapes: B sentences, K beams, N rows, S source tokens, V vocabulary. Every tensor is batch-first.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol, cast

import torch
from torch import Tensor

from beamcli.errors import ModelError, RunError, last_line


class Model(Protocol):
    def encode(self, source: Tensor, mask: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """source [B,S], mask [B,S] true at real tokens -> read-only memory, initial state."""

    def step(
        self, tokens: Tensor, position: Tensor, memory: list[Tensor], state: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """The last tokens [N] and their position [N] -> logits [N,V], next state."""


class BeamModel(Model, Protocol):
    """A model that keeps one row of memory and state per sentence, and follows the beams itself."""

    def step_beams(
        self,
        tokens: Tensor,  # [B,K]
        parents: Tensor,  # [B,K]: the beam of the previous step that each one extends
        position: Tensor,  # [B]
        memory: list[Tensor],
        state: list[Tensor],
    ) -> tuple[Tensor, list[Tensor]]:
        """-> logits [B,K,V], next state."""


class Stepper(Protocol):
    """One search's pass through the decoder."""

    def step(self, tokens: Tensor, parents: Tensor, position: int) -> Tensor:
        """tokens [B,K], parents [B,K] -> logits [B,K,V]. K is 1 at position 0."""

    def keep(self, sentences: Tensor) -> None:
        """Drop all sentences but these."""


@contextmanager
def _running_the_model() -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except Exception as error:  # a model is a program, and may raise anything
        raise RunError(f"the model failed: {last_line(error)}") from error


def _check_logits(logits: Tensor, rows: torch.Size) -> None:
    if logits.shape[:-1] != rows:
        raise ModelError(
            f"the model breaks its contract: for tokens of shape {list(rows)} it returned logits "
            f"of shape {list(logits.shape)}, not one row of logits for each"
        )


@_running_the_model()
def encode(model: Model, source: Tensor, mask: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    memory, state = model.encode(source, mask)
    if any(tensor.shape[:1] != source.shape[:1] for tensor in memory + state):
        raise ModelError("the model breaks its contract: `encode` must return batch-first tensors")
    return memory, state


def start_stepper(model: Model, memory: list[Tensor], state: list[Tensor]) -> Stepper:
    # A model may update its state in place, and one encoding can serve several searches.
    state = [tensor.clone() for tensor in state]
    if hasattr(model, "step_beams"):
        return _SentenceStepper(cast(BeamModel, model), memory, state)
    return _RowStepper(model, memory, state)


class _SentenceStepper:
    def __init__(self, model: BeamModel, memory: list[Tensor], state: list[Tensor]) -> None:
        self._model, self._memory, self._state = model, memory, state

    @_running_the_model()
    def step(self, tokens: Tensor, parents: Tensor, position: int) -> Tensor:
        positions = tokens.new_full([len(tokens)], position)
        logits, self._state = self._model.step_beams(
            tokens, parents, positions, self._memory, self._state
        )
        _check_logits(logits, tokens.shape)
        return logits

    def keep(self, sentences: Tensor) -> None:
        self._memory = _select(self._memory, sentences)
        self._state = _select(self._state, sentences)


class _RowStepper:
    """Gives a plain model one row per beam, by repeating its memory and reordering its state."""

    def __init__(self, model: Model, memory: list[Tensor], state: list[Tensor]) -> None:
        self._model, self._memory, self._state = model, memory, state
        self._beams = 1  # rows per sentence in the memory and the state

    @_running_the_model()
    def step(self, tokens: Tensor, parents: Tensor, position: int) -> Tensor:
        batch, beams = tokens.shape
        first_rows = torch.arange(batch, device=tokens.device)[:, None] * self._beams
        rows = (first_rows + parents).flatten()
        if beams != self._beams:  # otherwise a sentence's rows of memory are all alike
            self._memory, self._beams = _select(self._memory, rows), beams
        logits, self._state = self._model.step(
            tokens.flatten(),
            torch.full_like(rows, position),
            self._memory,
            _select(self._state, rows),
        )
        _check_logits(logits, rows.shape)
        return logits.unflatten(0, (batch, beams))

    def keep(self, sentences: Tensor) -> None:
        beams = torch.arange(self._beams, device=sentences.device)
        rows = (sentences[:, None] * self._beams + beams).flatten()
        self._memory, self._state = _select(self._memory, rows), _select(self._state, rows)


def _select(tensors: list[Tensor], rows: Tensor) -> list[Tensor]:
    return [tensor.index_select(0, rows) for tensor in tensors]
