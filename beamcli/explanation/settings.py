"""Looking for a setting whose output is the reference."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from beamcli.declaration import as_flags, flag_name, given_options
from beamcli.errors import InputError, UsageError
from beamcli.explanation.reference import Reference
from beamcli.options import DecodeOptions
from beamcli.pipeline.relevance import only_relevant
from beamcli.results import Result
from beamcli.search.methods import METHODS


def with_setting(
    reference: Reference,
    result: Result,
    options: DecodeOptions,
    default_method: str,
    gives_it: Callable[[DecodeOptions], bool],
    widest_beam: int,
) -> Reference:
    reference = replace(reference, widest_beam=widest_beam)
    trials: list[dict[str, Any]] = [{"repair": False}] * bool(result.repairs)
    trials += _remedies(reference, options, widest_beam)
    trials += [{"plain": True}] * bool(result.hypotheses[0].parts and not options.plain)
    for changes in trials:
        with suppress(UsageError, InputError):  # such as a length beyond the model's limit
            trial, unasked = replace(options, **changes), vars(options).keys() - changes.keys()
            trial = only_relevant(trial, trial.method_or(default_method), unasked)
            if gives_it(trial):
                dropped = given_options(options).keys() - given_options(trial).keys()
                flags = all_flags({k: "off" if k == "prune" else v for k, v in changes.items()})
                if dropped := dropped - (changes.keys() - {"margin"}):
                    flags += f" without {', '.join(sorted(map(flag_name, dropped)))}"
                return replace(reference, setting=trial, changes=flags.strip())
    return reference


def all_flags(given: dict[str, Any]) -> str:
    """With those that turn something off."""
    off = (f"--no-{flag_name(name)[2:]}" for name, value in given.items() if value is False)
    return " ".join([as_flags(given), *off]).strip()


def _remedies(
    reference: Reference, options: DecodeOptions, widest: int
) -> Iterator[dict[str, Any]]:
    """The smallest changes first. A method cannot help a text that has left the beam."""
    shares = reference.shares
    if any(share.obstacle or share.trace.reference_score is None for share in shares):
        return
    reasons = {share.trace.exit and share.trace.exit.reason for share in shares}
    changes: dict[str, Any] = {"select": "best"} if options.select != "best" else {}
    if reference.verdict == "model-error":
        if reasons <= {"ended", "stopped"}:
            yield from filter(None, [changes, *(changes | {"method": name} for name in METHODS)])
        return
    if "capped" in reasons:
        changes["max_length"] = sum(len(share.trace.reference_ids) for share in shares)
    changes |= {name: None for name in ("prune", "margin") if getattr(options, name) is not None}
    changes |= {"strategy": "beam"} if options.strategy != "beam" else {}
    wider = [size for size in sorted({2, 5, 10, 20, 40, widest}) if options.beam < size <= widest]
    for beam in ({}, *({"beam": size} for size in wider)):
        yield from filter(None, [changes | beam])
        yield changes | beam | {"stop": "exact"}
