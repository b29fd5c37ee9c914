"""The two checks that run the model again: for a clause that is left out, and for invented text."""

from dataclasses import replace

from beamcli.options import DecodeOptions
from beamcli.pipeline.aligning import Aligner, faults_of
from beamcli.pipeline.rounds import Rounds
from beamcli.results import Hypothesis
from beamcli.text.sources import Source, SourceEncoder
from beamcli.text.words import WORD

# A stock phrase starts improbably and then costs nothing. Other outputs are not worth the pass.
_FIRST_TOKENS, _IMPROBABLE = 3, -3.0
_GROUNDED, _LEAST_WORDS = 2.5, 3  # nats for each token, which a translation owes to its source


def is_doubtful(source: Source, output: Hypothesis) -> bool:
    return sum(output.token_logprobs[:_FIRST_TOKENS]) < _IMPROBABLE and not source.prefix


def by_alignment(
    aligner: Aligner, options: DecodeOptions, source: Source, output: Hypothesis
) -> Rounds[list[str]]:
    (sentence,) = yield from aligner.attention([(source, output.ids)], options)
    return faults_of(sentence)


def by_contrast(encoder: SourceEncoder, source: Source, output: Hypothesis) -> Rounds[list[str]]:
    """For a model that cannot align. It finds a stock phrase as likely for an empty source."""
    if len(WORD.findall(source.text)) < _LEAST_WORDS:
        return []
    (scored,) = yield [replace(encoder.encode(".", 0), targets=(list(output.ids),), is_spare=True)]
    gains = (output.logprob - found.logprob for found in scored.hypotheses)
    return ["hallucination" for gain in gains if gain < _GROUNDED * output.length]
