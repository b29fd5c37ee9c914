"""How like speech each moment of a recording is, by Silero's voice-activity detector."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.metadata import distribution
from typing import TYPE_CHECKING, Any

from beamcli.io.audio import require

if TYPE_CHECKING:
    import numpy as np

_RATE, _FRAME, _CONTEXT = 16_000, 512, 64  # the model's own, in samples
_FRAMES_AT_ONCE = 128
# The model misses faint speech, so it hears a copy whose loudest frames have at least this RMS.
_LEVEL, _MOST_GAIN = 0.05, 1000
_RELEASE = 0.7  # of the level in each block, so that a pause's murmur is not raised to speech


def frame_size(rate: int) -> int:
    return round(rate * _FRAME / _RATE)


def judged(blocks: Iterable[np.ndarray], rate: int) -> Iterator[tuple[np.ndarray, float]]:
    """Each frame of 32 ms, with the probability that it is speech. The last may be shorter."""
    import numpy as np

    size, level = frame_size(rate), _LEVEL / _MOST_GAIN
    hidden = cell = np.zeros((1, 1, 128), np.float32)
    context = np.zeros(_CONTEXT, np.float32)
    for block in _one_ahead(_of_size(blocks, size * _FRAMES_AT_ONCE)):
        heard = np.pad(block, (0, -len(block) % size))
        if size != _FRAME:
            spectrum = np.fft.rfft(heard, norm="forward")
            heard = np.fft.irfft(spectrum, len(heard) // size * _FRAME, norm="forward")
        loudest = np.sort(heard.reshape(-1, _FRAME).std(1))[-4:][0]  # but for a click
        level = max(float(loudest), level * _RELEASE, _LEVEL / _MOST_GAIN)
        heard = np.concatenate([context, heard * max(_LEVEL / level, 1)], dtype=np.float32)
        context = heard[-_CONTEXT:]
        frames = np.lib.stride_tricks.sliding_window_view(heard, _CONTEXT + _FRAME)[::_FRAME]
        probabilities, hidden, cell = _model().run(
            ["speech_probs", "hn", "cn"], {"input": frames.copy(), "h": hidden, "c": cell}
        )
        for place, probability in enumerate(probabilities.ravel().tolist()):
            yield block[place * size : (place + 1) * size], probability


def _one_ahead(blocks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """Another thread decodes the next block meanwhile."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, blocks, None)
        while (block := coming.result()) is not None:
            coming = pool.submit(next, blocks, None)
            yield block


def _of_size(blocks: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    import numpy as np

    rest = np.zeros(0, np.float32)
    for block in blocks:
        rest = np.concatenate([rest, block])
        while len(rest) >= size:
            yield rest[:size]
            rest = rest[size:]
    if len(rest):
        yield rest


@cache
def _model() -> Any:
    require("onnxruntime", "silero_vad")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports its use to Microsoft
    import onnxruntime

    # Importing the package would import torch.
    path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k_sequence.onnx")
    options = onnxruntime.SessionOptions()
    options.inter_op_num_threads = options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
