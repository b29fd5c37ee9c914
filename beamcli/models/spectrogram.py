"""The log-mel spectrogram that Whisper reads (Radford et al., 2022)."""

from functools import cache

import numpy as np

from beamcli.models.config import SpeechConfig

RATE, HOP, _WINDOW = 16_000, 160, 400  # samples
_FLOOR, _RANGE = 1e-10, 8.0  # a power, and powers of ten below the loudest


def log_mel(samples: np.ndarray, config: SpeechConfig) -> np.ndarray:
    """-> [2 x frames,bins]. Silence follows the samples."""
    count = 2 * config.frames
    sound = np.pad(samples[: count * HOP], (0, max(count * HOP - len(samples), 0)))
    sound = np.pad(sound, _WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(sound, _WINDOW)[::HOP][:count]
    spectra = np.fft.rfft(frames * np.hanning(_WINDOW + 1)[:-1].astype(np.float32))
    powers = (np.square(spectra.real) + np.square(spectra.imag)).T.copy()
    # Not a matrix product, for which numpy would start threads of its own
    bands = [np.einsum("b,bt->t", w, powers[at : at + len(w)]) for at, w in _bands(config.mel_bins)]
    levels = np.log10(np.maximum(np.stack(bands, 1), _FLOOR, dtype=np.float32))
    return (np.maximum(levels, levels.max() - _RANGE) + 4) / 4


@cache
def _bands(count: int) -> list[tuple[int, np.ndarray]]:
    """Triangles of equal area on Slaney's scale, each with its first frequency bin."""
    step = np.log(6.4) / 27  # the scale is linear up to 1 kHz, which is 15 mel
    mels = np.linspace(0, 15 + np.log(RATE / 2000) / step, count + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * step))
    frequencies, bands = np.fft.rfftfreq(_WINDOW, 1 / RATE), []
    for low, middle, high in zip(edges, edges[1:], edges[2:], strict=False):
        weights = np.interp(frequencies, [low, middle, high], [0, 2 / (high - low), 0])
        bands.append((int((weights > 0).argmax()), np.trim_zeros(weights).astype(np.float32)))
    return bands
