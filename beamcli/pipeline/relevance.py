"""Which options a search has no use for, each with the choice that it belongs to."""

import logging
from collections.abc import Collection
from dataclasses import replace
from typing import TypeVar

from beamcli.declaration import flag_name, flags_of, given_options, without
from beamcli.errors import UsageError
from beamcli.options import DEFAULT_DIVERSITY, DecodeOptions, ScoreOptions, StopRule
from beamcli.search.methods import METHODS, Method, find_method
from beamcli.store.metadata import Metadata
from beamcli.store.recommended import recommendation

log = logging.getLogger(__name__)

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


def with_recommended(
    options: DecodeOptions, metadata: Metadata, given: Collection[str] = ()
) -> DecodeOptions:
    """The model's recommended settings, under the options that were `given` or are no defaults."""
    advised, unhonoured = recommendation(metadata)
    if not advised:
        log.info("this model has no recommended settings, so the defaults apply")
    if unhonoured:
        log.warning("beamcli cannot honour this model's %s", ", ".join(unhonoured))
    chosen = {*given, *given_options(options)} - {"beam"}
    chosen |= {"beam"} if options.has_chosen_beam else set()
    # A recommendation gives way where it would contradict the user.
    chosen |= {"stop"} if "method" in chosen else set()
    chosen |= {"groups"} if chosen & {"beam", "n_best"} else set()
    if options.max_length and options.max_length < advised.get("min_length", 0):
        chosen.add("min_length")
    if options.min_length and options.min_length > advised.get("max_length", options.min_length):
        chosen.add("max_length")
    if options.groups or options.n_best > advised.get("beam", options.beam):
        advised = advised | {"beam": options.beam if options.groups else options.n_best}
    changes = {name: value for name, value in advised.items() if name not in chosen}
    if changes.keys() - _FLAGS.keys():
        raise UsageError("this model recommends options that this beamcli lacks; upgrade it")
    options = replace(options, recommended=False, **changes)
    unused = unused_by_strategy(options.strategy, options.diversity)
    unused |= unused_by_method(options.method_or(metadata.default_method), options.stop)
    return without(options, unused.keys() & changes.keys())


def check_scorable(method: str | None) -> None:
    if method is not None and find_method(method).needs_a_beam:
        raise UsageError(
            f"{method} takes its rewards from the steps of a beam, so it cannot score "
            "given outputs; try --method bounded-reward or bp-norm"
        )
