"""Telling a translation from a stock phrase, which the model finds as likely for any source."""

from dataclasses import replace

from beamcli.pipeline.attempts import Attempt, Reader
from beamcli.pipeline.checks import WORD, Faults
from beamcli.pipeline.rounds import Rounds

# In nats for each token: what an output owes to its source, if it is invented, and surely is not
_INVENTED, _GROUNDED = 1.7, 2.5
# A stock phrase starts improbably and then costs nothing. Other outputs are not worth scoring.
_FIRST_TOKENS, _IMPROBABLE = 3, -4.0
_LEAST_WORDS = 3


def checked_for_invention(reader: Reader, attempt: Attempt) -> Rounds[Attempt]:
    ((source, _),), output = attempt.searches, attempt.hypotheses[0]
    is_doubtful = sum(output.token_logprobs[:_FIRST_TOKENS]) < _IMPROBABLE and not source.prefix
    if not is_doubtful or len(WORD.findall(source.text)) < _LEAST_WORDS or attempt.faults["loop"]:
        return attempt
    is_invented = (yield from _owed_to_source(reader, attempt)) < _INVENTED
    return attempt._replace(faults=attempt.faults + Faults(hallucination=is_invented))


def is_grounded(reader: Reader, attempt: Attempt) -> Rounds[bool]:
    return (yield from _owed_to_source(reader, attempt)) >= _GROUNDED


def _owed_to_source(reader: Reader, attempt: Attempt) -> Rounds[float]:
    output = attempt.hypotheses[0]
    if not output.ids:
        return 0.0
    (scored,) = yield [replace(reader.encode("."), targets=(list(output.ids),), is_spare=True)]
    gains = ((output.logprob - found.logprob) / output.length for found in scored.hypotheses)
    return next(gains, _GROUNDED)
