"""Why a given text is not the output, and which setting would make it so."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from beamcli.api import Decoder
from beamcli.declaration import as_flags, flag_name, given_options, without
from beamcli.errors import InputError, UsageError
from beamcli.options import DecodeOptions
from beamcli.pipeline.relevance import only_relevant
from beamcli.results import Result
from beamcli.search.methods import METHODS
from beamcli.search.trace import Trace
from beamcli.text.tidying import tidy

Verdict = Literal["found", "search-error", "model-error"]


@dataclass(frozen=True)
class Reference:
    text: str
    ids: tuple[int, ...]  # with the end token
    is_writable: bool
    verdict: Verdict = "model-error"
    setting: DecodeOptions | None = None  # whose output it is
    changes: str | None = None  # from the explained search to that setting, as flags
    widest_beam: int = 0  # that was tried


def read_reference(decoder: Decoder, options: DecodeOptions, text: str) -> Reference:
    if options.protects or options.split_sentences or options.split_long or options.stop_text:
        raise UsageError(
            "--ref follows one whole sentence as the model writes it; leave out --protect, "
            "--split-sentences, --split-long and --stop-text"
        )
    model, text = decoder.pipeline.model, tidy(text).strip()
    try:
        ids, _ = model.target_encoder(without(options, ["truncate", "output_as"])).encode(text)
    except InputError as error:
        problem = error.message.partition(";")[0]  # the advice is for files
        raise InputError(problem.replace("its target", "the reference")) from None
    ids += [] if model.has_end(options) else [model.metadata.end_id]
    if model.metadata.end_id in ids[:-1] or max(ids) >= model.tokenizer.size:
        raise InputError("the reference holds the end token, or a token that the model lacks")
    return Reference(text, tuple(ids), decoder.unknown_id not in ids)


def judged(
    reference: Reference,
    decoder: Decoder,
    options: DecodeOptions,
    result: Result,
    trace: Trace,
    best_score: float,
    search: Callable[[DecodeOptions], Result],
    widest_beam: int,
) -> Reference:
    spelt = decoder.pipeline.model.targets.text

    def is_output(result: Result) -> bool:
        """As typed or as the vocabulary spells it, since no search could write anything else."""
        is_alike = spelt(result.hypotheses[0].ids) == spelt(reference.ids)
        return result.text == reference.text or (is_alike and reference.is_writable)

    if is_output(result):
        return replace(reference, verdict="found")
    if not reference.is_writable or trace.reference_score is None:
        return reference
    if trace.reference_score > best_score + 1e-6:
        reference = replace(reference, verdict="search-error", widest_beam=widest_beam)
    for changes in _remedies(reference, trace, options):
        with suppress(UsageError, InputError):  # such as a length beyond the model's limit
            trial, unasked = replace(options, **changes), vars(options).keys() - changes.keys()
            trial = only_relevant(trial, trial.method_or(decoder.default_method), unasked)
            if is_output(search(trial)):
                dropped = given_options(options).keys() - given_options(trial).keys()
                flags = as_flags({k: "off" if k == "prune" else v for k, v in changes.items()})
                if dropped := dropped - (changes.keys() - {"margin"}):
                    flags += f" without {', '.join(sorted(map(flag_name, dropped)))}"
                return replace(reference, setting=trial, changes=flags.strip())
    return reference


def _remedies(
    reference: Reference, trace: Trace, options: DecodeOptions
) -> Iterator[dict[str, Any]]:
    """The smallest changes first. A method cannot help a text that has left the beam."""
    reason = trace.exit and trace.exit.reason
    changes: dict[str, Any] = {"select": "best"} if options.select != "best" else {}
    if reference.verdict == "model-error":
        if reason in ("ended", "stopped"):
            yield from filter(None, [changes, *(changes | {"method": name} for name in METHODS)])
        return
    changes |= {"max_length": len(reference.ids)} if reason == "capped" else {}
    changes |= {name: None for name in ("prune", "margin") if getattr(options, name) is not None}
    changes |= {"strategy": "beam"} if options.strategy != "beam" else {}
    widest = reference.widest_beam
    wider = [size for size in sorted({2, 5, 10, 20, 40, widest}) if options.beam < size <= widest]
    for beam in ({}, *({"beam": size} for size in wider)):
        yield from filter(None, [changes | beam])
        yield changes | beam | {"stop": "exact"}
