"""Which options a search has no use for, each with the choice that it belongs to."""

from collections.abc import Collection
from typing import TypeVar

from beamcli.declaration import flag_name, flags_of, without
from beamcli.errors import UsageError
from beamcli.options import DEFAULT_DIVERSITY, DecodeOptions, ScoreOptions, StopRule
from beamcli.search.methods import METHODS, Method, find_method

Options = TypeVar("Options", DecodeOptions, ScoreOptions)
_FLAGS = flags_of(DecodeOptions)


def unused_by_strategy(strategy: str, diversity: str | None) -> dict[str, str]:
    choices = {"diversity": diversity or DEFAULT_DIVERSITY, "strategy": strategy}  # the last wins
    return {
        name: f"--{chooser} {' or '.join(flag.used_by[chooser])}"
        for name, flag in _FLAGS.items()
        for chooser, choice in choices.items()
        if choice not in flag.used_by.get(chooser, [choice])
    }


def unused_by_method(method: str, stop: StopRule | None) -> dict[str, str]:
    unused = {}
    for name, flag in _FLAGS.items():
        if "method" in flag.used_by:
            is_length = "length" in flag.used_by["method"]
            if not _uses(find_method(method), name, is_length, stop):
                users = (key for key, kind in METHODS.items() if _uses(kind, name, is_length))
                also = " and to --stop predicted" if is_length else ""
                unused[name] = f"--method {' or '.join(users)}{also}"
    return unused


def _uses(kind: type[Method], name: str, is_length: bool, stop: StopRule | None = None) -> bool:
    return (
        kind.uses_expected_length or stop == "predicted" if is_length else name in kind.parameters()
    )


def only_relevant(options: Options, method: str | None, exempt: Collection[str] = ()) -> Options:
    """Refuse the options that would change nothing, or drop them if they are `exempt`.

    Without a `method`, which may depend on the model, its options are left for a later call.
    """
    strategy = getattr(options, "strategy", "beam")
    diversity = getattr(options, "diversity", None) or DEFAULT_DIVERSITY
    choices = {"--method": method, "--strategy": strategy, "--diversity": diversity}
    unused = unused_by_strategy(strategy, diversity)
    if method is not None:
        stop = None if "stop" in unused else getattr(options, "stop", None)
        unused |= unused_by_method(method, stop)
    for name, owner in unused.items():
        if getattr(options, name, None) is not None and name not in exempt:
            chooser = owner.split()[0]
            choice = f"the {chooser.removeprefix('--')} is {choices[chooser]}"
            raise UsageError(f"{flag_name(name)} belongs to {owner}, but {choice}")
    return without(options, unused)


def check_scorable(method: str | None) -> None:
    if method is not None and find_method(method).needs_a_beam:
        raise UsageError(
            f"{method} takes its rewards from the steps of a beam, so it cannot score "
            "given outputs; try --method bounded-reward or bp-norm"
        )
