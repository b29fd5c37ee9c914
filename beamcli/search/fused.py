"""A plain beam search on a CPU, with each step's choice in one call to C.

step.py is its specification, and runs whatever needs more: rules, terms, groups or a bonus.

Shapes: B sentences, K beams, R room for an output's tokens.
"""

import math
from collections.abc import Callable
from ctypes import c_float, c_int32, c_int64
from itertools import count
from typing import get_args

import torch
from torch import Tensor

from beamcli.kernels import structs
from beamcli.kernels.cpu import CpuKernels, address
from beamcli.options import StopRule
from beamcli.results import END_STEPS, Hypothesis
from beamcli.search.settings import SearchSettings
from beamcli.search.state import Sentences
from beamcli.search.step import Rankings, Searched
from beamcli.search.strategies import Beam, Strategy

# Each row's token, its parent's row in the last step, and its sentence; then the position
StepRows = Callable[[Tensor, Tensor, Tensor, int], Tensor]  # -> log-probabilities [N,V]
_STOPS = get_args(StopRule)


def is_plain(settings: SearchSettings, strategy: Strategy, rankings: Rankings) -> bool:
    """Whether C can run this search, for sentences that have no prefix and no terms."""
    method = rankings[0][0].method
    extras = settings.rules, settings.spelling, settings.margin is not None, settings.free_end
    return (
        isinstance(strategy, Beam)
        and len(rankings) == 1
        and not (any(extras) or method.needs_a_beam or method.coverage_weight)
    )


def fused_search(
    step_rows: StepRows,
    kernels: CpuKernels,
    settings: SearchSettings,
    sentences: Sentences,
    rankings: Rankings,
    before_step: Callable[[], None] = lambda: None,
) -> list[Searched]:
    """As `beam_search`, for a built-in method."""
    ((ranking, expected),) = rankings
    caps, beam, size = sentences.caps.int().tolist(), settings.beam, ranking.n_best
    batch, room, expected = len(caps), max(caps), expected.float()[:, None]
    lengths = torch.arange(room + 2.0).repeat(batch, 1)
    lengths[:, :1] = expected
    offsets = ranking.method.score(torch.zeros_like(lengths), lengths, expected)
    # In doubles, since the last bit of a float's power depends on its place in the tensor
    divisors = ranking.method.divisor(lengths.double()).float()

    states, beams = (structs.Sentence * batch)(), (structs.Beam * (batch * beam))()
    for row, (state, cap, length) in enumerate(zip(states, caps, expected.tolist(), strict=True)):
        state.cap, state.live, state.first_row = cap, 1, row
        state.expected, state.best_finished = length[0], -math.inf
    lists = (structs.Finished * (batch * size))()
    nodes = torch.empty(batch, 2 * beam * room, 3, dtype=torch.int32)
    tokens, parents, owners = torch.arange(batch * beam).repeat(3, 1)
    forbidden = settings.forbidden_ids
    search = structs.Search(
        *(batch, beam, size, room, _STOPS.index(ranking.stop), settings.end_id),
        *(settings.cut_at_cap, len(forbidden)),
        math.inf if settings.prune is None else settings.prune,
        *((c_int64 * len(forbidden))(*forbidden), address(divisors), address(offsets)),
        *(states, beams, lists, *map(Tensor.data_ptr, (nodes, tokens, parents, owners))),
    )

    rows, lead = batch, len(settings.lead_ids)
    for position, token in enumerate(settings.lead_ids):
        step_rows(tokens[:rows].fill_(token), parents[:rows], owners[:rows], position)
    tokens.fill_(settings.start_id)
    for position in count(lead):
        before_step()
        logprobs = step_rows(tokens[:rows], parents[:rows], owners[:rows], position)
        if position == lead and max((settings.end_id, *forbidden)) >= logprobs.size(1):
            raise IndexError("a special token is beyond the model's output layer")
        rows = kernels.library.advance(search, address(logprobs), logprobs.size(1))
        del logprobs  # free the largest tensor before the next step's is made
        if not rows:
            break

    ids, logprobs_of_ids = (c_int32 * room)(), (c_float * room)()

    def hypothesis(row: int, rank: int) -> Hypothesis:
        entry = lists[row * size + rank]
        kernels.library.trace(search, row, entry, ids, logprobs_of_ids)
        path = ids[: entry.length], logprobs_of_ids[: entry.length]
        return Hypothesis.of_tokens(entry.score, entry.total, *path, entry.length != caps[row])

    return [
        Searched(
            [[hypothesis(row, rank) for rank in range(0 if state.has_failed else state.listed)]],
            state.end_steps[: min(state.finished, END_STEPS)],
        )
        for row, state in enumerate(states)
    ]
