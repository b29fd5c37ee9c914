"""The search in fixed shapes, whose step never consults the host and so can be a CUDA graph."""

from dataclasses import replace
from typing import Protocol

import torch
from torch import Tensor

from beamcli.search.layout import Layout
from beamcli.search.settings import SearchSettings
from beamcli.search.state import Sentences
from beamcli.search.step import Rankings, Search
from beamcli.search.strategies import Strategy


class FullStepper(Protocol):
    """As `Stepper`, with a row for each of the B x K beams in every step."""

    def step(self, tokens: Tensor, parents: Tensor, position: Tensor) -> Tensor: ...

    def attention(self) -> Tensor: ...


class FixedSearch:
    def __init__(
        self,
        stepper: FullStepper,
        settings: SearchSettings,
        strategy: Strategy,
        sentences: Sentences,
        rankings: Rankings,
        room: int,
    ) -> None:
        batch, device, size = len(sentences.rows), sentences.rows.device, settings.group_size
        settings = replace(settings, fixed_shapes=True)
        self.search = Search(settings, strategy, sentences, rankings, room)
        self.done = torch.zeros(batch, dtype=torch.bool, device=device)
        self._stepper = stepper
        self._layout = Layout.full(batch, settings.groups, size, settings.start_id, device)

    def step(self) -> None:
        layout = self._layout
        logprobs = self._stepper.step(layout.tokens, layout.parents, self.search.position)
        survivors, done = self.search.advance(logprobs, layout, self._stepper.attention)
        self._layout = layout.follow_in_full(survivors)
        self.done |= done
