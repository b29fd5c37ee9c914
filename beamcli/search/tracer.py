"""Watching the search of one sentence. It changes nothing, and other searches have no tracer.

Shapes: G groups, K beams of a group, C candidates, V vocabulary.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from beamcli.options import StopRule
from beamcli.search.candidates import Candidates
from beamcli.search.state import Step
from beamcli.search.strategies import Frontier
from beamcli.search.trace import ENDED, Exit, Node, Reason, Spellings, Stop, Trace

_MOST_CLAIMS = 32  # of one beam, since thousands of tokens may complete a stop text
SPELLINGS_AT_ONCE = 4
_HOPELESS = 10.0  # nats behind the best spelling


@dataclass
class _Claim:
    """A next token of the reference, in a beam that holds the tokens before it."""

    ids: tuple[int, ...]  # up to that token
    state: int  # after it
    beam: int
    total: float
    running: float
    rank: int
    floor: float  # of pruning


class Tracer:
    def __init__(self, reference: Spellings, stop: StopRule) -> None:
        self.trace, self._reference, self._stop = Trace(followed=reference.usual), reference, stop
        self.bonuses: list[float] = []  # what each step's best candidate got for ending there
        self._beams: dict[int, list[int | None]] = {}  # each group's live nodes
        self._offered: dict[tuple[int, int, int], int] = {}  # by group, beam and token
        self._claims: dict[int, list[_Claim]] = {}
        self._exits: dict[tuple[int, ...], Exit] = {}  # of each start of a spelling
        self._decided: dict[int, int] = {}
        self._scores = torch.empty(0)

    def offered(
        self, frontier: Frontier, candidates: Candidates, floors: Tensor, penalised: Tensor
    ) -> None:
        """Some groups' candidates [G,C] before pruning, and the scores [G,K,V] they came from."""
        step, nodes = int(frontier.position) + 1, self.trace.nodes
        columns = (*candidates, floors.expand_as(candidates.totals))
        for index, group in enumerate(frontier.sentences.rows.tolist()):
            beams = self._beams.setdefault(group, [None])
            for total, running, beam, token, logprob, floor in zip(
                *(column[index].tolist() for column in columns), strict=True
            ):
                if math.isfinite(total):
                    self._offered[group, beam, token] = len(nodes)
                    figures = logprob, total, total - running
                    nodes.append(Node(beams[beam], step, group, token, *figures, "dropped"))
                    nodes[-1].fate = "pruned" if total < floor else "dropped"
            if self._reference:
                sums = frontier.live.running[index, :, None] + penalised[index]
                floor = float(floors[index].amin())
                self._claims[group] = list(self._claimed(frontier, index, beams, sums, floor))

    def _claimed(
        self, frontier: Frontier, index: int, beams: list[int | None], sums: Tensor, floor: float
    ) -> Iterator[_Claim]:
        for beam, held in enumerate(map(self.trace.ids, beams)):
            edges = self._reference.after(held)
            totals = _totals(frontier, index, beam, list(edges))
            for token in sorted(edges, key=lambda token: -totals[token])[:_MOST_CLAIMS]:
                running, rank = float(sums[beam, token]), int((sums > sums[beam, token]).sum()) + 1
                yield _Claim(
                    (*held, token), edges[token], beam, totals[token], running, rank, floor
                )

    def settle_on(self, ids: tuple[int, ...]) -> None:
        """Take this spelling for the reference's. Its exit is in the group that got furthest."""
        starts = (self._exits.get(ids[:length]) for length in range(len(ids), 0, -1))
        self.trace.reference_ids, self.trace.exit = ids, next(filter(None, starts), None)

    def scored(self, scores: Tensor, bonus: Tensor | float) -> None:
        """What the top candidates [G,K] score if they end here."""
        self._scores = scores
        self.bonuses.append(float(torch.as_tensor(bonus).flatten()[0]))

    def settled(self, step: Step, is_lone: bool, decided: Tensor, complete: Tensor) -> None:
        length, nodes = int(step.length), self.trace.nodes
        for group, old in self._beams.items():
            if not old:
                continue
            ended = self._places(group, step.top, step.ends[group])
            for place, score in zip(
                ended, self._scores[group][step.ends[group]].tolist(), strict=True
            ):
                nodes[place].fate, nodes[place].score = "ended", score
            kept = [] if is_lone and ended else self._places(group, step.survivors)
            for place in kept:
                nodes[place].fate = "kept"
            if decided[group]:
                self._decided.setdefault(group, length)
            for claim in self._claims.get(group, ()):
                self._follow(claim, group, step, old, bool(complete[group]))
            self._beams[group] = [] if complete[group] else [*kept]
            if complete[group]:
                decided_at = self._decided.get(group)
                reason: str = self._stop if decided_at else "exhausted"
                if length == step.sentences.caps[group] and decided_at in (None, length):
                    reason = "cap"
                elif is_lone and ended:
                    reason = "greedy"
                self.trace.stops.append(Stop(group, length, reason, decided_at))
        self._offered, self._claims = {}, {}

    def _places(self, group: int, chosen: Candidates, among: Tensor | None = None) -> list[int]:
        among = chosen.totals[group].isfinite() if among is None else among
        pairs = zip(
            chosen.parents[group][among].tolist(), chosen.tokens[group][among].tolist(), strict=True
        )
        return [self._offered[group, beam, token] for beam, token in pairs]

    def _follow(
        self, claim: _Claim, group: int, step: Step, old: list[int | None], stops: bool
    ) -> None:
        length, is_end = int(step.length), claim.state == ENDED
        place = self._offered.get((group, claim.beam, claim.ids[-1]))
        fate = None if place is None else self.trace.nodes[place].fate
        if fate == "kept" and not stops:
            return
        reason: Reason
        gap = None
        is_whole = is_end or (fate == "ended" and claim.state >= self._reference.complete)
        if length == step.sentences.caps[group] and not is_whole:
            reason = "capped"
        elif fate in ("kept", "ended"):
            reason = "stopped" if fate == "kept" else "ended"
        elif not math.isfinite(claim.total):
            reason = "forbidden"
        elif claim.total < claim.floor and claim.rank <= step.top.totals.size(1):
            reason, gap = "pruned", claim.floor - claim.total
        else:
            # An end must be among the top candidates, and any other token among the survivors.
            is_end |= step.top.totals.size(1) == 1
            rivals = (step.top if is_end else step.survivors).running[group]
            rivals = rivals[rivals.isfinite()]
            reason, gap = "dropped", float(rivals.min()) - claim.running if len(rivals) else None
        found = Exit(length, reason, old[claim.beam] if place is None else place)
        if gap is not None:
            found.gap, found.rank = gap, claim.rank
        if reason == "ended" or claim.ids not in self._exits:
            self._exits[claim.ids] = found


@dataclass(frozen=True)
class Following:
    """A strategy that writes only the reference, if the rules let it, to learn what that scores.

    It keeps the usual spelling, and the likeliest few others.
    """

    reference: Spellings

    def choose(self, frontier: Frontier) -> Candidates:
        position, live, reference = int(frontier.position), frontier.live, self.reference
        is_last, ways = position + 1 >= frontier.sentences.caps[0], []
        for beam, held in enumerate(live.ids[0, :, :position].tolist()):
            edges = reference.after(held)
            tokens = [
                t for t, to in edges.items() if not (is_last and 0 <= to < reference.complete)
            ]
            for token, total in _totals(frontier, 0, beam, tokens).items():
                if math.isfinite(total):
                    is_usual = (*held, token) == reference.usual[: position + 1]
                    ways.append((is_usual, total, beam, token))
        floor = max((total for _, total, _, _ in ways), default=0) - _HOPELESS
        best = sorted(ways, reverse=True)[:SPELLINGS_AT_ONCE]
        kept = sorted((way[1:] for way in best if way[0] or way[1] >= floor), reverse=True)
        kept += [(-math.inf, 0, 0)] * (SPELLINGS_AT_ONCE - len(kept))
        totals = live.totals.new_tensor([[total for total, _, _ in kept]])
        parents, chosen = (live.ids.new_tensor([[way[at] for way in kept]]) for at in (1, 2))
        logprobs = frontier.logprobs[frontier.row_of.gather(1, parents), chosen]
        return Candidates(totals, totals, parents, chosen, logprobs)


def _totals(frontier: Frontier, group: int, beam: int, tokens: list[int]) -> dict[int, float]:
    """Of one beam, after each of these tokens."""
    if not tokens:
        return {}
    scores = frontier.scores[frontier.row_of[group, beam]][tokens]
    return dict(zip(tokens, (frontier.live.totals[group, beam] + scores).tolist(), strict=True))
