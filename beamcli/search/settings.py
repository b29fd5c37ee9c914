"""What a search is given besides the model."""

from dataclasses import dataclass

from beamcli.options import StopRule
from beamcli.search.methods import Method


@dataclass(frozen=True, kw_only=True)
class SearchSettings:
    beam: int
    n_best: int
    method: Method
    stop: StopRule
    start_id: int
    end_id: int
    forbidden_ids: tuple[int, ...] = ()
