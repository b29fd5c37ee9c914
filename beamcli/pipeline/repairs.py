"""Trying the remedies for a sentence's faults, and keeping what is better by the checks."""

from beamcli.errors import InputError
from beamcli.pipeline.attempts import Attempt, Reader, Task
from beamcli.pipeline.checks import Faults
from beamcli.pipeline.lists import filled
from beamcli.pipeline.remedies import GRAVE, REMEDIES, Remedies
from beamcli.pipeline.reranking import shortlist
from beamcli.pipeline.rounds import Rounds
from beamcli.text.copies import copied_words
from beamcli.text.sources import Variant


def repaired(reader: Reader, task: Task, remedies: Remedies = REMEDIES) -> Rounds[Attempt]:
    best = yield from _with_its_best_output(reader, task, remedies)
    return (yield from filled(reader, best)) if reader.setting.treatment.fills_lists else best


def without_endless_loops(reader: Reader, task: Task) -> Rounds[Attempt]:
    """For JSON. An output that ends by itself is left alone, since data may rightly repeat."""
    first = yield from reader.attempt(task._replace(is_spare=True))
    if first.hypotheses:
        return first
    second = yield from reader.attempt(task._replace(variant=Variant(ends_loops=True)))
    return second._replace(faults=second.faults + Faults(["loop"]))  # it has begun all the same


def _with_its_best_output(reader: Reader, task: Task, remedies: Remedies) -> Rounds[Attempt]:
    best = first = yield from reader.attempt(task)
    failed = None  # which would fail again on the same attempt
    for codes, remedy in remedies:
        if remedy is not failed and any(
            best.faults[code] for code in reader.setting.treatment.repairs.intersection(codes)
        ):
            try:
                trial = yield from remedy(reader, best)
            except InputError:  # such as a number that the length limit has no room for
                continue
            if trial and _is_better(trial, best):
                best, failed = trial, None
            else:
                failed = remedy
    if best is first:
        return first
    # Some remedies give one output, so the first search's other outputs fill the list.
    texts = {found.text for found in best.hypotheses}
    others = [
        found for found in (*first.hypotheses[1:], first.hypotheses[0]) if found.text not in texts
    ]
    hypotheses = tuple(shortlist([*best.hypotheses, *others], reader.setting.options))
    return best._replace(hypotheses=hypotheses, repairs=frozenset(first.faults - best.faults))


def _is_better(trial: Attempt, best: Attempt) -> bool:
    if not trial.hypotheses:
        return False
    # A command or a Latin motto is better left whole than with one word translated.
    is_uncopied = best.faults["copy"] > trial.faults["copy"]
    if is_uncopied and 2 * _copied(trial) > _copied(best) > 0:
        return False
    return _badness(trial.faults) < _badness(best.faults)


def _copied(attempt: Attempt) -> int:
    sentence = attempt.task.sentence if attempt.task else ""
    return len(copied_words(sentence, attempt.hypotheses[0].text))


def _badness(faults: Faults) -> tuple[int, ...]:
    grave = sum(bool(faults[code]) for code in GRAVE)
    return (
        faults["unknown-source"],
        grave,
        faults["omission"],
        bool(faults["capped"]),
        faults["number"],
        faults["misplaced-term"],
        faults["unknown-output"],
    )
