"""The front end of `decode`: from a line of text to sources, and from their outputs to a result."""

from collections.abc import Sequence
from dataclasses import replace

from beamcli.engine.interface import Capabilities, Outcome
from beamcli.errors import InputError
from beamcli.options import DecodeInput, DecodeOptions
from beamcli.pipeline.constraints import Constraints
from beamcli.pipeline.front_end import FrontEnd, Line
from beamcli.pipeline.model import TextModel
from beamcli.pipeline.plan import make_plan
from beamcli.pipeline.reranking import find_reranker, select
from beamcli.results import EMPTY_HYPOTHESIS, Result
from beamcli.text.sentences import rejoin, split_sentences
from beamcli.text.sources import Source
from beamcli.text.tidying import NOT_TEXT, tidy
from beamcli.text.tokenizers import LANGUAGE_TAG

Window = Sequence[str | DecodeInput | InputError]  # an error stands for a line that was unreadable


class Decoding(FrontEnd):
    def __init__(self, model: TextModel, engine: Capabilities, options: DecodeOptions) -> None:
        self._options, self._constraints = options, Constraints(model, options)
        self.plan = make_plan(options, model, engine, self._constraints.rules)
        self._reranker = find_reranker(options.select)
        self._sources, self._targets = model.source_encoder(options), model.target_decoder(options)
        self._blank = Result(
            id=0,
            source="",
            prompt=model.prompt(options),
            vocabulary=model.tokenizer.fingerprint,
            hypotheses=(EMPTY_HYPOTHESIS,),
        )

    def read(self, item: str | DecodeInput | InputError, line_id: int) -> Line:
        line = Line(line_id + 1, replace(self._blank, id=line_id, extra={}))
        if not isinstance(item, str | DecodeInput | InputError):
            raise TypeError(f"line {line.number} is {type(item).__name__}, not str")
        try:
            if isinstance(item, InputError):
                raise item
            self._encode(line, DecodeInput(item) if isinstance(item, str) else item)
        except InputError as error:
            line.error = InputError(error.message, line.number)
        return line

    def rank(self, sources: Sequence[Source], outcomes: Sequence[Outcome]) -> list[Outcome]:
        pools = [
            [replace(found, text=self._targets.text(found.ids)) for found in outcome.hypotheses]
            for outcome in outcomes
        ]
        lists = select([source.text for source in sources], pools, self._reranker, self._options)
        pairs = zip(outcomes, lists, strict=True)
        return [outcome._replace(hypotheses=chosen) for outcome, chosen in pairs]

    def complete(self, line: Line, outcomes: list[Outcome]) -> Result:
        lists, lengths, end_steps = zip(*outcomes, strict=True)
        return replace(
            line.result,
            hypotheses=tuple(lists[0]) if len(lists) == 1 else rejoin(lists),
            expected_length=None if lengths[0] is None else sum(lengths),
            end_steps=tuple(end_steps[0]),
        )

    def _encode(self, line: Line, given: DecodeInput) -> None:
        text, parts = tidy(given.source), [given]
        line.result = replace(line.result, source=NOT_TEXT.sub("\ufffd", text), extra=given.extra)
        if self._options.split_long and self._sources.is_too_long(text):
            if given.terms or self._options.term or given.expected_length is not None:
                raise InputError("must be split, so its terms or expected length fit no one part")
            first, *rest = split_sentences(text) or [""]
            if tag := LANGUAGE_TAG.match(first):
                rest = [f"{tag[0]} {sentence}" for sentence in rest]
            parts = [DecodeInput(first, given.prefix), *(DecodeInput(part, "") for part in rest)]
        sources = [self._sources.encode(tidy(part.source), line.number) for part in parts]
        if any(source.truncated for source in sources):
            line.result = replace(line.result, truncated=True)
        pairs = zip(sources, parts, strict=True)
        line.sources = [self._constraints.add_to(*pair) for pair in pairs if pair[0].ids]
        length = sum(source.length for source in line.sources)
        line.result = replace(line.result, source_length=length)
