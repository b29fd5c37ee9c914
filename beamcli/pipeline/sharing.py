"""Sharing a line's terms, length limits and stop texts among its sentences."""

from itertools import accumulate, product

from beamcli.errors import InputError
from beamcli.pipeline.attempts import Attempt, Reader, Setting, Task
from beamcli.pipeline.cutting import CutLine
from beamcli.pipeline.repairs import repaired
from beamcli.pipeline.rounds import Rounds, together
from beamcli.results import Hypothesis


def place_terms(
    reader: Reader, cut: CutLine, tasks: list[Task], attempts: list[Attempt]
) -> Rounds[None]:
    """Each goes to a sentence that has it anyway, or else to the one that it costs least."""
    terms = cut.line.terms or ()
    best, places = [attempt.hypotheses[0] for attempt in attempts], range(len(attempts))
    homes = {term: next((i for i in places if term in best[i].text), None) for term in terms}
    trials = list(product([term for term in terms if homes[term] is None], places))
    tried = yield from together(reader.attempt(cut.task(i, [term])) for term, i in trials)
    costs = {
        (term, index): best[index].logprob - attempt.hypotheses[0].logprob
        for (term, index), attempt in zip(trials, tried, strict=True)
    }
    for term in {term for term, _ in trials}:
        homes[term] = min((costs[term, index], index) for index in places)[1]
    chosen = sorted({index for index in homes.values() if index is not None})
    for index in chosen:
        tasks[index] = cut.task(index, [term for term in terms if homes[term] == index])
    placed = yield from together(repaired(reader, tasks[index]) for index in chosen)
    for index, attempt in zip(chosen, placed, strict=True):
        attempts[index] = attempt


def keep_limits(
    reader: Reader, cut: CutLine, tasks: list[Task], attempts: list[Attempt]
) -> Rounds[None]:
    """The length limits and the stop texts are those of the whole line.

    The sentence in which the line ends is searched again with the room that is left, and with
    the terms of the sentences after it, which are dropped.
    """
    least, most = reader.setting.options.min_length or 0, reader.setting.options.max_length
    lengths = [[found.length for found in attempt.hypotheses] for attempt in attempts]
    # The fewest and the most tokens that the line can have before each sentence
    fewest, fullest = ([0, *accumulate(map(end, lengths))] for end in (min, max))

    def ends_line(index: int) -> bool:
        is_stopped = has_stopped(reader.setting, attempts[index].hypotheses[0])
        is_full = most is not None and fullest[index + 1] >= most
        return is_full or (is_stopped and fewest[index + 1] >= least)

    last = next(filter(ends_line, range(len(attempts))), len(attempts) - 1)
    while True:
        room, lacking = most and most - fullest[last], least - fewest[last]
        owed = [term for task in tasks[last:] for term in task.line.terms or ()]
        fits = min(lengths[last]) >= lacking and not (room and max(lengths[last]) > room)
        if fits and len(owed) == len(tasks[last].line.terms or ()):
            break
        limits = (min(lacking, room or lacking) if lacking > 1 else None), room
        task = cut.task(last, owed)
        try:
            attempts[last] = yield from repaired(
                reader, task._replace(variant=task.variant._replace(limits=limits))
            )
            break
        except InputError:  # its terms and protected pieces do not fit
            if not last:
                raise
            last -= 1
    del attempts[last + 1 :]


def has_stopped(setting: Setting, output: Hypothesis) -> bool:
    """A line break ends only a sentence: that is how a language model ends its answer."""
    stops = [stop for stop in setting.constraints.stop_texts if "\n" not in stop]
    written = setting.model.targets.written(output.ids) if stops else ""
    return any(stop in written for stop in stops)
