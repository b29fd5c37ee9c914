"""Asking a model which source tokens each output token rests on.

Only a few of its attention heads follow the translation. They are found by having it read lists of
names and numbers in another order, which needs no language and no gold links.
"""

import json
import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any, NamedTuple

from beamcli.engine.interface import Engine, Priority
from beamcli.errors import RunError, UsageError
from beamcli.io.files import replacing
from beamcli.options import DecodeOptions
from beamcli.pipeline.model import TextModel
from beamcli.pipeline.plan import make_plan
from beamcli.pipeline.rounds import Rounds
from beamcli.results import Hypothesis
from beamcli.text.sources import Source
from beamcli.text.targets import TargetDecoder
from beamcli.text.tokenizers import spelt

if TYPE_CHECKING:
    from beamcli.text.alignment import Attention

Reading = tuple[Source, Sequence[int]]  # a source, and the tokens of an output

_NAMES = "Tom Mary John Peter Paul David Anna Maria Boston Paris London Berlin Tokyo Madrid"
_WORDS = [*_NAMES.split(), *map(str, range(12, 92, 8))]
_LISTS, _LIST_SIZE = 16, 6
_MOST_HEADS, _LEAST_SHARE = 10, 0.25  # of the best head's strength
_RELIABLE = 0.3


class Heads(NamedTuple):
    # Each one's number, and 1 if it is read in the step after the one that writes the token
    chosen: Sequence[Sequence[int]]
    strength: float  # their mean weight on a copied token's twin


class Aligner:
    def __init__(self, model: TextModel, engine: Engine, cache: Path | None = None) -> None:
        self._model, self._engine, self._cache, metadata = model, engine, cache, model.metadata
        shows = metadata.is_bridged or "attention" in engine.capabilities.methods
        self.is_able = shows and metadata.modality == "text" and not metadata.is_language_model

    def check(self) -> None:
        if not self.is_able:
            raise UsageError(
                "--align needs an encoder-decoder of text that shows its attention, such as T5 or "
                "Marian; your own model needs an `attention` method"
            )

    @property
    def is_reliable(self) -> bool:
        """Whether its alignments are good enough to act on."""
        return self.is_able and self._heads.strength >= _RELIABLE

    def attention(
        self, readings: Sequence[Reading], options: DecodeOptions
    ) -> Rounds[list["Attention"]]:
        import numpy as np  # too slow an import for the lines that need no alignment

        from beamcli.text.alignment import Attention

        chosen, strength = self._heads
        shown = tuple(sorted({head for head, _ in chosen}))
        outcomes = yield [_to_be_read(source, ids, shown) for source, ids in readings]
        model, found = self._model, []
        of_sources = spelt(model.tokenizer.source, options.input_as, [])
        decoders = (
            TargetDecoder(of_sources, model.metadata.silent_ids),
            model.target_decoder(options),
        )
        for (source, ids), outcome in zip(readings, outcomes, strict=True):
            read, written = map(TargetDecoder.token_texts, decoders, (source.sentence_ids, ids))
            while read and not read[-1]:  # such as the end token
                read.pop()
            columns = slice(source.text_span.start, source.text_span.start + len(read))
            maps = [
                outcome.attention[shown.index(h), at : at + len(ids), columns] for h, at in chosen
            ]
            found.append(Attention(np.mean(maps, 0) / max(strength, 1e-6), read, written))
        return found

    @cached_property
    def _heads(self) -> Heads:
        with suppress(OSError, ValueError, TypeError):  # there is no cache, or it is damaged
            return Heads(**json.loads(Path(self._cache or "").read_bytes()))
        heads = self._chosen_heads()
        if self._cache:
            with suppress(OSError, RunError, UsageError):  # the cache is full or read-only
                self._cache.parent.mkdir(parents=True, exist_ok=True)
                with replacing(self._cache) as partial:
                    partial.write_text(json.dumps(heads._asdict()))
        return heads

    def _chosen_heads(self) -> Heads:
        """Under the model's own options, so that it does not matter which run came first."""
        import numpy as np

        model, options = self._model, _own_options(self._model)
        encoder, targets = model.source_encoder(options), model.target_encoder(options)
        shuffler, sources = random.Random(0), []
        for _ in range(_LISTS):
            words = shuffler.sample(_WORDS, _LIST_SIZE)
            source = encoder.encode(" ".join(words) + ".", 0, even_if_blank=True)
            ids, _ = targets.encode(" ".join(shuffler.sample(words, _LIST_SIZE)) + ".")
            sources.append(_to_be_read(source, ids, ()))
        plan, twins = make_plan(options, model, self._engine.capabilities), []
        answers = self._engine.submit(plan, sources, Event(), Priority.URGENT)
        for source, answer in zip(sources, answers, strict=True):
            if isinstance(outcome := answer.result(), RunError):
                raise outcome
            read = [model.tokenizer.source.decode([token]) for token in source.sentence_ids]
            written = [model.targets.text([token]) for token in source.targets[0]]
            for row, text in enumerate(written):
                if text.isalnum() and read.count(text) == written.count(text) == 1:
                    twins.append(
                        outcome.attention[:, row : row + 2, source.text_span[read.index(text)]]
                    )
        if not twins:
            return Heads([(0, 0)], 0.0)
        strengths = np.nan_to_num(np.mean(twins, 0)).flatten()  # [heads,2]
        best = (-strengths).argsort(kind="stable")[:_MOST_HEADS]
        best = best[strengths[best] >= _LEAST_SHARE * strengths[best[0]]]
        return Heads([divmod(place, 2) for place in best.tolist()], float(strengths[best].mean()))


def with_links(output: Hypothesis, source: str, sentences: Sequence["Attention"]) -> Hypothesis:
    from beamcli.text.alignment import links

    return replace(output, alignment=links(sentences, source, output.text))


def faults_of(sentence: "Attention") -> list[str]:
    from beamcli.text.alignment import grounding_faults

    return list(grounding_faults(sentence))


def _to_be_read(source: Source, ids: Sequence[int], heads: tuple[int, ...]) -> Source:
    return Source(source.ids, source.length, targets=(list(ids),), shown_heads=heads)


def _own_options(model: TextModel) -> DecodeOptions:
    metadata, languages = model.metadata, dict[str, Any]()
    slots = {entry for template in metadata.frame_templates for entry in template}
    for name in slots & {"source_lang", "target_lang"}:
        languages[str(name)] = getattr(metadata, str(name)) or min(metadata.languages)
    return DecodeOptions(method="raw", truncate=True, **languages)
