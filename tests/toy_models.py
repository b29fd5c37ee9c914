"""Tiny models that meet the plain contract and compile with TorchScript."""

import tokenizers
import torch
from torch import Tensor, nn

from beamcli.models.config import TransformerConfig
from beamcli.models.transformer import Transformer
from beamcli.store.metadata import Metadata
from beamcli.store.saving import save_archive
from beamcli.text.tokenizers import HuggingFaceTokenizer

PAD, END, UNKNOWN = 0, 1, 2
WORDS = ["<pad>", "</s>", "<unk>", "a", "b", "c", "d", "é", "[red]", "|||", "nan", "boom", "loop"]
# Reading the first of each pair, the echo model writes the second.
SPOKEN = {"newline": "x\ny", "tab": "x\ty", "separator": "x\u2028y", "escape": "\x1b[2J"}
WORDS += [*SPOKEN, *SPOKEN.values()]


class TableModel(nn.Module):
    """Its logits are the row of a table that a hash of the source and the prefix picks."""

    def __init__(self, table: Tensor):
        super().__init__()
        self.table = table

    def encode(self, source: Tensor, mask: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        key = (source * mask).sum(1)
        return [key, mask], [torch.zeros_like(key)]

    def step(
        self, tokens: Tensor, position: Tensor, memory: list[Tensor], state: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        row = (state[0] * 31 + tokens + 7 * position + memory[0]) % self.table.size(0)
        return self.table[row], [row]

    def attention(self, memory: list[Tensor], state: list[Tensor]) -> Tensor:
        """In eighths, whose sums are exact."""
        places = torch.arange(memory[1].size(1))
        return (state[0][:, None] * (places + 2) + places) % 5 / 8


class EchoModel(nn.Module):
    """Repeats its source. "nan" makes it return NaN, "boom" raise, and "loop" never end."""

    def __init__(self):
        super().__init__()
        reply = torch.tensor([WORDS.index(SPOKEN.get(word, word)) for word in WORDS])
        self.logits = nn.Parameter(12.0 * nn.functional.one_hot(reply, len(WORDS)))
        self.nan, self.boom, self.loop = (WORDS.index(word) for word in ("nan", "boom", "loop"))
        self.end = END

    def encode(self, source: Tensor, mask: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        if bool((source == self.boom).any()):
            raise ValueError("it went boom")
        padded = nn.functional.pad(source.masked_fill(~mask, self.end), [0, 1], value=1.0)
        state: list[Tensor] = []
        return [padded], state

    def step(
        self, tokens: Tensor, position: Tensor, memory: list[Tensor], state: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        source = memory[0]
        word = source.gather(1, position.clamp(max=source.size(1) - 1)[:, None])[:, 0]
        word = word.masked_fill(source[:, 0] == self.loop, self.loop)
        return self.logits[word].masked_fill((word == self.nan)[:, None], float("nan")), state


def word_tokenizer():
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return HuggingFaceTokenizer(tokenizer.to_str().encode())


def random_transformer(**changes):
    torch.manual_seed(0)
    sizes = {"width": 16, "heads": 2, "head_width": 6, "feed_forward_width": 24}
    layers = {"encoder_layers": 2, "decoder_layers": 2, "position_buckets": 8, "max_distance": 12}
    model = Transformer(TransformerConfig(len(WORDS), **sizes, **layers, **changes))
    for weight in model.parameters():
        nn.init.normal_(weight, mean=float(weight.dim() == 1), std=0.3)
    return model.requires_grad_(False).eval()


def save_toy(path, module, **changes):
    tokenizer = word_tokenizer()
    metadata = Metadata(
        tokenizer=tokenizer.file_name,
        start_id=PAD,
        end_id=END,
        unknown_id=UNKNOWN,
        **{"pad_id": PAD, "forbidden_ids": [PAD], "max_source_length": 20, **changes},
    )
    save_archive(path, module, metadata, tokenizer)
    return path
