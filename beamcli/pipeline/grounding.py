"""Telling a translation from a stock phrase, which the model finds as likely for any source."""

from dataclasses import replace

from beamcli.pipeline.attempts import Attempt, Reader
from beamcli.pipeline.checks import WORD, Faults
from beamcli.pipeline.rounds import Rounds

_GROUNDED = 2.5  # nats for each token, which a translation owes to its source
# A stock phrase starts improbably and then costs nothing. Other outputs are not worth scoring.
_FIRST_TOKENS, _IMPROBABLE = 3, -4.0
_LEAST_WORDS = 3


def checked_for_invention(reader: Reader, attempt: Attempt) -> Rounds[Attempt]:
    ((source, _),), output = attempt.searches, attempt.hypotheses[0]
    is_doubtful = sum(output.token_logprobs[:_FIRST_TOKENS]) < _IMPROBABLE and not source.prefix
    if not is_doubtful or len(WORD.findall(source.text)) < _LEAST_WORDS or attempt.faults["loop"]:
        return attempt
    is_invented = not (yield from is_grounded(reader, attempt))
    return attempt._replace(faults=attempt.faults + Faults(hallucination=is_invented))


def is_grounded(reader: Reader, attempt: Attempt) -> Rounds[bool]:
    output = attempt.hypotheses[0]
    if not output.ids:
        return False
    (scored,) = yield [replace(reader.encode("."), targets=(list(output.ids),), is_spare=True)]
    return all(output.logprob - h.logprob >= _GROUNDED * output.length for h in scored.hypotheses)
