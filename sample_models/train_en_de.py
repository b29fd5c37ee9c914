"""Train `sample:en-de`. Run it again after an interruption, and it goes on from its checkpoint.

python -m sample_models.train_en_de DATA WORK OUT.pt
"""

import torch
import torch.nn.functional as F
from torch import nn

from beamcli.models.config import TransformerConfig
from beamcli.models.layers import Attention, FeedForward, RelativeBias
from beamcli.models.transformer import Transformer, build_transformer
from sample_models.corpus import load_corpus, parse_paths
from sample_models.packaging import save_sample
from sample_models.training import Muon, Schedule, train

CONFIG = TransformerConfig(
    vocabulary_size=6144,
    width=256,
    heads=4,
    head_width=64,
    feed_forward_width=1024,
    encoder_layers=3,
    decoder_layers=2,
    attention_scale=64**-0.5,
    output_scale=256**-0.5,
    max_distance=64,
)
SCHEDULE = Schedule(epochs=6, batch_tokens=4000)
DROPOUT = 0.1


def build_model() -> Transformer:
    torch.manual_seed(0)
    model = Transformer(CONFIG)
    nn.init.normal_(model.embedding, std=0.5)
    for module in model.modules():
        if isinstance(module, RelativeBias):
            nn.init.normal_(module.weight)  # the only signal of word order: start it strong
        elif isinstance(module, Attention | FeedForward):
            # A hook keeps dropout out of the module that decodes.
            module.register_forward_hook(lambda m, _, out: F.dropout(out, DROPOUT, m.training))
    return model


def build_optimizers(model: Transformer) -> list[torch.optim.Optimizer]:
    matrices: list[nn.Parameter] = []
    others: list[nn.Parameter] = []
    for name, weight in model.named_parameters():
        is_matrix = name.endswith(("projection.weight", ".output.weight"))
        (matrices if is_matrix else others).append(weight)
    return [
        Muon(matrices, lr=4e-3, weight_decay=0.1),
        torch.optim.AdamW(others, lr=2e-2, betas=(0.9, 0.98), weight_decay=0.0, fused=True),
    ]


def main() -> None:
    data, work, archive = parse_paths(__doc__)
    corpus = load_corpus(
        data, ("en", "de"), work, vocab_size=CONFIG.vocabulary_size, character_coverage=1.0
    )
    model = build_model()
    train(model, build_optimizers(model), corpus, SCHEDULE, work / "checkpoint.pt")
    # Rebuilt without the dropout hooks.
    save_sample(archive, "sample:en-de", build_transformer(CONFIG, model.state_dict()), corpus)


if __name__ == "__main__":
    main()
