"""The settings that a sweep tries."""

from collections.abc import Callable, Collection, Iterator, Sequence, Sized
from dataclasses import asdict, dataclass, fields, replace
from itertools import product
from typing import Any

from beamcli.declaration import (
    DIVERSITY,
    SEARCH,
    are_texts,
    as_flags,
    as_value,
    check_count,
    flag_name,
    given_options,
    option,
)
from beamcli.errors import UsageError
from beamcli.options import (
    DEFAULT_DIVERSITY,
    DEFAULT_STRENGTH,
    MAX_BEAM,
    STARTING_PRUNE,
    DecodeOptions,
    DiversityName,
    StopRule,
    StrategyName,
    parse_schedule,
)
from beamcli.pipeline.relevance import unused_by_method, unused_by_strategy
from beamcli.results import END_STEPS
from beamcli.search.methods import find_method

# The lists of a grid that only diverse cells take, each with its option.
_DIVERSE_LISTS = {"groups": "groups", "diversities": "diversity", "strengths": "diversity_strength"}
_OPTIONAL_LISTS = {"stops": "stop", "prunes": "prune", **_DIVERSE_LISTS}


@dataclass(frozen=True, kw_only=True)
class Cell:
    method: str
    beam: int
    stop: StopRule
    prune: float | None
    strategy: StrategyName = "beam"
    groups: int | None = None  # in a diverse cell, None is the beam
    diversity: DiversityName | None = None
    diversity_strength: float | Sequence[float] | None = None
    n_best: int | None = None  # the size of the lists that are measured, if any are

    @property
    def series(self) -> str:
        """The flags that reproduce this cell, without -b, -n and defaults."""
        flags = asdict(self) | {"beam": None, "n_best": None}
        usual = {"stop": find_method(self.method).default_stop, "strategy": "beam"}
        return as_flags({name: value for name, value in flags.items() if value != usual.get(name)})

    @property
    def flags(self) -> str:
        return f"{self.series} -b {self.beam}"

    def record(self) -> dict[str, object]:
        strength = self.diversity_strength
        return asdict(self) | {
            "stop": None if self.strategy == "sample" else self.stop,
            "groups": (self.groups or self.beam) if self.strategy == "diverse" else None,
            "diversity_strength": as_value(strength) if isinstance(strength, tuple) else strength,
        }

    def decode_flags(self, shared: DecodeOptions) -> str:
        """All that `decode` needs, beside the model, to search as this cell does."""
        given = given_options(replace(self.options(shared), plain=shared.plain))
        others = as_flags({name: given[name] for name in given if name not in SET_BY_THE_GRID})
        return f"{self.flags} {others}".rstrip()

    def options(self, shared: DecodeOptions) -> DecodeOptions:
        # The list keeps the search going until the end steps are seen; the winner is the same.
        n_best = max(self.n_best or 1, min(END_STEPS, self.beam))
        changed: dict[str, Any] = asdict(self) | dict.fromkeys(self.unused()) | {"n_best": n_best}
        return replace(shared, **changed, plain=shared.plain is not False)

    def unused(self) -> dict[str, str]:
        by_strategy = unused_by_strategy(self.strategy, self.diversity)
        return (
            unused_by_method(self.method, None if "stop" in by_strategy else self.stop)
            | by_strategy
        )


SET_BY_THE_GRID = [field.name for field in fields(Cell)]


def _list(
    default: Any,
    help: str,
    group: str,
    *names: str,
    convert: Callable[[str], Any] = str,
    none: str = "",
    common: bool = False,
) -> Any:
    """Values with commas between, of which the word `none` stands for None."""

    def parse(text: str) -> list[Any]:
        try:
            return [
                None if none and v == none else convert(v) for v in map(str.strip, text.split(","))
            ]
        except ValueError:
            kind = f"numbers or `{none}`" if none else "numbers"
            raise UsageError(
                f"{names[0]} must be {kind} with commas between, not {text!r}"
            ) from None

    return option(default, help, group, names=names, metavar="LIST", parse=parse, common=common)


# fmt: off
@dataclass(frozen=True, kw_only=True)
class Grid:
    """Every combination is tried, but for groups that do not divide the beam.

    None is the default of `decode`: the method's own stop rule, no pruning, a group for each beam.
    """

    beams: Sequence[int] = _list(
        (1, 5, 10, 50), "The beam sizes to try. Default: 1,5,10,50.", SEARCH, "--beams",
        convert=int, common=True)
    methods: Sequence[str] = _list(
        ("raw", "bp-norm"), "The ranking methods to try. Default: raw, bp-norm, and the model's "
        "own default without and with pruning.",
        SEARCH, "--methods", common=True)
    stops: Sequence[StopRule | None] = _list(
        (None,), "The stop rules to try. `default` is each method's own rule.",
        SEARCH, "--stop", none="default")
    prunes: Sequence[float | None] = _list(
        (None,), "The pruning thresholds to try, such as off,1.5. Default: off.",
        SEARCH, "--prune", convert=float, none="off")
    strategies: Sequence[StrategyName | None] = _list(
        (None,), "Any of beam, diverse and sample. Default: diverse if its flags are given, else "
        "beam.", DIVERSITY, "--strategy", "--strategies", common=True)
    groups: Sequence[int | None] = _list(
        (None,), "The numbers of groups to try. `beam` means as many as the beam size.",
        DIVERSITY, "--groups", convert=int, none="beam")
    diversities: Sequence[DiversityName | None] = _list(
        (None,), "Any of hamming, cumulative, ngram and embedding. Default: hamming.",
        DIVERSITY, "--diversity", "--diversities")
    strengths: Sequence[float | Sequence[float] | None] = _list(
        (None,), "The diversity strengths or schedules to try, such as 0.2,0.5,1:0.2.",
        DIVERSITY, "--diversity-strength", "--strengths", convert=parse_schedule)
    n_best: int | None = option(
        None, "Measure n-best lists of this size. Default: the beam size, if any strategy but beam "
        "is tried.", names=("--n-best", "-n"))
    # fmt: on
    # A model's default method, to be tried after the rest without and with pruning
    default_method: str | None = None

    def __post_init__(self) -> None:
        for name, values in asdict(self).items():
            if name not in ("n_best", "default_method") and (
                isinstance(values, str) or not isinstance(values, Sized) or not len(values)
            ):
                raise UsageError(f"{name} must be a list of at least one value")
        for beam in self.beams:
            check_count("--beams", beam, MAX_BEAM)
        check_count("--n-best", self.n_best)
        if not are_texts(list(self.methods)):
            raise UsageError("a grid takes its methods by name; give your own as pkg.module:Name")
        for method in self.methods:
            find_method(method, "--methods")
        for name, single in _OPTIONAL_LISTS.items():
            for value in getattr(self, name):
                DecodeOptions(**{single: value})
                if value is not None:
                    self._check_used(single)
        for strategy in self._strategies():
            DecodeOptions(strategy=strategy)
        for groups in self.groups:
            if groups is not None and all(beam % groups for beam in self.beams):
                raise UsageError(f"--groups {groups} divides none of the --beams")

    @staticmethod
    def of(lists: dict[str, Any], exempt: Collection[str]) -> "Grid":
        """Without those of the `exempt` lists that none of its named strategies uses."""
        unused = [unused_by_strategy(s, None) if s else {} for s in lists.get("strategies", [None])]
        idle = {name for name in exempt if all(_OPTIONAL_LISTS.get(name) in u for u in unused)}
        return Grid(**{name: values for name, values in lists.items() if name not in idle})

    def cells(self) -> list[Cell]:
        measures_lists = self.n_best is not None or set(self._strategies()) != {"beam"}
        cells = (
            Cell(
                method=method,
                beam=int(beam),
                n_best=int(min(self.n_best or beam, beam)) if measures_lists else None,
                **setting,
            )
            for method in self.methods
            for setting in self._settings(find_method(method).default_stop)
            for beam in sorted(self.beams)
            if beam % (setting.get("groups") or 1) == 0
        )
        further: list[Cell] = []
        if self.default_method:
            lists: Any = {"methods": [self.default_method], "prunes": [None, STARTING_PRUNE]}
            further = replace(self, **lists, default_method=None).cells()
        return list(dict.fromkeys([*cells, *(c for c in further if c.beam > 1 or c.prune is None)]))

    def _strategies(self) -> list[StrategyName]:
        asked = any(value is not None for name in _DIVERSE_LISTS for value in getattr(self, name))
        return [strategy or ("diverse" if asked else "beam") for strategy in self.strategies]

    def _check_used(self, single: str) -> None:
        owners = [unused_by_strategy(name, None).get(single) for name in self._strategies()]
        if all(owners):
            raise UsageError(f"no cell uses {flag_name(single)}; it belongs to {owners[0]}")

    def _settings(self, default_stop: StopRule) -> Iterator[dict[str, Any]]:
        for strategy, stop, prune in product(self._strategies(), self.stops, self.prunes):
            if strategy == "sample":
                stop = prune = None
            prune = None if prune is None else float(prune)
            setting = {"strategy": strategy, "stop": stop or default_stop, "prune": prune}
            if strategy != "diverse":
                yield setting
                continue
            for diversity, groups, strength in product(
                self.diversities, self.groups, self.strengths
            ):
                given = DecodeOptions(diversity_strength=strength).diversity_strength
                yield setting | {
                    "groups": None if groups is None else int(groups),
                    "diversity": diversity or DEFAULT_DIVERSITY,
                    "diversity_strength": DEFAULT_STRENGTH if given is None else given,
                }


def check_shared(shared: DecodeOptions, cells: Sequence[Cell]) -> None:
    """Refuse an option that would change no cell."""
    unused = [cell.unused() for cell in cells]
    for name in given_options(shared):
        if name in SET_BY_THE_GRID:
            raise UsageError(f"the grid sets {name}; leave it out of the options")
        if all(name in of_cell for of_cell in unused):
            raise UsageError(f"no cell uses {flag_name(name)}; it belongs to {unused[0][name]}")
