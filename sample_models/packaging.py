"""Writing a trained sample model as the archive that ships."""

import zipfile
from pathlib import Path

from torch import nn

from beamcli.store.metadata import Metadata
from beamcli.store.saving import save_archive
from beamcli.text.tokenizers import SentencePieceTokenizer
from sample_models.corpus import END_ID, PAD_ID, START_ID, UNKNOWN_ID, Corpus


def save_sample(path: Path, name: str, model: nn.Module, corpus: Corpus) -> None:
    tokenizer = SentencePieceTokenizer(corpus.vocabulary)
    source_tokens, target_tokens = (sum(map(len, side)) for side in zip(*corpus.train, strict=True))
    metadata = Metadata(
        name=name,
        tokenizer=tokenizer.file_name,
        pad_id=PAD_ID,
        start_id=START_ID,
        end_id=END_ID,
        unknown_id=UNKNOWN_ID,
        forbidden_ids=[PAD_ID, UNKNOWN_ID],
        max_source_length=256,
        max_target_length=256,
        length_ratio=round(target_tokens / source_tokens, 4),
    )
    # float16 halves the file; decoding widens it again.
    save_archive(path, model.half(), metadata, tokenizer)
    _drop_debug_records(path)


def _drop_debug_records(path: Path) -> None:
    """TorchScript records where each source file was on the machine that compiled it."""
    with zipfile.ZipFile(path) as archive:
        entries = [(entry, archive.read(entry)) for entry in archive.infolist()]
    with zipfile.ZipFile(path, "w") as archive:
        for entry, data in entries:
            if not entry.filename.endswith(".debug_pkl"):
                archive.writestr(entry, data)
