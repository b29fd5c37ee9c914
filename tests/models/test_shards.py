"""A sharded checkpoint is read as its index says."""

import json

import pytest
from safetensors.torch import load_file, save_file

import beamcli
from tests.models.language_models import LINES
from tests.models.test_adapters import save_base
from tests.models.test_hub import NAME, hub  # noqa: F401

pytestmark = pytest.mark.slow

SHARDS = [f"model.safetensors-0000{n}-of-00002.safetensors" for n in (1, 2)]


def logprob(model):
    return next(beamcli.load(model, device="cpu").score([("", LINES[1])])).hypotheses[0].logprob


@pytest.mark.parametrize("kind", ["llama", "neox"])
def test_the_index_names_the_shards(tmp_path, hub, kind):  # noqa: F811
    save_base(folder := tmp_path / "model", kind)
    expected, weights = logprob(folder), load_file(folder / "model.safetensors")
    places = {name: SHARDS[n % 2] for n, name in enumerate(weights)}
    for shard in SHARDS:
        save_file({name: w for name, w in weights.items() if places[name] == shard}, folder / shard)
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": places}))
    (folder / "model.safetensors").unlink()
    (stale := folder / "model-00001-of-00009.safetensors").write_text("of an earlier save")
    hub.commit(folder)
    assert logprob(folder) == logprob(NAME) == expected
    assert stale.name not in hub.fetched

    (folder / SHARDS[1]).unlink()
    with pytest.raises(beamcli.ModelError, match=f"lacks {SHARDS[1]}, which its index names"):
        beamcli.info(folder)
    index.write_text(json.dumps({"weight_map": {"a": f"../model/{SHARDS[0]}"}}))
    with pytest.raises(beamcli.ModelError, match="outside its folder"):
        beamcli.info(folder)
