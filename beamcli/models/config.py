"""The shape of a built-in encoder-decoder."""

from dataclasses import dataclass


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
