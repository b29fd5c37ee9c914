"""The ways to search a sentence again, each for the faults that it can cure."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

from beamcli.pipeline.attempts import Attempt, Reader, merged
from beamcli.pipeline.checks import DOUBTFUL_LETTER, Faults
from beamcli.pipeline.rounds import Rounds, together
from beamcli.pipeline.term_places import final_marks, late_terms, place_of_rival
from beamcli.results import Hypothesis, Part
from beamcli.text.copies import copied_words
from beamcli.text.sources import Variant
from beamcli.text.words import WORD, is_unspaced, space_between

# It is given a `Reader` and the best attempt so far, and returns None if it does not apply.
Remedy = Callable[[Any, Attempt], Rounds[Attempt | None]]
Remedies = list[tuple[tuple[str, ...], Remedy]]  # in order, each with the faults that it is for

_CLAUSE_END = re.compile(  # a full stop after a short word may only end an abbreviation
    r"""(?:[,;:!?]|(?<=[^\W\d_]{4})\.)["'\u201d\u2019)]*\s+(?!\d)|\s[-\u2013\u2014]\s+"""
    r"|[\uff0c\uff1b\uff1a\u3002\uff01\uff1f]"
)
_RUN_OF_NUMBERS = re.compile(r"(?:(?<![\w-])[-\u2212])?\d+(?:[-\u2013/:.,']\d+|\s\d{3}\b)*")
GRAVE = ("loop", "copy", "short", "hallucination")
_NO_REPEAT = 3  # tokens
_LEAST_LETTERS = 4  # of a word that is unlikely to belong to both languages
_LIKELY = -0.75  # nats for each token


def _again(reader: Reader, best: Attempt, **changes: Any) -> Rounds[Attempt | None]:
    """The `changes` are to its task, or to that task's variant."""
    if best.task is None:
        return None
    of_variant = {name: changes.pop(name) for name in Variant._fields if name in changes}
    task = best.task._replace(variant=best.task.variant._replace(**of_variant), **changes)
    if task == best.task:
        return None
    trial = yield from reader.attempt(task._replace(is_spare=True))
    return trial if trial.hypotheses else None


def without_repeats(reader: Reader, best: Attempt) -> Rounds[Attempt | None]:
    """A model may only move its repeats apart, which is no better."""

    def repeats(attempt: Attempt) -> int:
        return len(ids := attempt.hypotheses[0].ids) - len(set(ids))

    trial = yield from _again(reader, best, no_repeat_ngram=_NO_REPEAT)
    return trial if trial and repeats(trial) < repeats(best) else None


def _greedily(reader: Reader, best: Attempt) -> Rounds[Attempt | None]:
    """A copy or a stock phrase starts improbably, so only a wide search finds it."""
    if reader.setting.options.beam == 1:
        return None
    trial = yield from _again(reader, best, prune=0.0)
    return _if_sound(trial)


def _as_a_sentence(reader: Reader, best: Attempt) -> Rounds[Attempt | None]:
    """Models have seen few labels and titles, but many sentences."""
    if not best.task:
        return None
    is_title = best.task.sentence.istitle()
    if not is_title and (best.task.with_stop or not best.task.sentence.rstrip()[-1].isalnum()):
        return None
    changes = {"in_lower_case": True} if is_title else {"prune": 0.0}
    trial = yield from _again(reader, best, with_stop=True, **changes)
    return _if_sound(trial)


def _as_a_label(reader: Reader, best: Attempt) -> Rounds[Attempt | None]:
    """Stock phrases are whole sentences."""
    if not (best.task and best.task.sentence.rstrip().endswith(".")):
        return None
    trial = yield from _again(reader, best, without_stop=True)
    return _if_sound(trial)


def _after(label: str, reader: Reader, best: Attempt) -> Rounds[Attempt | None]:
    """A stock phrase never follows a speaker's name or an item's number."""
    if not best.task or best.task.line.prefix or best.searches[0][0].neighbours:
        return None
    return _if_sound((yield from _again(reader, best, label=label)))


def _without_its_words(reader: Reader, best: Attempt) -> Rounds[Attempt | None]:
    """Code, or text that is in the target language already, has no likely output then."""
    if not best.task:
        return None
    model, words = reader.setting.model, WORD.findall(best.task.sentence)
    is_common = reader.setting.checks.is_common
    copied = copied_words(best.task.sentence, best.hypotheses[0].text)
    if not all(map(is_common, copied)):  # such as the words of a command
        return None
    ordinary = {*words[:1], *filter(str.islower, words)}
    common = (word for word in ordinary if len(word) >= _LEAST_LETTERS and is_common(word))
    spelt = map(model.tokenizer.encode, common)
    if not (avoided := tuple(sorted(ids[0] for ids in spelt if len(ids) == 1))):
        return None
    trial = yield from _again(reader, best, avoided=avoided)
    if trial and trial.hypotheses[0].logprob >= _LIKELY * trial.hypotheses[0].length:
        return _if_sound(trial)
    return None


def _if_sound(trial: Attempt | None) -> Attempt | None:
    """Kept from copying, a model may write a stock phrase."""
    return None if trial is None or any(trial.faults[code] for code in GRAVE) else trial


def _with_the_term_in_place(reader: Reader, best: Attempt) -> Rounds[Attempt | None]:
    """Where the output has its own word for the same thing."""
    setting, (source, _), ids = reader.setting, best.searches[0], best.hypotheses[0].ids
    term = next(late_terms(source, ids, setting.model.targets), None)
    if not (best.task and term and setting.aligner.is_reliable):
        return None
    (sentence,) = yield from setting.aligner.attention([(source, ids)], setting.options)
    if (place := place_of_rival(sentence, term)) is None or place < len(source.prefix):
        return None
    return (yield from _again(reader, best, start=ids[:place] + ids[term.start : term.stop]))


def _with_the_stop_held_back(reader: Reader, best: Attempt) -> Rounds[Attempt | None]:
    targets = reader.setting.model.targets
    (source, _), ids = best.searches[0], best.hypotheses[0].ids
    if not best.task:
        return None
    # The token that an output is least likely to have for another reason
    signs = [max(ids[term.start : term.stop]) for term in late_terms(source, ids, targets)]
    guards = (*best.task.guards, *product(final_marks(targets), signs))
    return (yield from _again(reader, best, guards=guards))


def _in_two_parts(reader: Reader, best: Attempt) -> Rounds[Attempt | None]:
    """A model drops less of a shorter text."""
    task, options = best.task, reader.setting.options
    if task is None or task.line.terms or not (cut := _middle_cut(task.sentence)):
        return None
    if (
        options.min_length
        or options.max_length
        or options.stop_text
        or best.searches[0][0].truncated
    ):
        return None  # these are about the whole
    texts = task.sentence[:cut].strip(), task.sentence[cut:].strip()
    line = replace(task.line, expected_length=None)
    lines = replace(line, source=texts[0]), replace(line, source=texts[1], prefix=None)
    tasks = [task._replace(line=line, lookup=None, is_spare=True) for line in lines]
    halves = yield from together(map(reader.attempt, tasks))
    if not all(half.hypotheses for half in halves):
        return None
    left, right = parts = [half.hypotheses[0] for half in halves]
    text = _as_one_sentence(texts, left.text, right.text)
    return merged(halves, [reader.joined(texts, parts, text)])


def _middle_cut(sentence: str) -> int | None:
    """After a mark near the middle. Any other mark is a better place than a comma."""

    def cost(end: re.Match[str]) -> float:
        return abs(end.end() / len(sentence) - 0.5) + 0.2 * (end[0].strip() in ",\uff0c")

    def is_clause(text: str) -> bool:
        return len(WORD.findall(text)) > 1 or sum(map(is_unspaced, text)) > 2

    ends = [
        end
        for end in _CLAUSE_END.finditer(sentence)
        if is_clause(sentence[: end.start()]) and is_clause(sentence[end.end() :])
    ]
    return min(ends, key=cost).end() if ends else None


def _as_one_sentence(sources: Sequence[str], left: str, right: str) -> str:
    """The model may have ended the first part as a sentence."""
    if sources[0][-1] in ",;:" and left.endswith("."):
        left = left[:-1] + sources[0][-1]
    return left + space_between(left, right) + right


def _with_numbers_protected(reader: Reader, best: Attempt) -> Rounds[Attempt | None]:
    if (task := best.task) is None:
        return None
    lost = reader.setting.checks.lost_numbers(task.sentence, best.hypotheses[0].text)
    # A date or a telephone number is one piece.
    runs = (found.span() for found in _RUN_OF_NUMBERS.finditer(task.sentence))
    spans = [(a, b) for a, b in runs if any(a <= number.span[0] < b for number in lost)]
    return (yield from _again(reader, best, protected=tuple(sorted({*task.protected, *spans}))))


def _with_its_letters(reader: Reader, best: Attempt) -> Rounds[Attempt | None]:
    if best.task is None:
        return None
    ((source, _),), letters = best.searches, reader.setting.letters
    words, is_sure = yield from letters.restored(source, best.hypotheses[0])
    if not words:
        return None

    def mended(output: Hypothesis) -> Hypothesis | None:
        if (text := letters.filled_in(output, words)) is None:
            return None
        parts = output.parts or (Part(source.text, output.length),)
        return replace(output, text=text, parts=parts) if text != output.text else output

    winner, *others = map(mended, best.hypotheses)
    if winner is None:
        return None
    faults = Faults(dict(best.faults) | {"unknown-output": 0 if is_sure else DOUBTFUL_LETTER})
    return best._replace(hypotheses=(winner, *filter(None, others)), faults=faults)


def _without_the_unknown(reader: Reader, best: Attempt) -> Rounds[Attempt | None]:
    if best.faults["unknown-output"] == DOUBTFUL_LETTER:
        return None
    trial = yield from _again(reader, best, avoids_unknown=True)
    if not (trial and best.task):
        return None
    # The model may only have taken a similar letter, as in "Apfeln" for "Äpfeln".
    for before, after in filter(any, reader.setting.letters.gaps(best.hypotheses[0])):
        alike = re.findall(rf"(?i)(?<!\w){before}\w?{after}(?!\w)", trial.hypotheses[0].text)
        if any(word.casefold() not in best.task.sentence.casefold() for word in alike):
            return trial._replace(faults=trial.faults + Faults({"unknown-output": DOUBTFUL_LETTER}))
    return trial


REMEDIES: Remedies = [
    (("loop",), without_repeats),
    (("hallucination",), _as_a_label),
    (("copy", "hallucination"), _greedily),
    (("hallucination",), partial(_after, "Tom:")),
    (("hallucination",), partial(_after, "1.")),
    (("copy",), _as_a_sentence),
    (("copy", "hallucination", "short", "omission", "number"), _in_two_parts),
    (("copy",), _without_its_words),
    (("short",), _greedily),
    (("number",), _with_numbers_protected),
    (("number",), _with_numbers_protected),  # for those that the last search has lost instead
    (("misplaced-term",), _with_the_term_in_place),
    (("misplaced-term",), _with_the_stop_held_back),
    (("misplaced-term",), _with_the_stop_held_back),  # for those that are now late instead
    (("unknown-output",), _with_its_letters),
    (("unknown-output",), _without_the_unknown),
]
