"""A model or an ensemble on its device, and the one choice of how a plan is run there.

A built-in architecture on a CPU runs in C. Any other model, and the torch form of the search, is
left to tensors.py, whose first use imports torch.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from beamcli.engine.batching import choose_budget, window_size
from beamcli.engine.interface import Capabilities, Plan
from beamcli.engine.machine import core_count, cpu_dtype, is_cpu
from beamcli.kernels.library import Library, cpu_library
from beamcli.models.compiled import CompiledModel
from beamcli.models.compiled_language_model import CompiledLanguageModel
from beamcli.models.compiled_transformer import CompiledTransformer
from beamcli.models.preview import Preview, would_pay
from beamcli.models.stepping import Encoding, Stepper
from beamcli.options import DEFAULT_DIVERSITY, DType
from beamcli.plugins import running_plugins
from beamcli.search.compiled import CompiledSettings, compile_settings
from beamcli.search.methods import formula_of
from beamcli.store.archive import Archive
from beamcli.store.metadata import SPEECH
from beamcli.store.packed import packed_blocks
from beamcli.text.sources import Source

if TYPE_CHECKING:
    from beamcli.engine.tensors import Tensors

_FILES_AT_ONCE = 8  # each is run alone, so a larger window would only hold results back
_PIECES_AT_ONCE = 4  # of sound, each with tens of megabytes of keys


class Backend:
    def __init__(
        self, archives: Sequence[Archive], device: str, dtype: DType, threads: int | None
    ) -> None:
        self.archives, self.cores, on_cpu = archives, threads or core_count(), is_cpu(device)
        first, built_in = archives[0].metadata, all(a.metadata.is_built_in for a in archives)
        self._asked = ("cpu", cpu_dtype(dtype, built_in)) if on_cpu else (device, dtype)
        has_kernels = on_cpu and self._asked[1] in ("float32", "int8")
        self.library = cpu_library() if has_kernels else None
        self.models: list[Any] = list(map(self._load, archives))
        self.is_compiled = all(isinstance(model, CompiledModel) for model in self.models)

        slot_size = sum(model.config.slot_size for model in self.models) if built_in else 0
        self.budget = choose_budget(
            None if on_cpu else self.tensors.free_bytes(),
            archives[0].tokenizer.size,
            slot_size * (4 if on_cpu else self.tensors.dtype.itemsize),
            first.is_language_model and built_in,
        )
        is_bridged = any(archive.metadata.is_bridged for archive in archives)
        if is_bridged and (first.is_language_model or first.modality != "text"):
            self.budget = replace(self.budget, sources=1, tokens=1000)
        elif first.modality == "audio":
            self.budget = replace(self.budget, sources=_PIECES_AT_ONCE * (1 if on_cpu else 4))
        # A GPU's graphs share their memory, and some of transformers' models keep state.
        self.takes_turns = on_cpu and not is_bridged
        self.workers = self.cores if self.takes_turns else 1
        is_tuned = built_in and len(archives) == 1 and first.modality == "text"
        if is_tuned and not on_cpu:
            self.tensors.use_graphs(self.models[0], 8 * self.budget.tokens)
        is_fastest = dtype == "fastest" and self.is_compiled and is_tuned
        self.preview = self._load_preview() if is_fastest else None
        self._compiled: WeakKeyDictionary[Plan, CompiledSettings | None] = WeakKeyDictionary()

        names = self._asked if on_cpu else self.tensors.names
        size = _FILES_AT_ONCE if self.budget.sources else window_size(on_cpu, self.cores)
        self.capabilities = Capabilities(
            *names, on_cpu, size, frozenset(self._methods()), bool(self.preview)
        )

    @cached_property
    def tensors(self) -> "Tensors":
        from beamcli.engine.tensors import Tensors

        return Tensors(*self._asked)

    def compiled(self, plan: Plan) -> CompiledSettings | None:
        """The plan's search in its C form, if it has one."""
        if plan not in self._compiled:
            options = plan.options
            is_beam = options.strategy == "beam" and not options.sibling_penalty
            is_diverse = options.strategy == "diverse"
            is_hamming = is_diverse and (options.diversity or DEFAULT_DIVERSITY) == "hamming"
            is_known = (is_beam or is_hamming) and not plan.has_plugins and plan.traced is None
            arguments = plan.search, plan.ranking, plan.strengths
            self._compiled[plan] = (
                compile_settings(*arguments) if self.library and is_known else None
            )
        return self._compiled[plan]

    def is_joinable(self, plan: Plan) -> bool:
        """Whether its sentences can take a step with any others, whenever those began."""
        return self.is_compiled and len(self.models) == 1 and bool(self.compiled(plan))

    def scores_without_torch(self, plan: Plan) -> bool:
        return self.is_compiled and len(self.models) == 1 and bool(formula_of(plan.ranking.method))

    @contextmanager
    def running(self, plan: Plan | None, threads: int, needs_torch: bool) -> Iterator[None]:
        """For all work with the model, in each thread."""
        if self.library:
            self.library.use_threads(threads, self.cores)
        with ExitStack() as contexts:
            if needs_torch:
                contexts.enter_context(self.tensors.running(1 if self.is_compiled else threads))
            if plan and plan.has_plugins:
                contexts.enter_context(running_plugins())
            yield

    def encode(self, sources: Sequence[Source]) -> list[Encoding]:
        """By each model."""
        pad_id = self.archives[0].metadata.padding_of_sources
        return [
            model.read([source.media.samples if source.media else source.ids for source in sources])
            if isinstance(model, CompiledModel)
            else self.tensors.read(model, sources, pad_id)
            for model in self.models
        ]

    def stepper(self, encoded: Sequence[Any], plan: Plan, attends: bool = False) -> Stepper:
        """The plan alone decides on the preview, or an output would depend on its neighbours."""
        if self.preview and plan.may_estimate:
            encoded = [replace(encoded[0], output=self.preview)]
        normalise = len(encoded) > 1 or not plan.search.reads_logits
        steppers = [encoding.stepper(normalise) for encoding in encoded]
        for stepper in steppers if attends or plan.ranking.method.coverage_weight else ():
            stepper.shows_attention = True
        return self.tensors.ensemble(steppers) if steppers[1:] else steppers[0]

    @cached_property
    def predict_ratios(self) -> Callable[[Any], list[float]]:
        """From the sources' mean states."""
        if isinstance(self.models[0], CompiledTransformer):
            return self.models[0].length_ratios
        return self.tensors.predictor(self.archives[0])

    def _load(self, archive: Archive) -> Any:
        library, dtype = self.library, self._asked[1]
        if not library or not archive.metadata.is_built_in:
            archive.load_predictor()  # a damaged one is refused now
            return self.tensors.place(archive.load_module())

        def pack(library: Library = library) -> Any:
            from beamcli.models.packing import packed_model

            module: Any = archive.load_module()
            return packed_model(module, archive.load_predictor(), library, dtype == "int8")

        blocks = packed_blocks(archive, dtype, library, pack)
        if archive.metadata.modality == "audio":
            from beamcli.models.compiled_speech import CompiledSpeech  # it imports numpy

            return CompiledSpeech(archive.metadata.shape, blocks, library)
        kind = CompiledLanguageModel if archive.metadata.is_language_model else CompiledTransformer
        return kind(archive.metadata.shape, blocks, library)

    def _load_preview(self) -> Preview | None:
        (archive,), config, library = self.archives, self.models[0].config, self.library
        assert library
        if not would_pay(config.vocabulary_size, config.width) or getattr(
            config, "logit_cap", False
        ):
            return None

        def fit() -> Any:
            from beamcli.engine.previewing import fitted_preview

            with self.running(None, self.cores, needs_torch=True):
                return fitted_preview(archive, library, self.models[0], self.encode)

        with ThreadPoolExecutor(1) as pool:  # since the fit changes its thread's settings
            blocks = packed_blocks(archive, "preview", library, lambda: pool.submit(fit).result())
        return Preview(library, blocks, archive.metadata.end_id) if blocks else None

    def _methods(self) -> Iterator[str]:
        def has(index: int, method: str) -> bool:
            is_whole = self.archives[index].metadata.is_built_in and method == "teacher_force"
            model = self.models[index]
            return is_whole or isinstance(model, CompiledTransformer) or hasattr(model, method)

        if self.archives[0].metadata.architecture == SPEECH:  # its source has no tokens
            yield from ("embeddings", "teacher_force")
            return
        # An ensemble takes its embeddings and encoder states from its first model.
        yield from (method for method in ("embeddings", "encoder_states") if has(0, method))
        for method in "attention", "teacher_force":
            yield from [method] * all(has(index, method) for index in range(len(self.models)))
