"""`diversity-stats --compare`: questions on stderr, answers from stdin."""

import sys
from io import BufferedIOBase

from beamcli.cli.reporting import log
from beamcli.evaluation.diversity.answers import Answers
from beamcli.evaluation.diversity.comparison import Comparison, Question
from beamcli.evaluation.diversity.preference import Preference
from beamcli.io.inputs import open_input
from beamcli.text.tidying import printable

_PROMPT = "Which list is better? 1, 2, t (tie), s (skip) or q (quit): "
_REPLIES = {"1": "1", "2": "2", "t": "tie", "s": "skip", "q": "quit"}


def compare_blind(comparison: Comparison, answers: Answers, seed: int | None) -> Preference:
    sizes = sorted(system.longest for system in comparison.systems)
    if sizes[0] != sizes[1]:
        log.warning("lists of %d and %d give the systems away; try -n %d", *sizes, sizes[0])
    if not any(question.source for question in comparison.questions):
        log.info("these files do not hold the sources; --source shows them")
    log.info("each answer is saved in %s; the same command goes on from there", answers.path)

    total = len(comparison.questions)
    questions = comparison.deal(answers.preferred, seed)
    with open_input(None) as keyboard:
        for number, question in enumerate(questions, total - len(questions) + 1):
            _say(_render(question, f"{number} of {total}"))
            reply = _ask(keyboard)
            if reply == "quit":
                break
            if reply != "skip":
                answers.add(question, None if reply == "tie" else question.systems[int(reply) - 1])
    _say("\n")
    return Preference.of(comparison, answers.preferred)


def _render(question: Question, progress: str) -> str:
    lines = ["", f"--- {progress} ---"]
    if question.source:
        lines.append(f"Source:    {question.source}")
    lines += [f"Reference: {reference}" for reference in question.references]
    for number, system in enumerate(question.systems, 1):
        texts = system.lists[question.id] or [""]
        lines += ["", f"List {number}", *(f"    {text or '(empty)'}" for text in texts)]
    return "".join(f"{printable(line)}\n" for line in lines) + "\n"


def _ask(keyboard: BufferedIOBase) -> str:
    while True:
        _say(_PROMPT)
        typed = keyboard.readline().decode(errors="replace") or "quit"
        reply = typed.strip().lower()
        if reply in _REPLIES or reply in _REPLIES.values():
            return _REPLIES[reply[0]]


def _say(text: str) -> None:
    if sys.stderr is not None:
        print(text, end="", file=sys.stderr, flush=True)
