import pytest
import torch

import beamcli
from beamcli.kernels.arrays import as_tensor
from beamcli.kernels.library import cpu_library
from beamcli.models.preview import Preview
from beamcli.models.preview_fit import packed_preview
from tests.kernels.cases import generator_of


@pytest.mark.parametrize("is_foreseen", [True, False])
def test_the_likely_tokens_are_exact_even_for_unforeseen_states(is_foreseen):
    random = generator_of(0)
    weight, bias, mixing = random(5001, 256) + 1, random(5001), random(40, 256) / 30
    seen = random(900, 40) @ mixing + random(900, 256) / 100
    states = random(9, 40) @ mixing if is_foreseen else random(9, 256) / 5
    fitted = Preview(cpu_library(), dict(packed_preview(cpu_library(), weight, bias, seen)), 7)
    preview = lambda states: as_tensor(fitted(states))  # noqa: E731
    found, exact = preview(states).log_softmax(1), (states @ weight.T + bias).log_softmax(1)
    is_likely = exact > exact.amax(1, keepdim=True) - 2.5
    is_close = (found - exact)[is_likely].abs() < 0.15
    assert is_close.float().mean() >= (1 if is_foreseen else 0.97)
    assert torch.allclose(found[:, 7], exact[:, 7], atol=0.3)  # the end token
    assert torch.equal(preview(states[3:4]), preview(states)[3:4])


@pytest.mark.slow
def test_no_cache_thread_or_neighbour_changes_an_output(monkeypatch, tmp_path):
    lines, options = ["I am tired.", "Where is the station?"], beamcli.DecodeOptions(n_best=2)
    full = list(beamcli.load(device="cpu", dtype="int8").decode(lines, options))
    monkeypatch.setattr("beamcli.engine.backend.would_pay", lambda *shape: True)
    found = []
    for folder, threads in ("a", 1), ("a", 2), ("b", 2):
        monkeypatch.setenv("BEAMCLI_CACHE", str(tmp_path / folder))
        decoder = beamcli.load(device="cpu", dtype="fastest", threads=threads)
        found.append(list(decoder.decode(lines, options)))
    assert len(list(tmp_path.glob("*/*-preview-*"))) == 2
    assert found[0] == found[1] == found[2] != full
    assert [result.text for result in found[0]] == [result.text for result in full]
    steered = beamcli.DecodeInput("Hello.", prefix="Guten")
    *others, own = decoder.decode([*lines, steered], options)
    assert others == found[0]
    exact = next(beamcli.load(device="cpu", dtype="int8").decode([steered], options))
    assert own.hypotheses == exact.hypotheses

    (path,) = tmp_path.glob("b/*-preview-*")
    whole = path.read_bytes()
    path.write_bytes(whole[:-4000] + bytes(4000))
    beamcli.load(device="cpu", dtype="fastest")
    assert path.read_bytes()[-4000:] == whole[-4000:]
