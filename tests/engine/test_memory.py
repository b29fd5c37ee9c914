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
def test_running_out_of_memory_halves_the_batch_for_the_rest_of_the_job(echo, monkeypatch, exhaust):
    decode, tried, room = Batch.search, [], 5

    def cramped(batch, *arguments):
        tried.append(len(batch.sources))
        return exhaust() if len(batch.sources) > room else decode(batch, *arguments)

    monkeypatch.setattr(Batch, "search", cramped)
    decoder = beamcli.load(echo, threads=1)
    assert [result.text for result in decoder.decode(LINES)] == LINES
    assert tried == [64, 32, 16, 8] + [4] * 16
    room, tried[:] = 64, []
    assert [result.text for result in decoder.decode(LINES)] == LINES
    assert tried == [64]
    room = 0
    with pytest.raises(beamcli.RunError, match="line 1: this sentence alone does not fit"):
        list(decoder.decode(LINES))
