"""The sound of an audio or video file, as FFmpeg decodes it through PyAV."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import chain, groupby
from typing import TYPE_CHECKING, Any

from beamcli.errors import InputError, UsageError

if TYPE_CHECKING:
    import numpy as np
    from av import AudioFrame
    from av.container import InputContainer

log = logging.getLogger(__name__)

_BLOCK = 1 << 14  # samples
_JITTER = 0.05  # seconds by which a container's timestamps may be off
_LONGEST_GAP = 3600  # seconds; a longer one is a jump of the clock


def require(*packages: str) -> None:
    for name in packages:
        if not find_spec(name):
            advice = 'in beamcli\'s folder, run: pip install ".[speech]"'
            raise UsageError(f"a recording needs {name}; {advice}")


def duration(path: str) -> float | None:
    """In seconds, if the header tells it."""
    with _opened(path) as container:
        return container.duration / 1e6 if container.duration else None


def samples(path: str, rate: int) -> Iterator[np.ndarray]:
    """Blocks of mono float32. Time runs as in a player, so a gap in the track is silence."""
    import numpy as np

    with _opened(path) as container:
        is_empty = True
        for block in _resampled(_timed(container, path), rate):
            if not np.isfinite(block).all():
                raise InputError(f"{path} has samples that are not numbers")
            is_empty = False
            yield block
    if is_empty:
        raise InputError(f"{path} has no samples that can be decoded")


@contextmanager
def _opened(path: str) -> Iterator[InputContainer]:
    require("av")
    import av

    if os.path.isdir(path):
        raise InputError(f"{path} is a folder, not a recording")
    if not os.path.isfile(path):
        raise InputError(f"there is no file {path[:200]!r}")
    if not os.path.getsize(path):
        raise InputError(f"{path} is empty")
    # FFmpeg gets an open file and no protocol, so neither a name nor a playlist leads elsewhere.
    alone = {"protocol_whitelist": "none"}
    try:
        with (
            open(path, "rb") as file,
            av.open(file, "r", container_options=alone, metadata_errors="replace") as container,
        ):
            if not container.streams.audio:
                raise InputError(f"{path} has no sound track")
            yield container
    except (av.FFmpegError, OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"cannot read {path} as an audio or video file: {reason}") from error


def _decoded(container: InputContainer, path: str) -> Iterator[AudioFrame]:
    import av

    stream: Any = container.streams.best("audio") or container.streams.audio[0]
    if not stream.codec_context:
        raise InputError(f"{path} has its sound in a format that FFmpeg cannot decode")
    stream.codec_context.thread_count = 1
    packets = damaged = 0
    for packet in container.demux(stream):
        packets += bool(packet.size)
        try:
            yield from packet.decode()
        except av.FFmpegError:
            damaged += 1
    if 2 * damaged > packets:
        raise InputError(f"{path} is damaged: most of its sound cannot be decoded")
    if damaged:
        log.warning("%s is damaged: %d of its %d packets were left out", path, damaged, packets)


def _timed(container: InputContainer, path: str) -> Iterator[AudioFrame | float]:
    """The frames, and between them the seconds of each gap."""
    due = (container.start_time or 0) / 1e6
    for frame in _decoded(container, path):
        gap = 0.0 if frame.time is None else frame.time - due
        if _JITTER < gap < _LONGEST_GAP:
            yield gap
        if not -1 < gap <= _JITTER:  # the clock starts again where two files were joined
            due += gap
        due += frame.samples / frame.sample_rate
        yield frame


def _resampled(parts: Iterator[Any], rate: int) -> Iterator[np.ndarray]:
    import av
    import numpy as np

    def form(part: AudioFrame | float) -> tuple[str, str, int] | None:
        if isinstance(part, float):
            return None
        return part.format.name, part.layout.name, part.sample_rate

    for has_sound, run in groupby(parts, form):  # a resampler takes frames of one form only
        if not has_sound:
            count = round(sum(run) * rate)
            for done in range(0, count, _BLOCK):
                yield np.zeros(min(_BLOCK, count - done), np.float32)
            continue
        # FFmpeg's own downmix would weigh the channels, and drop some.
        resampler = av.AudioResampler("flt", rate=rate, frame_size=_BLOCK)
        for frame in chain(run, [None]):
            for block in resampler.resample(frame):
                channels = block.to_ndarray().reshape(block.samples, -1)
                yield channels.T.copy().mean(0)  # numpy is slow along a short last axis
