"""The settings that a sweep tries."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Any

from beamcli.errors import UsageError
from beamcli.options import DecodeOptions, StopRule, as_flags
from beamcli.runtime.plan import unused_options
from beamcli.search.methods import find_method

END_STEPS = 3


@dataclass(frozen=True, kw_only=True)
class Cell:
    method: str
    beam: int
    stop: StopRule
    prune: float | None

    @property
    def series(self) -> str:
        """Its flags but the beam, and but a stop rule that goes without saying."""
        stop = None if self.stop == find_method(self.method).default_stop else self.stop
        return as_flags({"method": self.method, "stop": stop, "prune": self.prune})

    @property
    def flags(self) -> str:
        return f"{self.series} -b {self.beam}"

    def options(self, shared: DecodeOptions) -> DecodeOptions:
        unused: dict[str, Any] = dict.fromkeys(unused_options(self.method, self.stop))
        # The list keeps the search going until the end steps are seen; the winner is the same.
        return replace(shared, **asdict(self), **unused, n_best=min(END_STEPS, self.beam))


@dataclass(frozen=True, kw_only=True)
class Grid:
    """Every combination is tried. None is the method's own stop rule, or no pruning."""

    beams: Sequence[int] = (1, 5, 10, 50)
    methods: Sequence[str] = ("raw", "bp-norm")
    stops: Sequence[StopRule | None] = (None,)
    prunes: Sequence[float | None] = (None,)

    def __post_init__(self) -> None:
        for name, values in asdict(self).items():
            if isinstance(values, str) or not len(values):
                raise UsageError(f"{name} must be a list of at least one value")
        for beam, stop, prune in product(self.beams, self.stops, self.prunes):
            DecodeOptions(beam=beam, stop=stop, prune=prune)
        for method in self.methods:
            find_method(method)

    def cells(self) -> list[Cell]:
        cells = (
            Cell(
                method=method,
                beam=int(beam),
                stop=stop or find_method(method).default_stop,
                prune=None if prune is None else float(prune),
            )
            for method, stop, prune, beam in product(
                self.methods, self.stops, self.prunes, sorted(self.beams)
            )
        )
        return list(dict.fromkeys(cells))
