"""Writing a trained sample model as the archive that ships."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

from torch import nn

from beamcli.models.archive import save_archive
from beamcli.models.metadata import Metadata
from beamcli.text.tokenizers import SentencePieceTokenizer
from sample_models.training import END_ID, PAD_ID, START_ID, UNKNOWN_ID, Pair


def save_sample(
    path: Path, name: str, model: nn.Module, vocabulary: Path, pairs: Sequence[Pair]
) -> None:
    tokenizer = SentencePieceTokenizer(vocabulary.read_bytes())
    source_tokens, target_tokens = (sum(map(len, side)) for side in zip(*pairs, strict=True))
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
    save_archive(path, model, metadata, tokenizer)
    _drop_debug_records(path)


def _drop_debug_records(path: Path) -> None:
    """TorchScript records where each source file was on the machine that compiled it."""
    with zipfile.ZipFile(path) as archive:
        entries = [(entry, archive.read(entry)) for entry in archive.infolist()]
    with zipfile.ZipFile(path, "w") as archive:
        for entry, data in entries:
            if not entry.filename.endswith(".debug_pkl"):
                archive.writestr(entry, data)
