import av
import numpy as np
import pytest
import soundfile

from beamcli.errors import InputError, UsageError
from beamcli.io import audio
from tests.io.recordings import RATE, encode


def read(path):
    return np.concatenate(list(audio.samples(str(path), RATE)))


def beep(rate=RATE, seconds=2):
    """It sounds in the last half second."""
    times = np.arange(seconds * rate) / rate
    return 0.5 * np.sin(2 * np.pi * 440 * times) * (times >= seconds - 0.5)


def onsets(wave):
    loud = np.flatnonzero(abs(wave) > 0.25)
    return list(loud[np.diff(loud, prepend=-RATE) > RATE / 4] / RATE)


@pytest.mark.parametrize("channels", [1, 2, 6, 11])
def test_channels_are_averaged_exactly(tmp_path, channels):
    wave = np.random.default_rng(0).integers(-32768, 32768, (20_001, channels), "int16")
    soundfile.write(path := tmp_path / "a.wav", wave, RATE)
    assert (found := read(path)).dtype == np.float32
    assert np.array_equal(found, (wave / 32768).mean(1).astype("float32"))
    assert audio.duration(str(path)) == pytest.approx(1.25, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "codec", "rate"),
    [
        ("a.flac", "flac", 22_050),
        ("a.mp3", "mp3", 44_100),
        ("a.m4a", "aac", 44_100),
        ("a.webm", "libopus", 48_000),
        ("a.ogg", "libopus", 48_000),
        ("a.wav", "pcm_mulaw", 8000),
    ],
)
def test_formats_keep_their_times(tmp_path, name, codec, rate):
    wave = read(encode(tmp_path / name, codec, beep(rate), rate))
    assert [*onsets(wave), len(wave) / RATE] == pytest.approx([1.5, 2], abs=0.03)


@pytest.mark.parametrize(
    ("name", "has_video", "onset"), [("a.mkv", True, 4.5), ("a.mp4", True, 4.5), ("a.ts", 0, 1.5)]
)
def test_time_begins_with_the_first_track(tmp_path, name, has_video, onset):
    path = encode(tmp_path / name, "aac", beep(48_000), 48_000, 3, has_video)
    assert onsets(read(path)) == pytest.approx([onset], abs=0.05)


@pytest.mark.parametrize(("extension", "codec"), [("aac", "aac"), ("mp2", "mp2"), ("ts", "mp2")])
def test_the_rate_may_change(tmp_path, extension, codec):
    path, joined = tmp_path / f"a.{extension}", b""
    for rate in 48_000, 32_000, 44_100:
        encode(path, codec, beep(rate), rate)
        joined += path.read_bytes()
    path.write_bytes(joined)
    assert onsets(read(path)) == pytest.approx([1.5, 3.5, 5.5], abs=0.2)


def test_a_flac_from_a_pipe_has_no_length(tmp_path):
    soundfile.write(path := tmp_path / "a.flac", beep(), RATE)
    expected, data = soundfile.read(path)[0], bytearray(path.read_bytes())
    data[21] &= 0xF0
    data[22:42] = bytes(20)  # the rest of the sample count, and the checksum
    path.write_bytes(data)
    assert audio.duration(str(path)) is None
    assert np.array_equal(read(path), expected)


def test_damage_is_told_and_moves_nothing(tmp_path, caplog):
    encode(path := tmp_path / "a.m4a", "aac", beep(seconds=4))
    with av.open(path) as container:
        places = [(packet.pos, packet.size) for packet in container.demux()][20:30]
    data = bytearray(path.read_bytes())
    for start, size in places:
        data[start : start + size] = b"\x55" * size
    path.write_bytes(data)
    assert onsets(read(path)) == pytest.approx([3.5], abs=0.02)
    assert "is damaged" in caplog.text


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "there is no file"),
        (lambda path: path.mkdir(), "is a folder"),
        (lambda path: path.touch(), "is empty"),
        (lambda path: path.write_bytes(b"no sound" * 99), "as an audio or video file"),
        (lambda path: encode(path, None, None, has_video=True), "no sound track"),
        (lambda path: soundfile.write(path, [], RATE, format="WAV"), "no samples"),
        (lambda path: soundfile.write(path, [np.nan], RATE, "FLOAT", format="WAV"), "not numbers"),
    ],
)
def test_bad_files_are_refused(tmp_path, make, message):
    make(path := tmp_path / "a.mp4")
    with pytest.raises(InputError, match=message):
        read(path)


def test_only_the_named_file_is_opened(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    encode("a.ts", "mp2", beep())
    soundfile.write(tmp_path / "concat:a.ts", beep(seconds=1), RATE, format="WAV")
    assert len(read("concat:a.ts")) == RATE
    for name, text in {
        "a.ffconcat": "ffconcat version 1.0\nfile a.ts\n",
        "a.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\na.ts\n#EXT-X-ENDLIST\n",
    }.items():
        (tmp_path / name).write_text(text)
        with pytest.raises(InputError, match="cannot read"):
            read(name)


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setattr(audio, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r"needs av.*\[speech\]"):
        read("a.wav")
