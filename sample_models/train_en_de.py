"""Train `sample:en-de`. Run it again after an interruption, and it goes on from its checkpoint.

python -m sample_models.train_en_de DATA WORK sample_models/en-de.pt
"""

import argparse
import gzip
import io
from pathlib import Path

import sentencepiece
import torch
import torch.nn.functional as F
from torch import nn

from beamcli.models.layers import Attention, FeedForward, RelativeBias, TransformerConfig
from beamcli.models.transformer import Transformer, build_transformer
from sample_models.packaging import save_sample
from sample_models.training import END_ID, PAD_ID, UNKNOWN_ID, Muon, Pair, Schedule, train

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
SCHEDULE = Schedule(epochs=5, batch_tokens=4000)
DROPOUT = 0.1


def build_vocabulary(texts: list[list[str]], path: Path) -> None:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sorted({sentence for pair in texts for sentence in pair})),
        model_writer=model,
        vocab_size=CONFIG.vocabulary_size,
        character_coverage=1.0,
        pad_id=PAD_ID,
        eos_id=END_ID,
        unk_id=UNKNOWN_ID,
        bos_id=-1,
        minloglevel=2,
    )
    path.write_bytes(model.getvalue())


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="folder with train.tsv.gz, dev.en and dev.de")
    parser.add_argument("work", type=Path, help="folder for the vocabulary and the checkpoint")
    parser.add_argument("archive", type=Path, help="the archive to write")
    arguments = parser.parse_args()
    data, work = arguments.data, arguments.work
    work.mkdir(parents=True, exist_ok=True)

    with gzip.open(data / "train.tsv.gz", "rt", encoding="utf-8") as lines:
        texts = [line.rstrip("\n").split("\t") for line in lines]
    dev_sides = [(data / f"dev.{side}").read_text("utf-8").splitlines() for side in ("en", "de")]
    vocabulary = work / "vocabulary.model"
    if not vocabulary.exists():
        build_vocabulary(texts, vocabulary)
    pieces = sentencepiece.SentencePieceProcessor(str(vocabulary), add_eos=True)
    pairs: list[Pair] = [(pieces.encode(en), pieces.encode(de)) for en, de in texts]
    dev_pairs = list(zip(*map(pieces.encode, dev_sides), strict=True))

    model = build_model()
    train(model, build_optimizers(model), pairs, dev_pairs, SCHEDULE, work / "checkpoint.pt")
    # Rebuilt without the dropout hooks. float16 halves the file; decoding widens it again.
    trained = build_transformer(CONFIG, model.state_dict()).half()
    save_sample(arguments.archive, "sample:en-de", trained, vocabulary, pairs)


if __name__ == "__main__":
    main()
