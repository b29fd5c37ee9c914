"""The two ways to repeat the step.

In the ordinary loop, dead beams and finished sentences leave the batch at once. In fixed shapes,
the step never consults the host, and so can be a CUDA graph.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Protocol

import torch
from torch import Tensor

from beamcli.models.contract import Stepper
from beamcli.search.layout import Layout
from beamcli.search.settings import SearchSettings
from beamcli.search.state import Sentences
from beamcli.search.step import Rankings, Search, Searched
from beamcli.search.strategies import Strategy
from beamcli.search.tracer import Tracer


def beam_search(
    stepper: Stepper,
    settings: SearchSettings,
    strategy: Strategy,
    sentences: Sentences,
    rankings: Rankings,
    before_step: Callable[[], None] = lambda: None,
    tracer: Tracer | None = None,
) -> list[Searched]:
    """Search once for all rankings. `before_step` may raise to abandon the search."""
    device, groups = sentences.rows.device, settings.groups
    search = Search(settings, strategy, sentences, rankings, int(sentences.caps.max()), tracer)
    layout = Layout.start(len(sentences.rows), groups, settings.start_id, device)
    for position in count():
        before_step()
        logprobs = stepper.step(layout.tokens, layout.parents, layout.rows, position)
        survivors, done = search.advance(logprobs, layout, stepper.attention)
        del logprobs  # free the largest tensor before the next step's is made
        going, places = (~done).nonzero()[:, 0], layout.places
        if len(going) == 0:
            break
        if len(going) < len(done):
            kept = (going[:, None] * groups + torch.arange(groups, device=device)).flatten()
            stepper.keep(going)
            search.keep(kept)
            survivors, places = survivors.keep(kept), places[kept]
        layout = layout.follow(survivors, places)
    return search.results()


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
