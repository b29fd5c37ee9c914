"""The settings that a sweep tries."""

from collections.abc import Sequence, Sized
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Any

from beamcli.errors import UsageError
from beamcli.options import (
    MAX_BEAM,
    DecodeOptions,
    StopRule,
    as_flags,
    check_count,
    flag_name,
    given_options,
)
from beamcli.results import END_STEPS
from beamcli.runtime.relevance import unused_by_method as unused_options
from beamcli.search.methods import find_method

_SET_BY_THE_GRID = ("beam", "n_best", "method", "stop", "prune")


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

    def decode_flags(self, shared: DecodeOptions) -> str:
        """All that `decode` needs, beside the model, to give this cell's outputs."""
        given = given_options(self.options(shared))
        others = as_flags({name: given[name] for name in given if name not in _SET_BY_THE_GRID})
        return f"{self.flags} {others}".rstrip()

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
            if isinstance(values, str) or not isinstance(values, Sized) or not len(values):
                raise UsageError(f"{name} must be a list of at least one value")
        for beam in self.beams:
            check_count("--beams", beam, MAX_BEAM)
        for beam, stop, prune in product(self.beams, self.stops, self.prunes):
            DecodeOptions(beam=beam, stop=stop, prune=prune)
        for method in self.methods:
            find_method(method, "--methods")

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


def check_shared(shared: DecodeOptions, cells: Sequence[Cell]) -> None:
    """Refuse an option that would change no cell."""
    unused = [unused_options(cell.method, cell.stop) for cell in cells]
    for name in given_options(shared):
        if name in _SET_BY_THE_GRID:
            raise UsageError(f"the grid sets {name}; leave it out of the options")
        if all(name in own for own in unused):
            raise UsageError(f"no cell uses {flag_name(name)}; it belongs to {unused[0][name]}")
