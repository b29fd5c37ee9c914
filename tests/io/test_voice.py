import subprocess
import sys

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from beamcli.io import voice
from tests.io.recordings import RATE, save_speech, speech


def held(piece, wave, rate=RATE):
    return np.concatenate([wave[round(a * rate) : round(b * rate)] for a, b in piece.spans])


@pytest.mark.parametrize(("gain", "rate"), [(1, RATE), (0.002, RATE), (1, 22_050)])
def test_speech_is_found_and_silence_dropped(tmp_path, gain, rate):
    starts, length = [1, 5, 11], len(speech()) / RATE
    save_speech(path := str(tmp_path / "a.wav"), starts, 14, gain)
    (piece,) = voice.pieces(path, rate, 30)
    assert len(piece.samples) == round(sum(b - a for a, b in piece.spans) * rate)
    for start, (begins, ends) in zip(starts, piece.spans, strict=True):
        assert start - 0.5 < begins < start < start + length < ends < start + length + 0.7


def test_pieces_are_cut_between_sentences(tmp_path):
    wave = save_speech(path := str(tmp_path / "a.wav"), [0, 2, 4, 8], 10)
    found = list(voice.pieces(path, RATE, 2))
    assert [np.square(piece.samples).sum() for piece in found] == pytest.approx(
        [np.square(speech()).sum()] * 4, rel=1e-3
    )
    assert all(np.array_equal(piece.samples, held(piece, wave)) for piece in found)


@pytest.mark.parametrize("level", [0, 0.001, 0.1])
def test_silence_and_hiss_give_nothing(tmp_path, level):
    soundfile.write(tmp_path / "a.wav", np.random.default_rng(0).normal(0, level, 5 * RATE), RATE)
    assert not list(voice.pieces(str(tmp_path / "a.wav"), RATE, 30))


def pieces_of(probabilities, seconds):
    wave = np.arange(512 * len(probabilities), dtype="float32")
    with pytest.MonkeyPatch.context() as patch:
        frames = zip(wave.reshape(-1, 512), probabilities, strict=True)
        patch.setattr(voice, "judged", lambda *_: frames)
        return list(voice.pieces("", RATE, seconds)), wave


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from([0, 0.4, 0.6, 1]), st.integers(1, 70)), max_size=12),
    st.sampled_from([0.2, 1, 2]),
)
def test_all_speech_is_in_one_piece_that_fits(runs, seconds):
    probabilities = np.array([value for value, count in runs for _ in range(count)])
    found, wave = pieces_of(probabilities, seconds)
    for piece in found:
        assert 0 < len(piece.samples) <= seconds * RATE
        assert np.array_equal(piece.samples, held(piece, wave))
    kept = [int(sample) // 512 for piece in found for sample in piece.samples[::512]]
    assert kept == sorted(set(kept))
    assert set(np.flatnonzero(probabilities > 0.5)) <= set(kept)


def test_unbroken_speech_is_cut_where_it_is_least_like_speech():
    found, _ = pieces_of([1] * 50 + [0.6] + [1] * 40, 2)
    assert [piece.spans for piece in found] == [((0, 1.6),), ((1.6, 2.912),)]


@pytest.mark.parametrize(("seconds", "is_longer"), [(1, False), (2.05, False), (2.2, True)])
def test_the_whole_is_untouched(tmp_path, seconds, is_longer):
    wave = save_speech(path := str(tmp_path / "a.wav"), [0], seconds)
    piece, follows = voice.whole(path, RATE, 2)
    assert np.array_equal(piece.samples, wave[: 2 * RATE])
    assert (piece.spans, follows) == (((0, min(seconds, 2)),), is_longer)


def test_torch_is_not_imported(tmp_path):
    save_speech(path := str(tmp_path / "a.wav"), [0], 2)
    code = f"import sys, beamcli.io.voice as v; next(v.pieces({path!r}, 16000, 2)); "
    subprocess.run([sys.executable, "-c", code + "assert 'torch' not in sys.modules"], check=True)
