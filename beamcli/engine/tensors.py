"""The models that run in torch, on their device."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cached_property
from threading import Lock
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from beamcli.engine.capture import CudaRecorder
from beamcli.engine.device import checked_gpu_kernels, choose_device, choose_dtype, pad_vocabulary
from beamcli.engine.graphs import Graphs
from beamcli.errors import RunError, last_line
from beamcli.kernels.plain import Kernels
from beamcli.models import contract
from beamcli.models.bridge import Bridge
from beamcli.models.language_model import LanguageModel
from beamcli.models.prompts import PromptReader
from beamcli.models.spectrogram import log_mel
from beamcli.models.steppers import Ensemble, padded
from beamcli.models.stepping import Encoding
from beamcli.models.transformer import SpeechTransformer, Transformer
from beamcli.store.archive import Archive
from beamcli.store.torchscript import interpreted
from beamcli.text.sources import Source

log = logging.getLogger(__name__)

_setting_threads = Lock()
# Not cuDNN's attention, which plans anew for each shape, and every batch has its own.
_GPU_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Tensors:
    ensemble = Ensemble

    def __init__(self, device: str, dtype: str) -> None:
        self.device = choose_device(device)
        self.dtype = choose_dtype(dtype, self.device)
        self.names = str(self.device), str(self.dtype).removeprefix("torch.")
        self.graphs: Graphs | None = None
        self._readers: dict[LanguageModel, PromptReader] = {}

    def free_bytes(self) -> int:
        return torch.cuda.mem_get_info(self.device)[0]

    def use_graphs(self, model: Any, most_slots: int) -> None:
        self.graphs = Graphs(model, lambda: self._kernels, CudaRecorder(self.device), most_slots)

    @contextmanager
    def running(self, threads: int) -> Iterator[None]:
        _use_threads(threads)
        with ExitStack() as contexts, torch.inference_mode(), interpreted():
            if self.device.type == "cuda":  # Triton launches its kernels on the current device
                contexts.enter_context(torch.cuda.device(self.device))
                contexts.enter_context(sdpa_kernel(_GPU_ATTENTION))
            yield

    def place(self, module: Any) -> Any:
        if isinstance(module, Bridge):
            module.load(self.device, self.dtype)
            return module
        try:
            module.to(self.device, self.dtype)
        except RuntimeError as error:
            raise RunError(f"cannot put the model on {self.device}: {last_line(error)}") from error
        if self.device.type == "cuda" and isinstance(module, Transformer | LanguageModel):
            pad_vocabulary(module)
        return module

    def read(self, module: Any, sources: Sequence[Source], pad_id: int) -> Encoding:
        lists = [source.ids for source in sources]
        if isinstance(module, LanguageModel):
            if module not in self._readers:
                self._readers[module] = PromptReader(module, self._kernels)
            return self._readers[module].read(lists)
        if isinstance(module, SpeechTransformer):
            config: Any = module.config
            sounds = [source.media.samples for source in sources if source.media]
            features = torch.stack([torch.from_numpy(log_mel(sound, config)) for sound in sounds])
            heard = torch.ones(len(sounds), config.frames, dtype=torch.bool, device=self.device)
            encoded = contract.encode(module, features.to(self.device), heard)
            return contract.EncodedSources(module, *encoded, self.device)
        ids, mask = padded(lists, pad_id, self.device)
        if isinstance(module, Bridge):
            return module.read(ids, mask, [source.media for source in sources])
        return contract.EncodedSources(module, *contract.encode(module, ids, mask), self.device)

    def text_mask(self, sources: Sequence[Source]) -> Tensor:
        """[B,S]: true in each source, but not in its prompt or padding"""
        spans = [(source.text_span.start, source.text_span.stop) for source in sources]
        starts, ends = torch.tensor(spans, device=self.device)[:, :, None].unbind(1)
        places = torch.arange(max(len(source.ids) for source in sources), device=self.device)
        return (places >= starts) & (places < ends)

    def mean_states(self, encoding: Any, sources: Sequence[Source]) -> Tensor:
        mask = self.text_mask(sources)
        states = contract.encoder_states(encoding.model, encoding.memory, mask)
        return states.where(mask[:, :, None], 0).sum(1) / mask[:, :, None].sum(1)

    def predictor(self, archive: Archive) -> Callable[[Tensor], list[float]]:
        predictor = archive.load_predictor()
        assert predictor
        predictor.to(self.device)
        return lambda means: predictor(means).tolist()

    @cached_property
    def _kernels(self) -> Kernels:
        if self.device.type != "cpu":
            try:
                return checked_gpu_kernels(self.device, self.dtype)
            except Exception as error:  # as in graphs.py
                log.warning("attending without Triton, which is slower: %s", last_line(error))
        return Kernels()


def _use_threads(count: int) -> None:
    """In this thread alone. New threads inherit the last number that any has set."""
    if torch.get_num_threads() != count:
        with _setting_threads, ThreadPoolExecutor(1) as other:
            usual = other.submit(torch.get_num_threads).result()
            torch.set_num_threads(count)
            other.submit(torch.set_num_threads, usual)
