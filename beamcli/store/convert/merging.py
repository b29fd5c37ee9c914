"""Merging a PEFT adapter's weights, so that they compute what PEFT does before a merge."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from beamcli.errors import ModelError
from beamcli.store import library

_SCALED_IF_TIED = ("longt5", "switch_transformers", "umt5")


def write_merged(
    adapter: Path, base: Path, model_type: object, merged: Path, has_tokenizer: bool
) -> None:
    """Writes the weights and the config. With `has_tokenizer`, `merged` holds the adapter's."""
    peft = library.imported("peft", "a PEFT adapter")
    model = library.load_model(base, library.read_config(base, model_type)[0], "auto")
    with library.opening(), warnings.catch_warnings(), torch.random.fork_rng([]):
        warnings.simplefilter("ignore")  # of tied weights, which are dealt with here
        warnings.filterwarnings("error", ".*missing adapter keys")  # it would merge nothing there
        torch.default_generator.manual_seed(0)  # for new tokens that the adapter has no rows for
        rows = len(model.get_input_embeddings().weight)
        tokens = len(library.load_tokenizer(merged)) if has_tokenizer else 0
        trained = _trained_rows(model, peft.load_peft_weights(str(adapter), device="cpu"))
        if (size := trained or max(rows, tokens)) != rows:
            model.resize_token_embeddings(size)
        adapted = peft.PeftModel.from_pretrained(model, str(adapter), torch_device="cpu")
        if not hasattr(adapted, "merge_and_unload"):
            raise ModelError("this kind of adapter cannot be merged into weights, as LoRA can")
        # A merge into a weight that two layers share would change both of them.
        tuned = peft.tuners.tuners_utils.BaseTunerLayer
        _unshare(adapted, (p.get_base_layer() for p in adapted.modules() if isinstance(p, tuned)))
        was_shared = _shares_input_embeddings(model)
        was_tied = getattr(model.config, "tie_word_embeddings", False)
        model = adapted.merge_and_unload()
        if was_shared and not _shares_input_embeddings(model):
            raise ModelError(
                "it changes only one of the embeddings that its base's encoder and decoder share, "
                "which merged weights cannot express"
            )
        _record_ties(model)
        if was_tied and not model.config.tie_word_embeddings and model_type in _SCALED_IF_TIED:
            raise ModelError(f"it changes the tied output layer, which {model_type} cannot untie")
        _unshare(model, model.modules())  # or the file would lack those that are no longer tied
        model.save_pretrained(merged)


def _trained_rows(model: Any, weights: dict[str, Tensor]) -> int | None:
    """The size of the vocabulary that the adapter was trained with, if its weights show that."""
    tables = model.get_input_embeddings(), model.get_output_embeddings()
    names = "|".join(re.escape(name) for name, part in model.named_modules() if part in tables)
    pattern = rf"\.({names})\.((base_layer\.|lora_B\.)?weight|(?P<across>lora_embedding_A))$"
    for name, weight in weights.items():
        if found := re.search(pattern, name):
            return weight.size(1 if found["across"] else 0)
    return None


def _unshare(model: nn.Module, layers: Iterable[nn.Module]) -> None:
    """Gives these layers their own copy of each weight that the model uses twice."""
    weights = model.named_parameters(remove_duplicate=False)
    uses = Counter(weight.data_ptr() for _, weight in weights)
    for layer in list(layers):
        for name, weight in list(layer.named_parameters(recurse=False)):
            if uses[weight.data_ptr()] > 1:
                setattr(layer, name, nn.Parameter(weight.detach().clone(), False))


def _shares_input_embeddings(model: Any) -> bool:
    if not model.config.is_encoder_decoder:
        return False
    sides = model.get_encoder(), model.get_decoder()
    tables: list[Any] = [getattr(side, "embed_tokens", None) for side in sides]
    return all(tables) and tables[0].weight.equal(tables[1].weight)


def _record_ties(model: Any) -> None:
    """PEFT tells only the outer config that the output layer has weights of its own."""
    if not model.get_input_embeddings().weight.equal(model.get_output_embeddings().weight):
        for config in model.config, model.config.get_text_config(decoder=True):
            config.tie_word_embeddings = False
