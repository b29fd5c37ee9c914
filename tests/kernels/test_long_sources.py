"""The speech encoder's products and attention on AMX, against torch in float64."""

import numpy as np
import pytest
import torch

from beamcli.kernels.arrays import as_tensor
from beamcli.kernels.libraries import usable_libraries
from beamcli.kernels.library import Library
from beamcli.models.compiled_speech import CompiledSpeech
from beamcli.models.config import SpeechConfig
from beamcli.models.packing import packed_model
from beamcli.models.spectrogram import log_mel
from beamcli.models.transformer import SpeechTransformer


@pytest.fixture(scope="module")
def library():
    if "+amx" not in (library := Library(usable_libraries()[0])).processor:
        pytest.skip("this processor has no AMX")
    return library


@pytest.mark.parametrize("stored", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize(
    ("frames", "width", "head_width"), [(5, 20, 32), (64, 64, 32), (77, 72, 64), (113, 50, 96)]
)
@torch.inference_mode()
def test_the_encoder_keeps_about_17_bits(library, frames, width, head_width, stored):
    sizes = {"width": width, "heads": 3, "head_width": head_width, "feed_forward_width": width + 7}
    sizes |= {"vocabulary_size": 9, "encoder_layers": 2, "decoder_layers": 1, "positions": 4}
    sound = {"mel_bins": 8, "frames": frames, "seconds": frames / 50, "sampling_rate": 16_000}
    config = SpeechConfig(
        **sizes, **sound, timing_heads=[0], biased=True, activation="gelu", attention_scale=0.2
    )
    model, generator = SpeechTransformer(config).eval(), torch.Generator().manual_seed(0)
    for weight in model.parameters():
        spread = weight.size(-1) ** -0.5 if weight.dim() > 1 else 1
        weight.copy_(weight.normal_(0, spread, generator=generator).to(stored))
    blocks = {n: memoryview(bytearray(b)) for n, b in packed_model(model, None, library, False)}
    compiled = CompiledSpeech(config, blocks, library)
    samples = np.random.default_rng(0).standard_normal(320 * frames, np.float32)

    def values(on_amx):
        """Those that the decoder attends to. The keys lie in blocks."""
        library.use_amx(on_amx)
        return as_tensor(compiled.read([samples]).keys[0])[0, 1, :, :frames].double()

    by_vectors, by_tiles = values(False), values(True)
    spectrogram = torch.from_numpy(log_mel(samples, config))[None]
    memory, _ = model.double().encode(spectrogram, torch.ones(1, frames, dtype=torch.bool))
    torch.testing.assert_close(by_tiles, memory[2][0, 1], atol=1e-4, rtol=0)
    assert not torch.equal(by_tiles, by_vectors), "the tiles were used"
