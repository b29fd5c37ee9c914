"""Choosing each method's parameters, a method and a pruning threshold, by BLEU."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

from beamcli.options import MEMORY_DEFAULTS
from beamcli.pipeline.plan import DEFAULT_LENGTH_SCALES
from beamcli.search.methods import METHODS, BoundedReward
from beamcli.search.settings import Ranking

_VALUES = {
    "length_scale": (0.6, 0.7, 0.8, 0.85, 0.9, 1.0, 1.1),
    "reward": (0.1, 0.3, 0.6, 1.0, 1.5),
}
_DEFAULTS = {"length_scale": DEFAULT_LENGTH_SCALES["ratio"], "reward": BoundedReward.reward}
_MEMORY_VALUES = {"memory_reward": (5.0, 9.0, 20.0, 28.0), "memory_threshold": (0.2, 0.45, 0.6)}
PRUNES = (1.0, 1.5, 2.5, 4.0)
_PREFERRED_METHOD = "bp-norm"  # its one parameter leaves the least room to fit noise
_TIE, _MEMORY_TIE = 0.1, 0.3  # BLEU
_METHOD_TIE = 1.0  # about what the luckiest of these settings gains on a few hundred lines


@dataclass(frozen=True)
class Setting:
    method: str
    values: dict[str, float]

    @property
    def ranking(self) -> Ranking:
        kind = METHODS[self.method]
        parameters = {name: self.values[name] for name in kind.parameters() if name in self.values}
        return Ranking(method=kind(**parameters), stop=kind.default_stop)

    @property
    def length_scale(self) -> float:
        return self.values.get("length_scale", 0.0)


@dataclass(frozen=True)
class Tuning:
    tuned: dict[str, dict[str, float]]
    method: str
    prune: float | None


def tune(bleu_of: Callable[[Sequence[Setting], float | None], list[float]]) -> Tuning:
    """`bleu_of` scores any number of settings, at one threshold, for the price of one search."""
    settings = [setting for method in METHODS for setting in _settings(method)]
    # Without pruning, since that is how these values are used unless a user asks for it.
    scored = list(zip(settings, bleu_of(settings, None), strict=True))
    methods = dict.fromkeys(setting.method for setting in settings)
    best = {
        method: _best([pair for pair in scored if pair[0].method == method]) for method in methods
    }
    method = max(best, key=lambda name: best[name][1] + _METHOD_TIE * (name == _PREFERRED_METHOD))
    setting, unpruned = best[method]

    scores: dict[float | None, float] = {prune: bleu_of([setting], prune)[0] for prune in PRUNES}
    scores[None] = unpruned
    # The tightest of the best: it is the fastest, and the surest guard at beams wider than this.
    prune = next(prune for prune in scores if scores[prune] >= max(scores.values()) - _TIE)
    return Tuning({name: setting.values for name, (setting, _) in best.items()}, method, prune)


def tune_memory(bleu_with: Callable[[dict[str, float]], float]) -> dict[str, float]:
    """One option after the other. A value must clearly beat the default."""
    best = dict(MEMORY_DEFAULTS)
    top = bleu_with(best)
    for name, values in _MEMORY_VALUES.items():
        trials = [best | {name: value} for value in values]
        bleu, found = max(((bleu_with(trial), trial) for trial in trials), key=lambda pair: pair[0])
        if bleu > top + _MEMORY_TIE:
            top, best = bleu, found
    return best


def _settings(method: str) -> list[Setting]:
    kind = METHODS[method]
    names = [name for name in kind.parameters() if name in _VALUES]
    if kind.uses_expected_length:
        names.append("length_scale")
    grid = product(*(_VALUES[name] for name in names)) if names else ()
    return [Setting(method, dict(zip(names, values, strict=True))) for values in grid]


def _best(scored: list[tuple[Setting, float]]) -> tuple[Setting, float]:
    """Of the settings that tie for the best, the nearest to the defaults."""
    top = max(bleu for _, bleu in scored)
    return min(
        (pair for pair in scored if pair[1] >= top - _TIE),
        key=lambda pair: sum(abs(value - _DEFAULTS[n]) for n, value in pair[0].values.items()),
    )
