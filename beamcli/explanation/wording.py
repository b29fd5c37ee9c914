"""The sentences of an explanation."""

from collections import defaultdict

from beamcli.explanation.reference import Reference, Share
from beamcli.options import DecodeOptions
from beamcli.results import Result
from beamcli.search.trace import Exit, Stop

EXACT_MATCH = (
    "The translation memory has this very source, so its translation is used as it stands."
)
_OBSTACLES = {
    "memory": EXACT_MATCH,
    "stop-text": "It holds a stop text, before which every output ends.",
    "outside": "It differs from the output in what the model does not write: a protected piece, "
    "the spacing between sentences, or what a repair filled in.",
}
_STOPS = {
    "exact": "--stop exact fired: no live hypothesis could still beat the best finished one",
    "predicted": "--stop predicted fired: no live hypothesis could win by its expected length",
    "top": "--stop top fired: the step's best candidate was finished",
    "beam": "--stop beam fired: as many hypotheses had finished as the beam holds",
    "greedy": "the only hypothesis had finished",
    "cap": "the length cap was reached",
    "exhausted": "no hypothesis was left, as all had finished or been pruned",
}


def stop_story(stops: list[Stop], options: DecodeOptions) -> list[str]:
    by_reason, story = defaultdict(list), []
    for stop in sorted(stops, key=lambda stop: stop.group):
        by_reason[stop.reason].append(stop)
    for reason, same in by_reason.items():
        if len(stops) > 1:
            first, last = min(stop.step for stop in same), max(stop.step for stop in same)
            when = f"at step {first}" if first == last else f"between steps {first} and {last}"
            kind = ("sample" if options.strategy == "sample" else "group") + "s" * (len(same) > 1)
            who = f"{kind.capitalize()} {', '.join(str(stop.group) for stop in same)}"
            who = f"All {len(stops)} {kind}" if len(same) == len(stops) else who
            why = "" if reason == "greedy" else f", since {_STOPS[reason]}"
            story.append(f"{who} ended {when}{why}.")
            continue
        (stop,) = same
        story.append(f"At step {stop.decided_at or stop.step}, {_STOPS[reason]}.")
        if stop.decided_at and stop.decided_at < stop.step:
            story.append(f"The search went on to step {stop.step} only to fill the list.")
    return story + ["--select then reordered the finished hypotheses."] * (options.select != "best")


def repair_story(codes: tuple[str, ...]) -> list[str]:
    named = f"the check{'s' * (len(codes) > 1)} {', '.join(codes)}"
    return [f"The first output failed {named}, and was repaired."] * bool(codes)


def reference_story(
    reference: Reference, of_shares: list[str], result: Result, options: DecodeOptions
) -> list[str]:
    if reference.verdict == "found":
        return ["The reference is the output."]
    story = [*repair_story(result.repairs), *of_shares]
    if rank := reference.rank:
        score = result.hypotheses[rank - 1].score
        story.insert(0, f"It is number {rank} in the list, with a score of {score:.3f}.")
    if options.translation_memory is not None and not reference.shares[0].obstacle:
        story.append("These scores include any rewards of the translation memory.")
    if changes := reference.changes:
        story.append(
            f"It is the output {'' if changes.startswith('without') else 'with '}{changes}."
        )
    elif reference.widest_beam is None:
        story.append("No other settings were tried; `beamcli explain --ref` tries them.")
    elif reference.verdict == "search-error":
        story.append(
            f"No search that was tried gave it, with beams of up to "
            f"{max(reference.widest_beam, options.beam)}. A third text may score higher still."
        )
    return story


def share_story(share: Share, tokens: list[str], options: DecodeOptions) -> list[str]:
    trace, best_score = share.trace, share.best_score
    if share.verdict == "found":
        return ["The reference is the output."]
    if share.obstacle == "vocabulary":
        spelt = "".join(tokens).removesuffix("</s>").strip()
        return [f"The model's vocabulary lacks what is shown as ⁇ in: {spelt}"]
    if share.obstacle:
        return [_OBSTACLES[share.obstacle]]
    story, score = [_exit(trace.exit, tokens, options)] if trace.exit else [], trace.reference_score
    if score is None:
        return [*story, "The rules of this search forbid it, so it counts as a model error."]
    scores = f"it scores {score:.3f} against the best hypothesis's {best_score:.3f}"
    if share.verdict == "search-error":
        story.append(f"This is a search error: {scores}, so a better search would prefer it.")
    elif options.select != "best" and score > best_score - 1e-6:
        story.append("The method ranked it first, but --select chose another output.")
    else:
        story.append(f"This is a model error: {scores}, so even a perfect search would reject it.")
    return story


def _exit(left: Exit, tokens: list[str], options: DecodeOptions) -> str:
    token, *later = tokens[left.step - 1 :]
    # A token may hold only the first bytes of a character.
    character = next((text.strip()[0] for text in later if text.strip()), "")
    name = repr(token.strip() or token) if token else f"for a part of {character!r}"
    at = f"At step {left.step}, its token {name}"
    match left.reason:
        case "ended":
            return f"It stayed in the beam, and finished at step {left.step}."
        case "stopped":
            return f"It was still in the beam when the search stopped, at step {left.step}."
        case "capped":
            return f"At step {left.step}, it reached the length cap."
        case "forbidden":
            margin = "" if options.margin is None else "--margin, "
            causes = f"{margin}a steering option, protection or the model's settings"
            return f"{at} was ruled out by {causes}."
        case "pruned":
            return f"{at} was pruned: it was {left.gap:.2f} nats below the threshold."
    if options.strategy == "sample" or left.gap is None:
        return f"{at} was not chosen."
    shortfall = f", {left.gap:.2f} nats short of the last one kept" if left.gap > 0 else ""
    return f"{at} fell out of the beam: it ranked {left.rank} among the candidates{shortfall}."
