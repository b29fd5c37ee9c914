"""A model or an ensemble on its device, and the one choice of how it is run there."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any, cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from beamcli.engine.batching import choose_budget, window_size
from beamcli.engine.capture import CudaRecorder
from beamcli.engine.device import checked_gpu_kernels, choose_device, choose_dtype, pad_vocabulary
from beamcli.engine.encodings import EncodedSources, Encoding
from beamcli.engine.graphs import Graphs
from beamcli.engine.interface import Capabilities, Plan
from beamcli.engine.previewing import make_preview
from beamcli.errors import RunError, last_line
from beamcli.kernels.cpu import cpu_kernels
from beamcli.kernels.plain import Kernels
from beamcli.models import contract
from beamcli.models.bridge import Bridge
from beamcli.models.compiled import CompiledTransformer
from beamcli.models.contract import Stepper
from beamcli.models.language_model import LanguageModel
from beamcli.models.native import use_kernels
from beamcli.models.preview import Preview, would_pay
from beamcli.models.prompts import PromptReader
from beamcli.models.slots import RowStepper
from beamcli.models.steppers import Ensemble, Primed, mean_probability
from beamcli.models.transformer import Transformer
from beamcli.options import DEFAULT_DIVERSITY, DEFAULT_STRENGTH, DType, as_schedule
from beamcli.search.diverse import Diverse
from beamcli.search.fused import fused_search, is_plain
from beamcli.search.loop import beam_search
from beamcli.search.sampling import Sampling
from beamcli.search.similarity import SimilarityStarter, Vectors
from beamcli.search.state import Sentences
from beamcli.search.step import Rankings, Searched
from beamcli.search.strategies import Beam, Siblings, Strategy
from beamcli.search.tracer import Tracer
from beamcli.store.archive import Archive
from beamcli.store.torchscript import interpreted
from beamcli.text.sources import Media

log = logging.getLogger(__name__)

Encoded = list[Encoding]  # by each model
_FILES_AT_ONCE = 8  # each is run alone, so a larger window would only hold results back
# Not cuDNN's attention, which plans anew for each shape, and every batch has its own.
_GPU_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Backend:
    def __init__(
        self, archives: Sequence[Archive], device: str, dtype: DType, threads: int | None
    ) -> None:
        self.device = choose_device(device)
        self.dtype = choose_dtype(dtype, self.device, all(a.metadata.is_built_in for a in archives))
        # torch's own default counts physical cores, and honours OMP_NUM_THREADS.
        self.cores, on_cpu = threads or torch.get_num_threads(), self.device.type == "cpu"
        self.pad_id = archives[0].metadata.padding_of_sources
        predictor = archives[0].load_predictor()
        self.predictor = predictor.to(self.device) if predictor else None

        has_kernels = on_cpu and self.dtype in (torch.float32, torch.int8)
        self._kernels = cpu_kernels() if has_kernels else None
        leader = archives[0].load_module()
        plain_output = getattr(leader, "output", None)
        self.modules = [self._place(leader), *(self._place(a.load_module()) for a in archives[1:])]
        built_in = all(isinstance(module, Transformer | LanguageModel) for module in self.modules)
        self._compiled = {
            module: CompiledTransformer(module, self._kernels)
            for module in self.modules
            if self._kernels and isinstance(module, Transformer)
        }
        self._readers = {m: PromptReader(m) for m in self.modules if isinstance(m, LanguageModel)}
        slot_size = sum(module.config.slot_size for module in self.modules) if built_in else 0
        self.budget = choose_budget(
            None if on_cpu else torch.cuda.mem_get_info(self.device)[0],
            archives[0].tokenizer.size,
            slot_size * (4 if on_cpu else self.dtype.itemsize),
            bool(self._readers) and built_in,
        )
        first, is_bridged = archives[0].metadata, any(a.metadata.is_bridged for a in archives)
        self.workers = self.cores if on_cpu and not is_bridged else 1  # batches at a time
        if is_bridged and (first.is_language_model or first.modality != "text"):
            self.budget = replace(self.budget, sources=1, tokens=1000)
        self.is_elastic = built_in and bool(self._kernels)  # its bits do not depend on its threads
        self.graphs: Graphs | None = None
        if built_in and not on_cpu and len(archives) == 1:
            recorder, slots = CudaRecorder(self.device), 8 * self.budget.tokens
            self.graphs = Graphs(self.modules[0], lambda: self._attention_kernels, recorder, slots)
        self._strategies: WeakKeyDictionary[Plan, Strategy] = WeakKeyDictionary()

        # An ensemble takes its embeddings and encoder states from its first model.
        methods = {m for m in ("embeddings", "encoder_states") if hasattr(self.modules[0], m)}
        for method in ("attention", "teacher_force"):
            methods |= {method} if all(hasattr(m, method) for m in self.modules) else set()
        methods |= {"teacher_force"} if len(self._readers) == len(self.modules) else set()
        self._preview = None
        if dtype == "fastest" and self.is_elastic and len(archives) == 1:
            self._preview = self._make_preview(archives[0], plain_output)
        names = str(self.device), str(self.dtype).removeprefix("torch.")
        size = _FILES_AT_ONCE if self.budget.sources else window_size(on_cpu, self.cores)
        self.capabilities = Capabilities(*names, on_cpu, size, frozenset(methods))

    @contextmanager
    def running(self) -> Iterator[None]:
        """For all work with the model, in each thread."""
        attention = nullcontext() if self.device.type == "cpu" else sdpa_kernel(_GPU_ATTENTION)
        with attention, torch.inference_mode(), interpreted():
            yield

    def encode(self, source: Tensor, mask: Tensor, media: Sequence[Media | None]) -> Encoded:
        def encoding(module: Any) -> Encoding:
            if isinstance(module, Bridge):
                return module.read(source, mask, media)
            if isinstance(module, LanguageModel):
                rows = zip(source.tolist(), mask.sum(1).tolist(), strict=True)
                prompts = [ids[:length] for ids, length in rows]
                return self._readers[module].read(prompts, self._attention_kernels)
            if compiled := self._compiled.get(module):
                with contract.running_the_model():
                    return EncodedSources(module, compiled, *compiled.encode(source, mask))
            return EncodedSources(module, None, *contract.encode(module, source, mask))

        return list(map(encoding, self.modules))

    def search(
        self,
        encoded: Encoded,
        plan: Plan,
        sentences: Sentences,
        rankings: Rankings,
        before_step: Callable[[], None],
        tracer: Tracer | None = None,
    ) -> list[Searched]:
        """As CUDA graphs or in C where that is possible, and else in the ordinary loop."""
        if plan not in self._strategies:
            self._strategies[plan] = self._strategy(plan)
        arguments = plan.search, self._strategies[plan], sentences, rankings, before_step
        graphs = None if plan.has_plugins or tracer else self.graphs
        if graphs and (answers := graphs.search(encoded[0], *arguments)):
            return answers
        is_compiled = self.is_elastic and len(encoded) == 1 and not plan.has_plugins
        if not (is_compiled and self._kernels and is_plain(*arguments[:2], rankings)):
            return beam_search(self.start_stepper(encoded, plan), *arguments, tracer)
        stepper, options = cast(RowStepper, encoded[0].stepper(normalise=True)), plan.options
        # The plan alone decides this, or a line's output would depend on its neighbours.
        stepper.output = (
            None if options.prefix or options.term or options.glossary else self._preview
        )
        if tracer or sentences.prefixes.numel() or sentences.terms.numel():
            return beam_search(Primed(stepper, plan.search.lead_ids), *arguments, tracer)
        return fused_search(stepper.step_rows, self._kernels, plan.search, *arguments[2:])

    def start_stepper(self, encoded: Encoded, plan: Plan) -> Stepper:
        normalise = len(self.modules) > 1 or not plan.search.reads_logits
        steppers = [encoding.stepper(normalise) for encoding in encoded]
        return Primed(Ensemble(steppers) if steppers[1:] else steppers[0], plan.search.lead_ids)

    def teacher_force(self, encoded: Encoded, tokens: Tensor, mask: Tensor) -> Tensor:
        return mean_probability([encoding.teacher_force(tokens, mask) for encoding in encoded])

    @cached_property
    def _attention_kernels(self) -> Kernels:
        if self.device.type != "cpu":
            try:
                return checked_gpu_kernels(self.device, self.dtype)
            except Exception as error:  # as in graphs.py
                log.warning("attending without Triton, which is slower: %s", last_line(error))
        return self._kernels or Kernels()

    def _place(self, module: Any) -> Any:
        int8 = self.dtype == torch.int8
        if isinstance(module, Bridge):
            module.load(self.device, self.dtype)
            return module
        if self._kernels and isinstance(module, LanguageModel):
            # Each layer is widened as it is packed, so the whole model never exists twice.
            use_kernels(module, self._kernels, int8)
            return module
        try:
            module.to(self.device, torch.float32 if int8 else self.dtype)
        except RuntimeError as error:
            raise RunError(f"cannot put the model on {self.device}: {last_line(error)}") from error
        if self._kernels and isinstance(module, Transformer):
            use_kernels(module, self._kernels, int8)
            for parameter in module.parameters():  # so that the archive's pages can be let go
                parameter.data = parameter.data.clone()
        elif self.device.type == "cuda" and isinstance(module, Transformer | LanguageModel):
            pad_vocabulary(module)
        return module

    def _make_preview(self, archive: Archive, plain: Any) -> Preview | None:
        (module,) = self.modules
        if not would_pay(plain.weight) or getattr(module.config, "logit_cap", False):
            return None

        def start_stepper(sources: Tensor) -> Stepper:
            return self.encode(sources, sources >= 0, ())[0].stepper(normalise=True)

        assert self._kernels is not None
        with self.running():
            return make_preview(archive, self._kernels, plain, module.output, start_stepper)

    def _strategy(self, plan: Plan) -> Strategy:
        options = plan.options
        if options.strategy == "sample":
            return Sampling(options.temperature or 1, options.top_k, options.top_p, options.epsilon)
        if options.strategy == "beam":
            return Siblings(options.sibling_penalty) if options.sibling_penalty else Beam()
        vectors, strength = None, options.diversity_strength
        if plan.vectors is not None:
            vectors = Vectors(torch.from_numpy(plan.vectors).to(self.device))
        elif options.diversity == "embedding":
            vectors = self._embeddings
        name, order = options.diversity or DEFAULT_DIVERSITY, options.diversity_order
        schedule = as_schedule(DEFAULT_STRENGTH if strength is None else strength)
        return Diverse(SimilarityStarter(name, order, vectors), schedule)

    @cached_property
    def _embeddings(self) -> Vectors:
        """The same object for every plan, so that they share their CUDA graphs."""
        return Vectors(contract.embeddings(self.modules[0]))
