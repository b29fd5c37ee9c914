"""A Tatoeba folder as token ids, under one SentencePiece vocabulary for both languages."""

import argparse
import gzip
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sentencepiece

Pair = tuple[list[int], list[int]]
PAD_ID, END_ID, UNKNOWN_ID = 0, 1, 2
START_ID = PAD_ID


@dataclass(frozen=True)
class Corpus:
    vocabulary: bytes
    train: list[Pair]
    dev: list[Pair]


def parse_paths(description: str) -> tuple[Path, Path, Path]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="folder with train.tsv.gz and the two dev files")
    parser.add_argument("work", type=Path, help="folder for the vocabulary and the checkpoint")
    parser.add_argument("archive", type=Path, help="the archive to write")
    arguments = parser.parse_args()
    return arguments.data, arguments.work, arguments.archive


def load_corpus(data: Path, languages: tuple[str, str], work: Path, **settings: Any) -> Corpus:
    """The vocabulary is trained with these SentencePiece settings, unless `work` has it."""
    with gzip.open(data / "train.tsv.gz", "rt", encoding="utf-8") as lines:
        texts = [line.rstrip("\n").split("\t") for line in lines]
    dev_sides = [(data / f"dev.{side}").read_text("utf-8").splitlines() for side in languages]
    vocabulary = work / "vocabulary.model"
    if not vocabulary.exists():
        work.mkdir(parents=True, exist_ok=True)
        vocabulary.write_bytes(_train_vocabulary(texts, settings))
    pieces = sentencepiece.SentencePieceProcessor(str(vocabulary), add_eos=True)
    return Corpus(
        vocabulary.read_bytes(),
        train=[(pieces.encode(source), pieces.encode(target)) for source, target in texts],
        dev=list(zip(*map(pieces.encode, dev_sides), strict=True)),
    )


def _train_vocabulary(texts: list[list[str]], settings: dict[str, Any]) -> bytes:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sorted({sentence for pair in texts for sentence in pair})),
        model_writer=model,
        pad_id=PAD_ID,
        eos_id=END_ID,
        unk_id=UNKNOWN_ID,
        bos_id=-1,
        minloglevel=2,
        **settings,
    )
    return model.getvalue()
