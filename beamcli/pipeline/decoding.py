"""The front end of `decode`: from a line of text to sources, and from their outputs to a result."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from beamcli.engine.interface import Capabilities, Outcome
from beamcli.errors import InputError, UsageError
from beamcli.options import DecodeInput, DecodeOptions
from beamcli.pipeline.constraints import Constraints
from beamcli.pipeline.front_end import FrontEnd, Line
from beamcli.pipeline.model import TextModel
from beamcli.pipeline.passages import Decoded, Passages, Rounds
from beamcli.pipeline.plan import make_plan
from beamcli.pipeline.reranking import find_reranker, select, shortlist
from beamcli.pipeline.symptoms import Symptoms
from beamcli.results import EMPTY_HYPOTHESIS, Hypothesis, Result
from beamcli.text.sources import Source, SourceEncoder
from beamcli.text.tidying import NOT_TEXT, tidy

if TYPE_CHECKING:
    from beamcli.pipeline.memory import Memory

Window = Sequence[str | DecodeInput | InputError]  # an error stands for a line that was unreadable
Search = Callable[["Memory | None"], Rounds]


class Decoding(FrontEnd):
    def __init__(self, model: TextModel, engine: Capabilities, options: DecodeOptions) -> None:
        self._options, self._constraints = options, Constraints(model, options)
        rules, avoided = self._constraints.rules, self._constraints.avoided
        self.plan = make_plan(
            options, model, engine, rules, avoided, self._constraints.longest_choice
        )
        self._reranker = find_reranker(options.select)
        self._model, self._targets = model, model.target_decoder(options)
        self._memory = None
        if options.translation_memory is not None:
            from beamcli.pipeline.memory import Memory  # numpy is too slow an import for `--help`

            self._memory = Memory(model, options, self._constraints, self.plan)
        self._passages = Passages(model, options, self._constraints)
        self._for_prompt = lru_cache(64)(self._prepare_prompt)
        self._for_prompt(model.prompt(options))
        self._blank = Result(
            id=0,
            source="",
            prompt=model.prompt(options),
            vocabulary=model.tokenizer.fingerprint,
            hypotheses=(EMPTY_HYPOTHESIS,),
        )

    def _prepare_prompt(self, prompt: str) -> tuple[SourceEncoder, Symptoms]:
        options = replace(self._options, prompt=prompt)
        return self._model.source_encoder(options), Symptoms(self._model, options)

    def read(self, item: str | DecodeInput | InputError, line_id: int) -> Line:
        line = Line(line_id + 1, replace(self._blank, id=line_id, extra={}))
        if not isinstance(item, str | DecodeInput | InputError):
            raise TypeError(f"line {line.number} is {type(item).__name__}, not str")
        try:
            if isinstance(item, InputError):
                raise item
            self._start(line, DecodeInput(item) if isinstance(item, str) else item)
        except (InputError, UsageError) as error:  # the latter for a line's own prompt
            line.error = InputError(error.message, line.number)
        return line

    def rank(self, sources: Sequence[Source], outcomes: Sequence[Outcome]) -> list[Outcome]:
        pools = [list(map(self._with_text, outcome.hypotheses)) for outcome in outcomes]
        for source, pool in zip(sources, pools, strict=True):
            if text := source.stored_output:  # with whatever the vocabulary cannot spell
                pool[:] = [replace(pool[0], text=text, finished=True)]
        lists = select([source.text for source in sources], pools, self._reranker, self._options)
        pairs = zip(outcomes, lists, strict=True)
        return [outcome._replace(hypotheses=chosen) for outcome, chosen in pairs]

    def _with_text(self, found: Hypothesis) -> Hypothesis:
        search, choices, is_text = (
            self.plan.search,
            self._constraints.choices,
            self._options.output_as == "text",
        )
        text = choices.text(found.ids) if choices and is_text else self._targets.text(found.ids)
        if search.free_end:  # it was not the model's token
            ids, logprobs = found.ids[:-1], found.token_logprobs[:-1]
            found = replace(found, ids=ids, token_logprobs=logprobs, length=len(ids))
        if search.cut_at_cap and found.ids[-1] == search.end_id:
            found = replace(found, finished=True)
        if stops := self._constraints.stop_texts:
            written = self._model.targets.written(found.ids)
            if cuts := [written.find(stop) for stop in stops if stop in written]:
                text = self._targets.tidied(written[: min(cuts)]) if is_text else text
            found = replace(found, finished=found.finished or bool(cuts))
        return replace(found, text=text)

    def complete(self, line: Line, outcomes: list[Outcome] | None) -> None:
        try:
            line.sources = line.rounds.send(outcomes)
        except StopIteration as finished:
            line.result = self._result(line, *finished.value)

    def _result(
        self, line: Line, hypotheses: tuple[Hypothesis, ...], parts: list[tuple[Source, Outcome]]
    ) -> Result:
        _, symptoms = self._for_prompt(line.result.prompt)
        lengths = [found.expected_length for _, found in parts if found.expected_length is not None]
        matches = [source.match for source, _ in parts if source.match]
        return replace(
            line.result,
            hypotheses=hypotheses,
            expected_length=sum(lengths) if lengths else None,
            source_length=sum(source.length for source, _ in parts),
            end_steps=tuple(parts[0][1].end_steps) if parts else (),
            truncated=line.result.truncated or any(source.truncated for source, _ in parts),
            match=max(matches, key=lambda match: match.similarity, default=None),
            warnings=symptoms.of((source, found.hypotheses[0]) for source, found in parts),
        )

    def _start(self, line: Line, given: DecodeInput) -> None:
        options, is_path = self._options, self._model.metadata.modality != "text"
        text = tidy(given.source, is_path)
        line.result = replace(line.result, source=NOT_TEXT.sub("\ufffd", text), extra=given.extra)
        if given.prompt is not None:
            line.result = replace(line.result, prompt=NOT_TEXT.sub("\ufffd", given.prompt))
        encoder, _ = self._for_prompt(line.result.prompt)
        given = self._constraints.with_options(replace(given, source=text))
        is_long = options.split_long and encoder.is_too_long(text)
        search: Search
        if options.split_sentences or options.protects or is_long:
            if encoder.check(text, line.number):
                line.result = replace(line.result, truncated=True)
            search = partial(self._passages.decode, given, line.number, encoder)
        else:
            search = partial(self._whole, line, encoder, encoder.encode(text, line.number), given)
        if self._memory and self._memory.has(text):
            line.rounds = self._from_memory(self._memory, encoder, given, search)
        else:
            line.rounds = search(self._memory)
        self.complete(line, None)  # which starts the generator

    def _whole(
        self,
        line: Line,
        encoder: SourceEncoder,
        source: Source,
        given: DecodeInput,
        memory: "Memory | None",
    ) -> Rounds:
        if source.truncated:
            # Where a language model's source is cut depends on the cap, which `score` lacks.
            read = source.text if self.plan.context_limit else line.result.source
            line.result = replace(line.result, truncated=True, source=read)
        if not source.ids:
            return Decoded((EMPTY_HYPOTHESIS,), [])
        source = self._constraints.add_to(source, given)
        if memory:
            source = memory.guided(source, source.text, partial(encoder.encode, number=0))
        (outcome,) = yield [source]
        return Decoded(tuple(outcome.hypotheses), [(source, outcome)])

    def _from_memory(
        self, memory: "Memory", encoder: SourceEncoder, given: DecodeInput, search: Search
    ) -> Rounds:
        """The exact match, if it can be used. The search then only fills a longer list."""
        source = None
        if not encoder.is_too_long(given.source):
            source = self._constraints.add_to(encoder.encode(given.source, 0), given)
        if not (source and source.ids and (forced := memory.exact(source, given.source))):
            return (yield from search(memory))
        (outcome,) = yield [forced]
        pool = list(outcome.hypotheses)
        if self._options.n_best > 1:
            # With the memory, it would find only the match again, or the match with filler.
            searched = yield from search(None)
            pool += [found for found in searched.hypotheses if found.text != pool[0].text]
        return Decoded(tuple(shortlist(pool, self._options)), [(forced, outcome)])
