"""Train `sample:zh-en`. Run it again after an interruption, and it goes on from its checkpoint.

python -m sample_models.train_zh_en DATA WORK OUT.pt
"""

import torch
from torch import nn

from sample_models.corpus import load_corpus, parse_paths
from sample_models.lstm import AttentionLSTM
from sample_models.packaging import save_sample
from sample_models.training import Muon, Schedule, train

VOCABULARY_SIZE = 6144
SCHEDULE = Schedule(epochs=10, batch_tokens=2400, pieces=2, warmup_steps=40)


def build_model() -> AttentionLSTM:
    torch.manual_seed(0)
    model = AttentionLSTM(VOCABULARY_SIZE, width=256, dropout=0.2)
    nn.init.normal_(model.embedding.weight, std=0.15)
    return model


def build_optimizers(model: AttentionLSTM) -> list[torch.optim.Optimizer]:
    matrices: list[nn.Parameter] = []
    others: list[nn.Parameter] = []
    for weight in model.parameters():
        is_matrix = weight.dim() == 2 and weight is not model.embedding.weight
        (matrices if is_matrix else others).append(weight)
    return [
        Muon(matrices, lr=1e-2, weight_decay=0.1),
        torch.optim.AdamW(others, lr=1e-2, betas=(0.9, 0.98), weight_decay=0.1, fused=True),
    ]


def main() -> None:
    data, work, archive = parse_paths(__doc__)
    # The rarest characters are left out, so that training sees the unknown token too.
    corpus = load_corpus(
        data,
        ("zh", "en"),
        work,
        model_type="bpe",
        vocab_size=VOCABULARY_SIZE,
        character_coverage=0.9995,
    )
    model = build_model()
    train(model, build_optimizers(model), corpus, SCHEDULE, work / "checkpoint.pt")
    save_sample(archive, "sample:zh-en", model, corpus)


if __name__ == "__main__":
    main()
