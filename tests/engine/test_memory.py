import pytest
import torch

import beamcli
from beamcli.engine.batch import Batch

LINES = ["a b"] * 64


@pytest.mark.parametrize(
    "exhaust",
    [
        lambda: torch.empty(1 << 60),
        lambda: bytearray(1 << 60),
        lambda: (_ for _ in ()).throw(torch.OutOfMemoryError("CUDA out of memory.")),
    ],
)
def test_running_out_of_memory_halves_the_batch_from_then_on(echo, monkeypatch, exhaust):
    decode, tried, room = Batch.decode, [], 5

    def cramped(batch, plan):
        tried.append(len(batch.indices))
        return exhaust() if len(batch.indices) > room else decode(batch, plan)

    monkeypatch.setattr(Batch, "decode", cramped)
    decoder = beamcli.load(echo, threads=1)
    assert [result.text for result in decoder.decode(LINES)] == LINES
    assert tried == [64, 32, 16, 8] + [4] * 16
    room = 0
    with pytest.raises(beamcli.RunError, match="line 1: this sentence alone does not fit"):
        list(decoder.decode(LINES))
