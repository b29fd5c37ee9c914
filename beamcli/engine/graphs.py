"""Searching on a GPU: each size of batch has one CUDA graph that holds a whole step."""

import logging
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial

import torch
from torch.nn.functional import pad

from beamcli.engine.batching import bucket_above
from beamcli.engine.capture import Recorder, overwrite, step_in_place, tensors_of
from beamcli.errors import is_out_of_memory, last_line
from beamcli.kernels.plain import Kernels
from beamcli.models.contract import EncodedSources
from beamcli.models.language_model import LanguageModel
from beamcli.models.prompts import FixedPromptStepper, Prompts
from beamcli.models.slots import Buckets, FixedStepper
from beamcli.models.stepping import Encoding, Stepper
from beamcli.models.transformer import Transformer
from beamcli.search.driver import Run
from beamcli.search.rules import NO_TOKEN
from beamcli.search.settings import SearchSettings
from beamcli.search.state import Sentences
from beamcli.search.step import Rankings, Search
from beamcli.search.strategies import Strategy

log = logging.getLogger(__name__)

_STEPS_UNWATCHED = 4  # asking whether all are done makes the GPU wait for the host
_STEPS_CHECKED = 2  # the second shows whether the first left its results in place
_MOST_GRAPHS = 64
_LEAST_TOKENS, _LEAST_SLOTS, _FEW_ROWS = 16, 256, 64


class _Graph(Run):
    """A run whose step replays a few recorded ones."""

    def __init__(self, recorded: Run, replay: Callable[[], None], recorder: Recorder) -> None:
        super().__init__(recorded.stepper, recorded.search)
        self.recorded, self._replay, self._recorder = recorded, replay, recorder

    def step(self) -> None:
        with self._recorder.active():
            for _ in range(_STEPS_UNWATCHED):
                self._replay()


def _longest_cap(sentences: Sentences) -> int:
    """The one value that starting a graph reads from the device."""
    return int(sentences.caps.max())


class Graphs:
    """For one thread at a time."""

    def __init__(
        self,
        model: Transformer | LanguageModel,
        load_kernels: Callable[[], Kernels],
        recorder: Recorder,
        most_slots: int = 1 << 16,  # that the batches' budget allows a cache
    ) -> None:
        self._most_numbers = most_slots * model.config.slot_size
        self._load_kernels, self._recorder = load_kernels, recorder
        self._graphs: dict[Hashable, _Graph] = {}
        self._arena = model.embedding.new_empty(0)
        self._broken = False

    def start(
        self,
        encoding: Encoding,
        settings: SearchSettings,
        strategy: Strategy,
        sentences: Sentences,
        rankings: Rankings,
    ) -> Run | None:
        """None if this device cannot do it. The run has more sentences, which are padding."""
        if self._broken:
            return None
        try:
            with self._recorder.active():
                return self._load(encoding, settings, strategy, sentences, rankings)
        except Exception as error:  # Triton's, its compiler's and the driver's share no base class
            self._start_afresh(0)
            if is_out_of_memory(error):
                if len(sentences.rows) > 1:
                    raise  # the scheduler tries a smaller batch
                return None  # without a graph, memory is taken only as the output grows
            self._broken = True
            log.warning("searching without CUDA graphs, which is slower: %s", last_line(error))
            return None

    def _load(
        self,
        encoding: Encoding,
        settings: SearchSettings,
        strategy: Strategy,
        sentences: Sentences,
        rankings: Rankings,
    ) -> _Graph:
        """The graph for this batch's size, set to the start of its search."""
        batch, length = sentences.text_mask.shape
        steps = _longest_cap(sentences) + len(settings.lead_ids)
        # Attention skips the padding, so few and generous sizes cost little but memory.
        least = _LEAST_TOKENS * (4 if batch * settings.beam <= _FEW_ROWS else 1)
        lengths = (
            1 << (count - 1).bit_length() for count in (max(length, least), max(steps, 4 * least))
        )
        sizes = Buckets(bucket_above(batch), settings.beam, *lengths)
        quicker = getattr(self._load_kernels(), "best_extensions", None)
        settings = replace(settings, best_extensions=quicker, fixed_shapes=True)
        if isinstance(encoding, Prompts):
            sizes = sizes._replace(prompts=bucket_above(max(encoding.cache.size(3), _LEAST_SLOTS)))
            needed = FixedPromptStepper.arena_size(encoding.model, sizes)
        else:
            assert isinstance(encoding, EncodedSources)
            needed = FixedStepper.arena_size(encoding.model, sizes)
        steering = sentences.prefixes, sentences.terms, sentences.guards, sentences.copies
        required = tuple(part.shape[1:] for part in (*steering, sentences.matches))
        key = (sizes, required, settings, strategy, *(ranking for ranking, _ in rankings))
        if needed > len(self._arena):
            # Growing drops all graphs, so it should be rare.
            self._start_afresh(max(needed + needed // 4, min(8 * needed, self._most_numbers)))
        elif len(self._graphs) >= _MOST_GRAPHS and key not in self._graphs:
            self._start_afresh(len(self._arena))
        # The last sentence is repeated to fill the bucket.
        rows = [min(row, batch - 1) for row in range(sizes.sentences)]

        def start() -> Run:
            padded, padding = sentences.keep(sentences.rows[rows]), (0, sizes.source - length)
            padded = padded._replace(text_mask=pad(padded.text_mask, padding))
            if sizes.prompts:
                padded = padded._replace(prompts=pad(padded.prompts, padding, value=NO_TOKEN))
            search = Search(
                settings,
                strategy,
                Sentences.start(*padded[1:]),
                [(ranking, expected[rows]) for ranking, expected in rankings],
                room=sizes.target - len(settings.lead_ids),
            )
            return Run(
                self._stepper(encoding.select(rows), sizes, settings), search, settings.lead_ids
            )

        if key not in self._graphs:
            self._graphs[key] = self._record(start)
        overwrite(tensors_of(self._graphs[key].recorded), start())
        return self._graphs[key]

    def _stepper(self, encoding: Encoding, sizes: Buckets, settings: SearchSettings) -> Stepper:
        normalise = not settings.reads_logits
        if isinstance(encoding, Prompts):
            return FixedPromptStepper(encoding, sizes, self._arena, normalise)
        assert isinstance(encoding, EncodedSources)
        arguments = encoding.memory, sizes, self._arena, normalise
        return FixedStepper(encoding.model, self._load_kernels(), *arguments)

    def _record(self, start: Callable[[], Run]) -> _Graph:
        uncaptured, state = start(), start()
        for _ in range(_STEPS_CHECKED):
            uncaptured.step()
        replay = self._recorder.record(partial(step_in_place, state))
        for _ in range(_STEPS_CHECKED):
            replay()
        pairs = zip(tensors_of(state.search), tensors_of(uncaptured.search), strict=True)
        if not all(torch.allclose(*pair, rtol=0, atol=1e-3, equal_nan=True) for pair in pairs):
            raise RuntimeError("a replayed step differs from the same step run directly")
        return _Graph(state, replay, self._recorder)

    def _start_afresh(self, arena_size: int) -> None:
        self._graphs.clear()
        self._recorder.reset()
        self._arena = self._arena.new_empty(0)  # first, so that both never exist at once
        self._arena = self._arena.new_empty(arena_size)
