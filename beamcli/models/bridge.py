"""Running one of transformers' own models, with its own cache, in our search.

A source is read once, in one row. Its beams get their rows of the cache when they first branch.

Shapes: B sources, K beams, N rows, V vocabulary.
"""

import copy
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from beamcli.errors import ModelError
from beamcli.io.media import read_image
from beamcli.models.attention import chosen
from beamcli.models.language_model import best_end_first
from beamcli.models.steppers import TensorStepper, padded
from beamcli.models.stepping import Rows, running_the_model
from beamcli.text.sources import Media
from beamcli.text.templates import NO_THINKING

_CACHE_NAMES = ("cache", "past_key_values", "cache_params")


def cache_name(model_class: Any) -> str:
    """As its `forward` takes it."""
    parameters = inspect.signature(model_class.forward).parameters
    if not (names := [name for name in _CACHE_NAMES if name in parameters]):
        raise ModelError(f"{model_class.__name__} cannot go on from a cache, which a search needs")
    return names[0]


def as_question(processor: Any, prompt: str, system: str | None) -> str | None:
    """What a vision-language model reads with its image."""
    if not getattr(processor, "chat_template", None):
        return prompt or None
    text = {"type": "text", "text": prompt or "Describe this image."}
    messages = [{"role": "system", "content": [text | {"text": system}]}] if system else []
    messages.append({"role": "user", "content": [{"type": "image"}, text]})
    return processor.apply_chat_template(
        messages, add_generation_prompt=True, tokenize=False, **NO_THINKING
    )


class Bridge(nn.Module):
    """For one thread at a time, since some models keep state between a prompt and its steps."""

    def __init__(
        self, config: dict[str, Any], load: Callable[[torch.dtype], tuple[Any, Any]]
    ) -> None:
        """`load` gives the model, and its processor's loader. A cast would spoil rotary tables."""
        super().__init__()
        self.config, self._load = config, load

    def load(self, device: torch.device, dtype: torch.dtype) -> None:
        model, self._processor = self._load(dtype)
        self.model: Any = model.to(device).eval().requires_grad_(False)
        if self.config["kind"] == "image" and self.config["decoder_only"] and device.type == "cpu":
            for name, part in model.get_encoder(modality="image").named_modules():
                if name.endswith(".mlp"):
                    part.forward = partial(_tile_by_tile, part.forward)
        self.cache_name = cache_name(type(model))
        rotation = (
            getattr(model.config.get_text_config(decoder=True), "rope_parameters", None) or {}
        )
        # Past this length, LongRoPE rotates every position otherwise, which spoils the cache.
        is_long = rotation.get("rope_type") == "longrope"
        self.short_length: int | None = (
            rotation["original_max_position_embeddings"] if is_long else None
        )
        has_choice = "logits_to_keep" in inspect.signature(model.forward).parameters
        self._settings = {"use_cache": True} | ({"logits_to_keep": 1} if has_choice else {})

    def embeddings(self) -> Tensor:
        return self.model.get_output_embeddings().weight

    @running_the_model()
    def read(self, ids: Tensor, mask: Tensor, media: Sequence[Media | None]) -> "BridgeEncoding":
        """Only an encoder of text is given several sources at once."""
        inputs = (
            self._prepared(media[0])
            if media[0]
            else {"input_ids": ids, "attention_mask": mask.long()}
        )
        rows = torch.arange(len(ids), device=ids.device)
        if not self.config["decoder_only"]:
            states = self.model.get_encoder()(**inputs, return_dict=True)
            return BridgeEncoding(self, rows, inputs.get("attention_mask"), states=states)
        tokens, cache = inputs.get("input_ids", ids[:, :1]), None
        if media[0] and tokens.size(1) < 2:  # the image is read with all tokens but the last
            raise ModelError("this model needs a --prompt for its caption to start from")
        if hasattr(self.model.base_model, "rope_deltas"):  # Qwen's, left by the last image
            self.model.base_model.rope_deltas = None
        mask = torch.ones_like(tokens[:, :-1])
        if mask.numel():  # the last token is left for the first step
            by_token = {name: v[:, :-1] for name, v in inputs.items() if _is_by_token(name)}
            _, cache = self.run(None, **inputs | by_token | {"attention_mask": mask})
        return BridgeEncoding(self, rows, None, cache=cache, prompt=tokens, is_text=not media[0])

    def run(self, cache: Any, **inputs: Any) -> tuple[Tensor, Any]:
        """-> the last position's logits [N,V], and the cache"""
        output = self.model(
            **inputs, **{self.cache_name: cache}, **self._settings, return_dict=True
        )
        if not (caches := [output[name] for name in _CACHE_NAMES if name in output]):
            raise ModelError(f"{type(self.model).__name__} returns no cache, which a search needs")
        return output.logits[:, -1].float(), caches[0]

    def _prepared(self, media: Media) -> dict[str, Any]:
        processor = self._processor()
        if rate := self.config.get("sampling_rate"):
            inputs = processor(media.samples, sampling_rate=rate, return_tensors="pt")
        elif self.config["decoder_only"]:
            text = as_question(processor, media.prompt, media.system)
            start = processor.tokenizer.bos_token
            marks = (
                {"add_special_tokens": False} if text and start and text.startswith(start) else {}
            )
            images = [read_image(media.path)]
            inputs = processor(images=images, text=text, return_tensors="pt", **marks)
        else:
            inputs = processor(read_image(media.path), return_tensors="pt")
        return dict(inputs.to(self.model.device, dtype=self.model.dtype))


def _tile_by_tile(forward: Callable[..., Any], hidden: Tensor, *others: Any, **named: Any) -> Any:
    """The feed-forward values of all of a picture's tiles would be the peak of memory."""
    if others or named or hidden.dim() != 3:
        return forward(hidden, *others, **named)
    return torch.cat(list(map(forward, hidden.split(1))))


def _is_by_token(name: str) -> bool:
    return name == "input_ids" or name.endswith("token_type_ids")


@dataclass(frozen=True)
class BridgeEncoding:
    bridge: Bridge
    rows: Tensor  # [B]: each source's, in what follows
    mask: Tensor | None  # over an encoder's states; a prompt has no padding
    states: Any = None  # an encoder's output
    cache: Any = None  # of a prompt
    prompt: Tensor | None = None  # [1,S]; the cache lacks its last token
    is_text: bool = True

    def select(self, places: Sequence[int]) -> "BridgeEncoding":
        return replace(self, rows=self.rows[list(places)])

    def stepper(self, normalise: bool) -> "_BridgeStepper":
        return _BridgeStepper(self, normalise)

    def teacher_force(self, sequences: Sequence[list[int]]) -> list[float]:
        raise TypeError("a model of transformers is scored step by step")

    @running_the_model()
    def attention(self, sequences: Sequence[list[int]], heads: Sequence[int]) -> list[Any]:
        assert self.mask is not None
        model, hidden = self.bridge.model, self.states.last_hidden_state[self.rows]
        usual = model.config._attn_implementation
        model.set_attn_implementation("eager")  # no other shows its weights
        try:
            output = model(
                encoder_outputs=type(self.states)(last_hidden_state=hidden),
                attention_mask=self.mask[self.rows],
                decoder_input_ids=padded(sequences, sequences[0][0], hidden.device)[0],
                output_attentions=True,
                use_cache=False,
            )
        finally:
            model.set_attn_implementation(usual)
        return chosen(torch.cat(output.cross_attentions, 1), heads)


def _rows_of(tensor: Tensor, rows: Tensor, is_one_source: bool) -> Tensor:
    """The beams of a lone source share one row, which is never copied."""
    return tensor[:1].expand(len(rows), *tensor.shape[1:]) if is_one_source else tensor[rows]


class _BridgeStepper(TensorStepper):
    def __init__(self, encoding: BridgeEncoding, normalise: bool) -> None:
        super().__init__(normalise)
        self._encoding = encoding
        self._cache = copy.deepcopy(encoding.cache)  # one encoding can serve several searches
        self._inputs: dict[str, Any] = {}
        self._history: Tensor | None = None  # [N,T]: the cache's tokens, if it will be spoilt
        prompt, short = encoding.prompt, encoding.bridge.short_length or 0
        if prompt is not None and encoding.is_text and prompt.size(1) <= short + 1 and short:
            self._history = prompt[:, :-1]

    def logits(self, rows: Rows, previous: Tensor) -> Tensor:
        encoding, config = self._encoding, self._encoding.bridge.config
        tokens, position = rows.tokens[:, None], int(rows.positions[0])
        previous = previous if position else encoding.rows[previous]
        is_other = self.has_other_owners(rows)
        is_moved = is_other or not previous.equal(torch.arange(len(tokens), device=tokens.device))
        if self._cache is not None and is_moved:
            getattr(self._cache, "self_attention_cache", self._cache).reorder_cache(previous)
        if encoding.prompt is not None:
            tokens = tokens if position else encoding.prompt[:, -1:].expand_as(tokens)
            if self._history is not None:
                tokens = self._unread(self._history[previous], tokens)
            inputs = {"input_ids": tokens}
        else:
            if is_other:
                self._follow_sources(encoding.rows[rows.owners], previous)
            inputs = self._inputs | {"decoder_input_ids": tokens}
        logits, self._cache = encoding.bridge.run(self._cache, **inputs)
        best_end_first(logits, tokens.new_tensor(config["end_ids"]))
        return logits

    def _unread(self, history: Tensor, tokens: Tensor) -> Tensor:
        """The new tokens, or all of them in the one step that starts a new cache."""
        self._history = whole = torch.cat([history, tokens], 1)
        if history.size(1) != self._encoding.bridge.short_length:
            return tokens
        self._cache = self._history = None
        return whole

    def _follow_sources(self, owners: Tensor, previous: Tensor) -> None:
        states, mask = self._encoding.states, self._encoding.mask
        is_one = len(states.last_hidden_state) == 1
        hidden = _rows_of(states.last_hidden_state, owners, is_one)
        self._inputs = {"encoder_outputs": type(states)(last_hidden_state=hidden)}
        self._inputs |= {} if mask is None else {"attention_mask": _rows_of(mask, owners, is_one)}
        cross = getattr(self._cache, "cross_attention_cache", None)
        for layer in (layer for layer in getattr(cross, "layers", ()) if layer.get_seq_length()):
            layer.keys, layer.values = (
                _rows_of(t, previous, is_one) for t in (layer.keys, layer.values)
            )
