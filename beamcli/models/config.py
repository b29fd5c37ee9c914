"""The shape of each built-in architecture."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class TransformerConfig:
    """Stored in archives: a new field needs a default that keeps their behaviour."""

    vocabulary_size: int
    width: int
    heads: int
    head_width: int
    feed_forward_width: int
    encoder_layers: int
    decoder_layers: int
    activation: str = "relu"
    gated: bool = False
    tied_output: bool = True
    attention_scale: float = 1.0
    output_scale: float = 1.0
    norm_epsilon: float = 1e-6
    position_buckets: int = 32
    max_distance: int = 128
    biased: bool = False  # biases in all products, and layer normalisation in place of RMS
    post_norm: bool = False  # normalise after each residual sum, and not at a stack's end
    positions: int = 0  # the size of a table of absolute positions, in place of relative ones
    embedding_scale: float = 1.0
    embedding_norm: bool = False
    source_vocabulary_size: int = 0  # if the source has embeddings of its own

    @property
    def slot_size(self) -> int:
        """The numbers that one token takes in a cache."""
        return self.decoder_layers * 2 * self.heads * self.head_width


@dataclass(frozen=True, kw_only=True)
class SpeechConfig(TransformerConfig):
    """Whisper's. Its encoder reads a spectrogram through two convolutions."""

    mel_bins: int
    frames: int  # the encoder's positions
    seconds: float  # of sound that fill those
    sampling_rate: int
    timing_heads: Sequence[int]  # which follow the sound, counted through the decoder's layers
    prompt_end: str = "a"  # an output's first word has a space before it


@dataclass(frozen=True, kw_only=True)
class LanguageConfig:
    """Stored in archives: a new field needs a default that keeps their behaviour."""

    vocabulary_size: int
    width: int
    heads: int
    groups: int
    head_width: int
    feed_forward_width: int
    windows: Sequence[int]  # for each layer, the keys that a query sees, or 0 for all
    activation: str
    attention_scale: float
    norm_epsilon: float
    tied_output: bool
    end_ids: Sequence[int]
    gated: bool = True
    layer_norm: bool = False  # in place of RMS normalisation
    head_norm: bool = False  # of each query and key
    output_norm: bool = False  # of what each sublayer adds
    biased: Sequence[str] = ()  # of "projection", "output", "widening" and "narrowing"
    positions: int = 0  # the size of a table of absolute positions, in place of rotary ones
    rotation: dict[str, Any] = field(default_factory=dict)  # transformers' rope_parameters
    window_rotation: dict[str, Any] = field(default_factory=dict)  # in the layers with a window
    embedding_scale: float = 1.0
    attention_cap: float = 0.0
    logit_cap: float = 0.0

    @property
    def slot_size(self) -> int:
        """The numbers that one token takes in a cache."""
        return len(self.windows) * 2 * self.groups * self.head_width
