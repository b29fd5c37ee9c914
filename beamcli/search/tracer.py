"""Watching the search of one sentence. It changes nothing, and other searches have no tracer.

Shapes: G groups, K beams of a group, C candidates, V vocabulary.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from beamcli.options import StopRule
from beamcli.search.candidates import Candidates
from beamcli.search.state import Step
from beamcli.search.strategies import Frontier
from beamcli.search.trace import Exit, Node, Reason, Stop, Trace


@dataclass
class _Claim:
    """The reference's next token, in a group that holds the tokens before it."""

    beam: int
    total: float
    running: float
    rank: int
    floor: float  # of pruning


class Tracer:
    def __init__(self, reference: tuple[int, ...], stop: StopRule) -> None:
        self.trace, self._reference, self._stop = Trace(), reference, stop
        self.bonuses: list[float] = []  # what each step's best candidate got for ending there
        self._beams: dict[int, list[int | None]] = {}  # each group's live nodes
        self._offered: dict[tuple[int, int, int], int] = {}  # by group, beam and token
        self._claims: dict[int, _Claim] = {}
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
            held = [self.trace.ids(node) for node in beams] if self._reference else []
            if step <= len(self._reference) and self._reference[: step - 1] in held:
                beam, token = held.index(self._reference[: step - 1]), self._reference[step - 1]
                live, row = frontier.live.keep(index), frontier.row_of[index, beam]  # type: ignore[arg-type]
                sums = live.running[:, None] + penalised[index]
                self._claims[group] = _Claim(
                    beam,
                    float(live.totals[beam] + frontier.scores[row, token]),
                    float(sums[beam, token]),
                    int((sums > sums[beam, token]).sum()) + 1,
                    float(floors[index].amin()),
                )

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
            if group in self._claims:
                self._follow_reference(group, step, old, bool(complete[group]))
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

    def _follow_reference(self, group: int, step: Step, old: list[int | None], stops: bool) -> None:
        claim, length = self._claims[group], int(step.length)
        place = self._offered.get((group, claim.beam, self._reference[length - 1]))
        fate = None if place is None else self.trace.nodes[place].fate
        if fate == "kept" and not stops:
            return
        reason: Reason
        gap = None
        if length == step.sentences.caps[group] and length < len(self._reference):
            reason = "capped"
        elif fate in ("kept", "ended"):
            reason = "stopped" if fate == "kept" else "ended"
        elif not math.isfinite(claim.total):
            reason = "forbidden"
        elif claim.total < claim.floor and claim.rank <= step.top.totals.size(1):
            reason, gap = "pruned", claim.floor - claim.total
        else:
            # An end must be among the top candidates, and any other token among the survivors.
            is_end = length == len(self._reference) or step.top.totals.size(1) == 1
            rivals = (step.top if is_end else step.survivors).running[group]
            rivals = rivals[rivals.isfinite()]
            reason, gap = "dropped", float(rivals.min()) - claim.running if len(rivals) else None
        found = Exit(length, reason, old[claim.beam] if place is None else place)
        if gap is not None:
            found.gap, found.rank = gap, claim.rank
        best = self.trace.exit
        if best is None or (best.reason != "ended" and (length > best.step or reason == "ended")):
            self.trace.exit = found


@dataclass(frozen=True)
class Following:
    """A strategy that writes the given tokens if the rules let it, to learn what they score."""

    ids: tuple[int, ...]

    def choose(self, frontier: Frontier) -> Candidates:
        position, rows = int(frontier.position), frontier.row_of[:, :1]
        tokens = torch.full_like(rows, self.ids[position])
        totals = frontier.live.totals[:, :1] + frontier.scores[rows, tokens]
        return Candidates(
            totals, totals, torch.zeros_like(rows), tokens, frontier.logprobs[rows, tokens]
        )
