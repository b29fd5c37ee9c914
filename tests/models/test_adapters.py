"""PEFT adapters, held to what PEFT computes before any merge."""

import json
import shutil

import huggingface_hub
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import beamcli
from beamcli.store.locate import open_archive
from tests.models.bridged import save_bridged
from tests.models.language_models import CHAT, LINES, save_language_model
from tests.models.test_hub import NAME, hub  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


def save_base(folder, kind="llama", **changes):
    save = save_language_model if kind == "llama" else save_bridged
    return save(folder, kind, **changes)[1]


def save_adapter(base, rows=None, loader=transformers.AutoModelForCausalLM, **settings):
    model = loader.from_pretrained(base)
    torch.manual_seed(0)
    if rows:
        model.resize_token_embeddings(rows)
    settings = {"r": 2, "init_lora_weights": False, "target_modules": "all-linear"} | settings
    adapted = peft.get_peft_model(model, peft.LoraConfig(**settings))
    for weight in adapted.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    adapted.save_pretrained(base.with_name("adapter"))
    return adapted.eval(), base.with_name("adapter")


def assert_as_peft(adapted, folder, tokenizer, line=LINES[1]):
    ids = tokenizer(line, return_tensors="pt").input_ids
    expected = -adapted(input_ids=ids, labels=ids).loss.item() * (ids.size(1) - 1)
    (found,) = beamcli.load(folder, device="cpu", threads=1).score([("", line)])
    assert found.hypotheses[0].logprob == pytest.approx(expected, abs=1e-2)


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize(
    ("kind", "runner"), [("llama", "the tuned path"), ("neox", "transformers")]
)
def test_a_lora_adapter_is_merged_into_its_base(tmp_path, kind, runner):
    tokenizer = save_base(tmp_path / "base", kind)
    adapted, folder = save_adapter(tmp_path / "base")
    assert beamcli.info(folder)["runs_on"] == runner
    assert_as_peft(adapted, folder, tokenizer)

    weights = load_file(file := folder / "adapter_model.safetensors")
    save_file({name.replace("layers", "blocks"): w.clone() for name, w in weights.items()}, file)
    with pytest.raises(beamcli.ModelError, match="missing adapter keys"):
        beamcli.info(folder)


@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": ["lm_head"]},
        {"target_modules": ["embed_tokens"]},
        {"target_modules": ["embed_tokens", "lm_head"]},
        {"target_modules": ["embed_tokens"], "ensure_weight_tying": True},
        {"modules_to_save": ["lm_head"]},
        {"modules_to_save": ["embed_tokens"]},
        {"trainable_token_indices": list(range(250, 290))},
        {"layer_replication": [[0, 2], [1, 3]]},
    ],
    ids=str,
)
def test_shared_weights_are_merged_apart(tmp_path, settings):
    tokenizer = save_base(tmp_path / "base", tie_word_embeddings=True)
    assert_as_peft(*save_adapter(tmp_path / "base", **settings), tokenizer)


@pytest.mark.parametrize("name", ["t5", "bart", "pegasus"])
def test_the_tied_output_layer_of_an_encoder_decoder(layout, tmp_path, name):
    base = tmp_path / "base"
    save_base(base, name) if name == "pegasus" else layout(name, "base")
    loader = transformers.AutoModelForSeq2SeqLM
    adapted, folder = save_adapter(base, loader=loader, target_modules=["lm_head"])
    decoder = beamcli.load(folder, device="cpu", threads=1)
    options = beamcli.DecodeOptions(plain=True, beam=1, max_length=4)
    (found,) = next(decoder.decode(["a cat"], options)).hypotheses
    model = decoder.pipeline.model
    source, lead = model.source_encoder(options).encode("a cat", 1), model.frame(options)[2]
    ids = {"input_ids": [source.ids], "decoder_input_ids": [lead]}
    logits = adapted(**{key: torch.tensor(value) for key, value in ids.items()}).logits[0, -1]
    expected = logits.log_softmax(0)[found.ids[0]].item()
    assert found.token_logprobs[0] == pytest.approx(expected, abs=1e-2)


@pytest.mark.parametrize("spare", [0, 5])
@pytest.mark.parametrize(
    "settings",
    [{}, {"modules_to_save": ["embed_tokens", "lm_head"]}, {"target_modules": ["lm_head"]}],
    ids=str,
)
def test_an_adapter_with_added_tokens(tmp_path, settings, spare):
    tokenizer = save_base(tmp_path / "base")
    tokenizer.add_tokens(["zebra"])
    adapted, folder = save_adapter(tmp_path / "base", len(tokenizer) + spare, **settings)
    tokenizer.save_pretrained(folder)
    assert_as_peft(adapted, folder, tokenizer, "the zebra sat")


@pytest.mark.parametrize("file", ["tokenizer_config.json", "chat_template.json"])
def test_the_adapters_own_chat_template_wins(tmp_path, file):
    save_base(tmp_path / "base", chat_template=CHAT)
    _, folder = save_adapter(tmp_path / "base")
    assert beamcli.info(folder)["chat_template"] == CHAT
    (folder / file).write_text(json.dumps({"chat_template": f"own {CHAT}"}))
    assert beamcli.info(folder)["chat_template"] == f"own {CHAT}"


def test_a_quantised_base_is_refused_before_its_weights_are_fetched(tmp_path, hub):  # noqa: F811
    save_base(base := tmp_path / "base")
    _, folder = save_adapter(base)
    edit(base / "config.json", quantization_config={"load_in_4bit": True})
    edit(folder / "adapter_config.json", base_model_name_or_path=NAME)
    hub.commit(base)
    with pytest.raises(beamcli.ModelError, match=f"its base model {NAME} is quantised"):
        beamcli.info(folder)
    assert "model.safetensors" not in hub.fetched


@pytest.mark.parametrize("is_on_hub", [False, True])
def test_an_adapter_is_merged_again_when_its_base_changes(tmp_path, hub, is_on_hub):  # noqa: F811
    tokenizer = save_base(base := tmp_path / "base")
    _, folder = save_adapter(base)
    if is_on_hub:
        edit(folder / "adapter_config.json", base_model_name_or_path=NAME)
    hub.commit(base)
    made = open_archive(str(folder)).path.stat().st_mtime_ns
    assert open_archive(str(folder)).path.stat().st_mtime_ns == made
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    model.lm_head.weight.data = model.lm_head.weight.data * 2
    model.save_pretrained(base)
    hub.commit(base)
    assert_as_peft(peft.PeftModel.from_pretrained(model, folder).eval(), folder, tokenizer)


def test_an_adapter_on_the_hub_is_followed_to_a_new_commit(tmp_path, hub, monkeypatch):  # noqa: F811
    def file_metadata(url, timeout):
        if url.endswith("/config.json"):
            raise huggingface_hub.errors.EntryNotFoundError("an adapter has none")
        return hub.file_metadata(url, timeout)

    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", file_metadata)
    tokenizer = save_base(tmp_path / "base")
    for rank in 2, 3:
        adapted, folder = save_adapter(tmp_path / "base", r=rank)
        hub.commit(folder)
        assert_as_peft(adapted, NAME, tokenizer)


def test_merged_weights_that_were_deleted_are_made_again(tmp_path):
    tokenizer = save_base(tmp_path / "base", "neox")
    adapted, folder = save_adapter(tmp_path / "base")
    shutil.rmtree(f"{open_archive(str(folder)).path}.merged")
    assert_as_peft(adapted, folder, tokenizer)
