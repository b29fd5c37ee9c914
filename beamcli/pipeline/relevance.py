"""Which options a search has no use for, each with what it belongs to."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypeVar

from beamcli.errors import UsageError
from beamcli.options import DEFAULT_DIVERSITY, DecodeOptions, ScoreOptions, StopRule, flag_name
from beamcli.search.methods import METHODS, find_method

Options = TypeVar("Options", DecodeOptions, ScoreOptions)

_LENGTH_OPTIONS = ("length", "length_ratio", "length_scale")
_STRATEGIES_OF = {
    "sibling_penalty": ("beam",),
    **dict.fromkeys(("stop", "prune"), ("beam", "diverse")),
    **dict.fromkeys(
        ("groups", "diversity", "diversity_strength", "diversity_order", "embeddings"), ("diverse",)
    ),
    **dict.fromkeys(("temperature", "top_k", "top_p", "epsilon", "seed"), ("sample",)),
}
_DIVERSITIES_OF = {"diversity_order": ("ngram", "embedding"), "embeddings": ("embedding",)}


def unused_by_method(method: str, stop: StopRule | None) -> dict[str, str]:
    kind = find_method(method)
    unused = {
        parameter: "--method "
        + " or ".join(name for name, owner in METHODS.items() if parameter in owner.parameters())
        for other in METHODS.values()
        for parameter in other.parameters()
        if parameter not in kind.parameters()
    }
    if not (kind.uses_expected_length or stop == "predicted"):
        users = " or ".join(name for name, user in METHODS.items() if user.uses_expected_length)
        unused |= dict.fromkeys(_LENGTH_OPTIONS, f"--method {users} and to --stop predicted")
    return unused


def unused_by_strategy(strategy: str, diversity: str | None) -> dict[str, str]:
    by_diversity = _unused("--diversity", diversity or DEFAULT_DIVERSITY, _DIVERSITIES_OF)
    return by_diversity | _unused("--strategy", strategy, _STRATEGIES_OF)


def without(options: Options, names: Iterable[str]) -> Options:
    unset: dict[str, Any] = {name: None for name in names if hasattr(options, name)}
    return replace(options, **unset)


def check_method(options: DecodeOptions, method: str) -> None:
    _refuse(options, unused_by_method(method, options.stop), f"the method is {method}")


def check_scorable(options: ScoreOptions) -> None:
    if find_method(options.method).needs_a_beam:
        raise UsageError(
            f"{options.method} takes its rewards from the steps of a beam, so it cannot score "
            "given outputs; try --method bounded-reward or bp-norm"
        )
    check_method(options.for_decoding(), options.method)


def check_strategy(options: DecodeOptions) -> None:
    strategy, diversity = options.strategy, options.diversity or DEFAULT_DIVERSITY
    _refuse(options, _unused("--strategy", strategy, _STRATEGIES_OF), f"the strategy is {strategy}")
    unused = _unused("--diversity", diversity, _DIVERSITIES_OF)
    _refuse(options, unused, f"the diversity is {diversity}")


def _unused(flag: str, chosen: str, users: dict[str, tuple[str, ...]]) -> dict[str, str]:
    return {name: f"{flag} {' or '.join(own)}" for name, own in users.items() if chosen not in own}


def _refuse(options: DecodeOptions, unused: dict[str, str], instead: str) -> None:
    for option, owner in unused.items():
        if getattr(options, option) is not None:
            raise UsageError(f"{flag_name(option)} belongs to {owner}, but {instead}")
