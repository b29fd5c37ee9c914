import numpy as np
import pytest
import soundfile

from beamcli.io.media import read_audio


@pytest.mark.parametrize("window", [1, 30])
def test_a_flac_from_a_pipe_is_read_and_measured(tmp_path, window):
    whole, piped = tmp_path / "whole.flac", tmp_path / "piped.flac"
    soundfile.write(whole, np.sin(np.arange(40_000) / 9) / 2, 16_000)
    data = bytearray(whole.read_bytes())
    data[21] &= 0xF0
    data[22:42] = bytes(20)  # the rest of the sample count, and the checksum
    piped.write_bytes(data)
    samples, seconds = read_audio(str(piped), 16_000, window)
    assert seconds == 2.5
    assert np.array_equal(samples, read_audio(str(whole), 16_000, window)[0])
