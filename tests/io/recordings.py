"""Recordings for tests. In spoken.ogg, eSpeak NG says "We will be early"."""

from pathlib import Path

import av
import numpy as np
import soundfile

RATE = 16_000


def speech():
    return soundfile.read(Path(__file__).with_name("spoken.ogg"), dtype="float32")[0]


def save_speech(path, starts, seconds, gain=1.0):
    """The sentence begins at each of these seconds. -> the samples"""
    wave, said = np.zeros(int(seconds * RATE), np.float32), speech()
    for start in starts:
        wave[int(start * RATE) :][: len(said)] += gain * said
    soundfile.write(path, wave, RATE, subtype="FLOAT")
    return wave


def encode(path, codec, wave, rate=RATE, delay=0, has_video=False):
    """Mono, from `delay` seconds on. Without a codec, there is no sound track."""
    with av.open(str(path), "w") as container:
        sound = codec and container.add_stream(codec, rate=rate, layout="mono")
        if has_video:
            video = container.add_stream("mpeg4", rate=1, width=16, height=16)
            for picture in av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), "uint8")), None:
                container.mux(video.encode(picture))
        if sound:
            frame = av.AudioFrame.from_ndarray(wave[None].astype("float32"), "flt", "mono")
            frame.sample_rate, frame.pts = rate, delay * rate
            container.mux([*sound.encode(frame), *sound.encode(None)])
    return str(path)
