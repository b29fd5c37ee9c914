"""What a model, or each model of an ensemble, has made of a batch of sources."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor

from beamcli.engine.placement import PlacedModel
from beamcli.models import contract
from beamcli.models.contract import Stepper, select_rows
from beamcli.models.steppers import Ensemble, Primed, mean_probability
from beamcli.search.loop import beam_search
from beamcli.search.settings import SearchSettings
from beamcli.search.state import Sentences
from beamcli.search.step import Rankings, Searched
from beamcli.search.strategies import Strategy


class _Member(NamedTuple):
    model: PlacedModel
    memory: list[Tensor]
    state: list[Tensor]


class Encoding(NamedTuple):
    members: list[_Member]

    @staticmethod
    def of(models: Sequence[PlacedModel], source: Tensor, mask: Tensor) -> "Encoding":
        return Encoding(
            [_Member(one, *contract.encode(one.module, source, mask)) for one in models]
        )

    def select(self, rows: Tensor) -> "Encoding":
        return Encoding(
            [
                _Member(model, select_rows(memory, rows), select_rows(state, rows))
                for model, memory, state in self.members
            ]
        )

    def states(self, mask: Tensor) -> Tensor:
        """The first encoder's, [B,S,D]."""
        model, memory, _ = self.members[0]
        return contract.encoder_states(model.module, memory, mask)

    def start_stepper(self, lead_ids: Sequence[int]) -> Stepper:
        each = [model.start_stepper(memory, state) for model, memory, state in self.members]
        return Primed(Ensemble(each) if len(each) > 1 else each[0], lead_ids)

    @property
    def can_teacher_force(self) -> bool:
        return all(hasattr(model.module, "teacher_force") for model, _, _ in self.members)

    def teacher_force(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return mean_probability(
            [
                contract.teacher_force(model.module, tokens, mask, memory, state)
                for model, memory, state in self.members
            ]
        )

    def search(
        self,
        settings: SearchSettings,
        strategy: Strategy,
        sentences: Sentences,
        rankings: Rankings,
        before_step: Callable[[], None],
    ) -> list[Searched]:
        arguments = settings, strategy, sentences, rankings, before_step
        (model, memory, _), *others = self.members
        if model.graphs and not others and (answers := model.graphs.search(memory, *arguments)):
            return answers
        return beam_search(self.start_stepper(settings.lead_ids), *arguments)
