"""The sentences of an explanation."""

from collections import defaultdict
from typing import Any

from beamcli.search.trace import Stop

_STOPS = {
    "exact": "--stop exact fired: no live hypothesis could still beat the best finished one",
    "predicted": "--stop predicted fired: no live hypothesis could win by its expected length",
    "top": "--stop top fired: the step's best candidate was finished",
    "beam": "--stop beam fired: as many hypotheses had finished as the beam holds",
    "greedy": "a beam of one had written the end token",
    "exhausted": "no hypothesis was left, as all had finished or been pruned",
}


def stop_story(stops: list[Stop], groups: int, is_reranked: bool) -> list[str]:
    by_reason, story = defaultdict(list), []
    for stop in sorted(stops, key=lambda stop: stop.group):
        by_reason[stop.reason].append(stop)
    for reason, same in by_reason.items():
        (first, *_), steps = same, ", ".join(str(stop.step) for stop in same)
        if groups > 1:
            numbers, s = ", ".join(str(stop.group) for stop in same), "s" * (len(same) > 1)
            story.append(f"Group{s} {numbers} stopped at step{s} {steps}, since {_STOPS[reason]}.")
            continue
        story.append(f"At step {first.decided_at or first.step}, {_STOPS[reason]}.")
        if first.decided_at and first.decided_at < first.step:
            story.append(f"The search went on to step {first.step} only to fill the list.")
    return story + ["--select then chose among the finished hypotheses."] * is_reranked


def reference_story(verdict: str, reference: dict[str, Any], is_sampled: bool) -> list[str]:
    if verdict == "found":
        return ["The reference is the output."]
    story = [_exit(reference, is_sampled)] if reference["exit"] else []
    if reference["score"] is None:
        story.append("The rules of this search forbid it, so it counts as a model error.")
    else:
        score, winner_score = reference["score"], reference["winner_score"]
        scores = f"it scores {score:.3f} against the output's {winner_score:.3f}"
        story.append(
            f"This is a search error: {scores}, so a better search would prefer it."
            if verdict == "search-error"
            else f"This is a model error: {scores}, so even a perfect search would not choose it."
        )
    if reference["setting"]:
        return [*story, f"It is the output with {reference['setting']}."]
    if verdict == "search-error":
        return [*story, "No beam of up to 64 gave it. A third text may score higher still."]
    return story


def _exit(reference: dict[str, Any], is_sampled: bool) -> str:
    left = reference["exit"]
    at = f"At step {left['step']}, its token {reference['tokens'][left['step'] - 1].strip()!r}"
    match left["reason"]:
        case "ended":
            return f"It stayed in the beam, and finished at step {left['step']}."
        case "stopped":
            return f"It was still in the beam when the search stopped, at step {left['step']}."
        case "capped":
            return f"At step {left['step']}, it reached the length cap."
        case "forbidden":
            return (
                f"{at} was ruled out by a steering option, by --margin or by the model's settings."
            )
        case "pruned":
            return f"{at} was pruned: it was {left['gap']:.2f} nats below the threshold."
    if is_sampled or left["gap"] is None:
        return f"{at} was not chosen."
    shortfall = f", {left['gap']:.2f} nats short of the last one kept" if left["gap"] > 0 else ""
    return f"{at} fell out of the beam: it ranked {left['rank']} among the candidates{shortfall}."
