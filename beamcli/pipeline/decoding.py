"""The front end of `decode`: from a line of text to sources, and from their outputs to a result."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from beamcli.engine.interface import Capabilities, Outcome, Plan
from beamcli.errors import InputError, RunError, UsageError
from beamcli.messages import read_messages
from beamcli.options import DecodeInput, DecodeOptions
from beamcli.pipeline.aligning import Aligner, with_links
from beamcli.pipeline.attempts import Attempt, Reader, Setting, Task
from beamcli.pipeline.checks import Checks, Faults, in_order
from beamcli.pipeline.constraints import Constraints
from beamcli.pipeline.cutting import CutLine
from beamcli.pipeline.front_end import FrontEnd, Line, Ranked, check_texts
from beamcli.pipeline.letters import Letters
from beamcli.pipeline.model import TextModel
from beamcli.pipeline.passages import in_sentences
from beamcli.pipeline.plan import make_plan
from beamcli.pipeline.repairs import repaired, without_endless_loops
from beamcli.pipeline.reranking import find_reranker, select, shortlist
from beamcli.pipeline.rounds import Rounds, together
from beamcli.pipeline.stand_ins import StandIns
from beamcli.pipeline.structures import is_structured
from beamcli.pipeline.treatment import Treatment
from beamcli.pipeline.variants import Variants
from beamcli.results import EMPTY_HYPOTHESIS, Hypothesis, Result
from beamcli.text.sources import Source
from beamcli.text.targets import first_stop
from beamcli.text.tidying import legible, tidy

if TYPE_CHECKING:
    from beamcli.pipeline.memory import Memory

Window = Sequence[str | DecodeInput | InputError]  # an error stands for a line that was unreadable
Search = Callable[["Memory | None"], Rounds[Attempt]]


class Decoding(FrontEnd):
    def __init__(
        self, model: TextModel, engine: Capabilities, aligner: Aligner, options: DecodeOptions
    ) -> None:
        self._aligner = aligner
        self._options, self._constraints = options, Constraints(model, options)
        rules, longest_choice = self._constraints.rules, self._constraints.longest_choice
        self.plan = make_plan(options, model, engine, rules, longest_choice)
        self._variants = Variants(model, self.plan)
        self._reranker = find_reranker(options.select)
        self._model, self._targets = model, model.target_decoder(options)
        self._stand_ins = StandIns(model, self._constraints.is_banned)
        self._for_prompt = lru_cache(64)(self._setting)
        self.treatment = self._for_prompt(model.prompt(options), False).treatment
        self.memory = None
        if options.translation_memory is not None:
            from beamcli.pipeline.memory import Memory  # numpy is too slow an import for `--help`

            self.memory = Memory(model, options, self._constraints, self._variants, self.treatment)
        self._blank = Result(
            id=0,
            source="",
            prompt=model.prompt(options),
            vocabulary=model.tokenizer.fingerprint,
            hypotheses=(EMPTY_HYPOTHESIS,),
            read_with=model.read_with(options),
        )

    def _setting(self, prompt: str, has_structure: bool) -> Setting:
        model, options = self._model, self._model.with_prompt(self._options, prompt)
        treatment = Treatment(model, options, has_structure)
        return Setting(
            model=model,
            options=options,
            constraints=self._constraints,
            stand_ins=self._stand_ins,
            encoder=model.source_encoder(options),
            treatment=treatment,
            checks=Checks(model, options, treatment),
            aligner=self._aligner,
            letters=Letters(model),
            method=self.plan.ranking.method,
        )

    def plan_of(self, source: Source) -> Plan:
        is_attended = source.shown_heads is not None
        return super().plan_of(source) if is_attended else self._variants.plan_of(source)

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

    def rank(self, sources: Sequence[Source], outcomes: Sequence[Outcome]) -> Ranked:
        if sources[0].targets:  # they were only scored
            return outcomes
        pools = [list(map(self._with_text, outcome.hypotheses)) for outcome in outcomes]
        for source, pool in zip(sources, pools, strict=True):
            if text := source.stored_output:  # with whatever the vocabulary cannot spell
                pool[:] = [replace(pool[0], text=text, finished=True)]
            elif (grammar := source.variant.grammar) and self._options.output_as == "text":
                rule = self._constraints.structures.rule(grammar)
                pool[:] = [replace(found, text=rule.text_of(found.ids)) for found in pool]
        lists = select([source.text for source in sources], pools, self._reranker, self._options)
        return [
            chosen if isinstance(chosen, RunError) else outcome._replace(hypotheses=chosen)
            for outcome, chosen in zip(outcomes, lists, strict=True)
        ]

    def _with_text(self, found: Hypothesis) -> Hypothesis:
        search, choices = self.plan.search, self._constraints.choices
        is_text = self._options.output_as == "text"
        text = choices.text(found.ids) if choices and is_text else self._targets.text(found.ids)
        if search.free_end:  # it was not the model's token
            ids, logprobs = found.ids[:-1], found.token_logprobs[:-1]
            found = replace(found, ids=ids, token_logprobs=logprobs, length=len(ids))
        if search.cut_at_cap and found.ids[-1] == search.end_id:
            found = replace(found, finished=True)
        if stops := self._constraints.stop_texts:
            written = self._model.targets.written(found.ids)
            if (end := first_stop(written, stops)) is not None:
                text = self._targets.tidied(written[:end]) if is_text else text
                found = replace(found, finished=True)
        return replace(found, text=text)

    def _start(self, line: Line, given: DecodeInput) -> None:
        text = tidy(given.source, is_path=self._model.metadata.modality != "text")
        line.result = replace(line.result, source=legible(text), extra=given.extra)
        if given.prompt is not None:
            line.result = replace(line.result, prompt=legible(given.prompt))
        check_texts(given)
        given = self._constraints.with_options(replace(given, source=text))
        setting = self._for_prompt(line.result.prompt, bool(is_structured(given)))
        if given.messages is not None:
            encoder = self._model.chat_encoder(setting.options, read_messages(given.messages))
            setting = replace(setting, encoder=encoder)
            line.result = replace(line.result, extra={**given.extra, "messages": given.messages})
        search = self._search(line, setting, given)
        if self.memory and self.memory.has(text):
            line.rounds = _result(line, self._from_memory(self.memory, setting, given, search))
        else:
            line.rounds = _result(line, search(self.memory))
        if self._options.align:
            line.rounds = _aligned(setting, line.rounds)
        self.complete(line, None)

    def _search(self, line: Line, setting: Setting, given: DecodeInput) -> Search:
        treatment, encoder = setting.treatment, setting.encoder
        if self._model.metadata.modality == "audio" and given.source.strip():
            from beamcli.pipeline.recordings import Recording  # it imports numpy

            return lambda memory: Recording(setting, given, line).decode()
        is_long = self._options.split_long and encoder.is_too_long(given.source)
        if treatment.splits or treatment.protects or is_long:
            if encoder.check(given.source, line.number):
                line.result = replace(line.result, truncated=True)
            cut = CutLine(setting, given, treatment.splits or is_long)
            if is_long or not cut.is_plain:
                return partial(in_sentences, setting, cut)
        source = encoder.encode(given.source, line.number)
        if source.truncated:
            # Where a language model's source is cut depends on the cap, which `score` lacks.
            read = source.text if self.plan.context_limit else line.result.source
            line.result = replace(line.result, truncated=True, source=read)

        def whole(memory: "Memory | None") -> Rounds[Attempt]:
            if not source.ids:
                return Attempt((EMPTY_HYPOTHESIS,), [], Faults())
            reader = Reader(setting, given, memory, known={given.source: source})
            if given.json_schema is not None and treatment.may_repair:
                return (yield from without_endless_loops(reader, Task(given)))
            return (yield from repaired(reader, Task(given)))

        return whole

    def _from_memory(
        self, memory: "Memory", setting: Setting, given: DecodeInput, search: Search
    ) -> Rounds[Attempt]:
        """The exact match, if it can be used. The search then only fills a longer list."""
        reader = Reader(setting, given, memory)
        if not reader.stored(Task(given)):
            return (yield from search(memory))
        stored = yield from reader.attempt(Task(given))
        pool = list(stored.hypotheses)
        if self._options.n_best > 1:
            # With the memory, it would find only the match again, or the match with filler.
            searched = yield from search(None)
            pool += [found for found in searched.hypotheses if found.text != pool[0].text]
        return stored._replace(hypotheses=tuple(shortlist(pool, self._options)))


def _aligned(setting: Setting, search: Rounds[Result]) -> Rounds[Result]:
    result = yield from search
    lists = yield from together(setting.attention(h, result.source) for h in result.hypotheses)
    pairs = zip(result.hypotheses, lists, strict=True)
    return replace(result, hypotheses=tuple(with_links(h, result.source, a) for h, a in pairs))


def _result(line: Line, search: Rounds[Attempt]) -> Rounds[Result]:
    attempt = yield from search
    known, searches = line.result, attempt.searches
    lengths = [found.expected_length for _, found in searches if found.expected_length is not None]
    matches = [source.match for source, _ in searches if source.match]
    return replace(
        known,
        hypotheses=attempt.hypotheses,
        expected_length=sum(lengths) if lengths else None,
        source_length=sum(source.length for source, _ in searches),
        end_steps=tuple(searches[0][1].end_steps) if searches else (),
        truncated=known.truncated or any(source.truncated for source, _ in searches),
        match=max(matches, key=lambda match: match.similarity, default=None),
        warnings=in_order(+attempt.faults),
        repairs=in_order(attempt.repairs - set(+attempt.faults)),
    )
