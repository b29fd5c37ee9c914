"""An attention LSTM with input feeding (Luong, Pham and Manning, 2015), and an example of the plain
contract: `encode` and `step`, with the optional `attention` and `encoder_states`.

Shapes: B sentences, N rows (one per live beam), S source tokens, T target tokens, D width.
"""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


class AttentionLSTM(nn.Module):
    def __init__(self, vocabulary_size: int, width: int, dropout: float) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, width)
        self.encoder = nn.LSTM(width, width, batch_first=True, bidirectional=True)
        self.merge = nn.Linear(2 * width, width)
        self.cell = nn.LSTMCell(2 * width, width)
        self.query = nn.Linear(width, width, bias=False)
        self.combine = nn.Linear(2 * width, width)
        self.dropout = nn.Dropout(dropout)
        self.scale = width**-0.5

    @torch.jit.export
    def encode(self, source: Tensor, mask: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        embedded = self.dropout(self.embedding(source))
        # Packed, so that the backward direction starts at the sentence's end, not in its padding.
        packed = pack_padded_sequence(embedded, mask.sum(1).cpu(), True, enforce_sorted=False)
        both, _ = pad_packed_sequence(self.encoder(packed)[0], True, total_length=source.size(1))
        states = self.merge(self.dropout(both)) + embedded  # [B,S,D]
        zeros = torch.zeros_like(states[:, 0])
        # State: the cell's two vectors, the last output, and the last attention weights.
        return [states, mask], [zeros, zeros, zeros, mask.to(states.dtype)]

    @torch.jit.export
    def step(
        self, tokens: Tensor, position: Tensor, memory: list[Tensor], state: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        state = self._advance(self.embedding(tokens), memory, state)
        return self._logits(state[2]), state

    @torch.jit.export
    def attention(self, memory: list[Tensor], state: list[Tensor]) -> Tensor:
        return state[3]

    @torch.jit.export
    def encoder_states(self, memory: list[Tensor]) -> Tensor:
        return memory[0]

    def forward(self, source: Tensor, mask: Tensor, inputs: Tensor) -> Tensor:
        """For training: the logits that follow each of the decoder's inputs [B,T]."""
        memory, state = self.encode(source, mask)
        outputs = []
        for embedded in self.dropout(self.embedding(inputs)).unbind(1):
            state = self._advance(embedded, memory, state)
            outputs.append(state[2])
        return self._logits(torch.stack(outputs, 1))

    def _advance(self, embedded: Tensor, memory: list[Tensor], state: list[Tensor]) -> list[Tensor]:
        states, mask = memory
        hidden, cell = self.cell(torch.cat([embedded, state[2]], 1), (state[0], state[1]))
        scores = (states * self.query(hidden)[:, None]).sum(2) * self.scale  # [N,S]
        weights = scores.masked_fill(~mask, float("-inf")).softmax(1)
        context = (weights[:, :, None] * states).sum(1)
        output = self.dropout(self.combine(torch.cat([hidden, context], 1)).tanh())
        return [hidden, cell, output, weights]

    def _logits(self, output: Tensor) -> Tensor:
        return output @ self.embedding.weight.T
