"""The ordinary step loop: dead beams and finished sentences leave the batch at once."""

from collections.abc import Callable
from itertools import count

import torch

from beamcli.models.contract import Stepper
from beamcli.search.layout import Layout
from beamcli.search.settings import SearchSettings
from beamcli.search.state import Sentences
from beamcli.search.step import Rankings, Search, Searched
from beamcli.search.strategies import Strategy


def beam_search(
    stepper: Stepper,
    settings: SearchSettings,
    strategy: Strategy,
    sentences: Sentences,
    rankings: Rankings,
    before_step: Callable[[], None] = lambda: None,
) -> list[Searched]:
    """Search once for all rankings. `before_step` may raise to abandon the search."""
    device, groups = sentences.rows.device, settings.groups
    search = Search(settings, strategy, sentences, rankings, int(sentences.caps.max()))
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
