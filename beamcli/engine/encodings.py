"""A batch as one model has read it. Each kind of model has its own, with the same methods."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from beamcli.models import contract
from beamcli.models.bridge import BridgeEncoding
from beamcli.models.compiled import CompiledStepper, CompiledTransformer
from beamcli.models.contract import Stepper, select_rows
from beamcli.models.prompts import Prompts


@dataclass(frozen=True)
class EncodedSources:
    """By a model that meets the contract."""

    model: Any
    compiled: CompiledTransformer | None
    memory: list[Tensor]
    state: list[Tensor]

    def select(self, rows: Tensor) -> "EncodedSources":
        memory, state = (select_rows(tensors, rows) for tensors in (self.memory, self.state))
        return replace(self, memory=memory, state=state)

    def stepper(self, normalise: bool) -> Stepper:
        if self.compiled:
            return CompiledStepper(self.compiled, self.memory, normalise)
        return contract.start_stepper(self.model, self.memory, self.state, normalise)

    def teacher_force(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return contract.teacher_force(self.model, tokens, mask, self.memory, self.state)


Encoding = EncodedSources | Prompts | BridgeEncoding
