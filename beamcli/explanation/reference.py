"""Why a given text is not the output."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Literal

from beamcli.api import Decoder
from beamcli.declaration import without
from beamcli.errors import InputError
from beamcli.explanation.alignment import as_written, cut_like
from beamcli.explanation.searched import Searched
from beamcli.explanation.spellings import spellings_of
from beamcli.options import DecodeOptions
from beamcli.pipeline.treatment import Treatment
from beamcli.results import Hypothesis, Part, Result
from beamcli.search.trace import Exit, Spellings, Trace
from beamcli.text.sources import Source
from beamcli.text.targets import first_stop
from beamcli.text.templates import unescaped
from beamcli.text.tidying import tidy

Verdict = Literal["found", "search-error", "model-error"]
# What keeps a text from being the output, whatever it scores
Obstacle = Literal["vocabulary", "stop-text", "memory", "outside"]


@dataclass(frozen=True)
class Share:
    """What one search would have to write, and what became of that."""

    search: int  # its place among the line's
    text: str
    trace: Trace
    best_score: float
    verdict: Verdict
    obstacle: Obstacle | None = None


@dataclass(frozen=True)
class Reference:
    text: str
    shares: tuple[Share, ...]  # those that differ from the output's; the first decides the verdict
    rank: int | None  # among the listed outputs
    setting: DecodeOptions | None = None  # whose output it is
    changes: str | None = None  # from the explained search to that setting, as flags
    widest_beam: int | None = None  # that was tried, if other settings were

    @property
    def verdict(self) -> Verdict:
        return self.shares[0].verdict


class Question:
    """Why not this text? Making one checks that the model can be asked."""

    def __init__(self, decoder: Decoder, options: DecodeOptions, text: str) -> None:
        self._model, self._options = decoder.pipeline.model, options
        self._unknown_id, self._spelt = decoder.unknown_id, self._model.targets.text
        self._stops = tuple(map(unescaped, options.stop_text or ()))
        self.text = tidy(text).replace("\r\n", "\n").strip()
        self.spellings = self._spellings(self.text)

    def is_answered_by(self, output: Hypothesis) -> bool:
        """As typed or as the vocabulary spells it, since no search could write anything else."""
        ids = self.spellings.usual
        is_alike = not output.parts and self._spelt(output.ids) == self._spelt(ids)
        is_alike &= self._unknown_id not in ids and not self._holds_a_stop(self.text)
        return output.text.strip() == self.text or is_alike

    def answer(
        self, result: Result, searches: list[Searched], follow: Callable[[Source, Spellings], Trace]
    ) -> Reference:
        """`follow` searches a source again, with an eye on these spellings."""
        ranks = (at for at, found in enumerate(result.hypotheses, 1) if self.is_answered_by(found))
        rank, shares = next(ranks, None), []
        for place, output, text in self._differences(result, searches, rank == 1):
            searched, spellings = searches[place], self._spellings(text)
            trace = searched.trace
            if trace.followed != spellings.usual:
                trace = follow(searched.source, spellings)
            share = Share(place, text, trace, searched.best_score(self._options), "found")
            if rank != 1:
                share = self._judged(share, searched, output)
            shares.append(self._as_it_ended(share, searched))
        shares.sort(key=lambda share: share.verdict == "search-error")
        return Reference(self.text, tuple(shares), rank)

    def _spellings(self, text: str) -> Spellings:
        model, options = self._model, self._options
        try:
            ids, _ = model.target_encoder(without(options, ["truncate", "output_as"])).encode(text)
        except InputError as error:
            problem = error.message.partition(";")[0]  # the advice is for files
            raise InputError(problem.replace("its target", "the reference")) from None
        ids += [] if model.has_end(options) else [model.metadata.end_id]
        if model.metadata.end_id in ids[:-1] or max(ids) >= model.tokenizer.size:
            raise InputError("the reference holds the end token, or a token that the model lacks")
        return spellings_of(tuple(ids), model.targets.added_texts, self._stops)

    def _holds_a_stop(self, text: str) -> bool:
        return any(stop in text for stop in self._stops)

    def _differences(
        self, result: Result, searches: list[Searched], is_found: bool
    ) -> list[tuple[int, Hypothesis, str]]:
        """Each search that must write another text, with its output and that text."""
        winner, made = result.hypotheses[0], list(_makers(result, searches))
        if result.segments and len(searches) > 1 and made[0][1].ids != winner.ids:
            raise InputError(
                "a reference fits one search, but this recording was heard in several; "
                "give a short clip with --plain, or leave out the reference"
            )
        if not winner.parts or searches[made[0][0]].source.stored_output == winner.text:
            return [(*made[0], self.text)]
        language = Treatment(self._model, self._options).languages[1]
        outputs = cut_like([own.text for _, own in made], winner.text, language)
        wanted = cut_like(outputs, self.text, language)
        differences = [
            (place, own, as_written(text, output, own.text))
            for (place, own), output, text in zip(made, outputs, wanted, strict=True)
            if text != output and not is_found
        ]
        return differences or [(*made[0], made[0][1].text)]

    def _judged(self, share: Share, searched: Searched, output: Hypothesis) -> Share:
        trace = share.trace
        obstacle: Obstacle | None = None
        # A repair may fill in the letters that the output's own unknown tokens stand for.
        unknown = sum(token == self._unknown_id for token in trace.followed)
        is_mended = bool(Treatment(self._model, self._options).repairs & {"unknown-output"})
        if searched.source.stored_output is not None:
            obstacle = "memory"
        elif self._holds_a_stop(share.text) or self._holds_a_stop(self.text):
            obstacle = "stop-text"
        elif unknown > is_mended * sum(token == self._unknown_id for token in output.ids):
            obstacle = "vocabulary"
        elif self._spelt(trace.followed) == self._spelt(output.ids):
            obstacle = "outside"
        if obstacle in ("stop-text", "outside"):  # what was scored is not this text
            unscored = replace(trace, exit=None, reference_score=None, reference_logprob=None)
            share = replace(share, trace=unscored)
        score = None if obstacle else trace.reference_score
        is_missed = score is not None and score > share.best_score + 1e-6
        # The best hypothesis itself may differ in the last bits when it is scored again.
        is_missed &= trace.reference_ids != trace.ids(searched.ranked(self._options)[0])
        verdict: Verdict = "search-error" if is_missed else "model-error"
        return replace(share, verdict=verdict, obstacle=obstacle)

    def _as_it_ended(self, share: Share, searched: Searched) -> Share:
        """A text that the search finished keeps those tokens and that score, as in the list."""
        trace = share.trace
        if share.verdict == "search-error" or share.obstacle:
            return share
        texts = share.text, self._spelt(trace.followed).strip()
        for at in searched.ranked(self._options):
            written, node = self._model.targets.written(trace.ids(at)), trace.nodes[at]
            cut = first_stop(written, self._stops)
            if self._model.targets.tidied(written[:cut]).strip() in texts:
                trace = replace(
                    trace,
                    exit=Exit(node.step, "ended", at),
                    reference_ids=trace.ids(at),
                    reference_score=node.score,
                    reference_logprob=sum(trace.nodes[step].logprob for step in trace.path(at)),
                )
                return replace(share, trace=trace)
        return share


def _makers(result: Result, searches: list[Searched]) -> Iterator[tuple[int, Hypothesis]]:
    """For each part of the output, the search that wrote it, and what that wrote."""
    winner = result.hypotheses[0]
    parts = winner.parts or (Part(result.source, winner.length),)
    spans = pairwise(accumulate((part.length for part in parts), initial=0))
    outputs = [(at, own) for at, found in enumerate(searches) for own in found.outcome.hypotheses]
    used: set[int] = set()
    for part, (start, end) in zip(parts, spans, strict=True):
        fits = [
            (
                own.ids == winner.ids[start:end],
                searches[at].source.text == part.source,
                own is searches[at].outcome.hypotheses[0],
                at not in used,
            )
            for at, own in outputs
        ]
        place, own = outputs[fits.index(max(fits))]
        used.add(place)
        yield place, own
