"""An archive, opened: its text side, and its model on a device."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from beamcli._version import __version__
from beamcli.models.locate import locate_archive
from beamcli.models.metadata import Metadata, archive_hash, read_metadata, read_tokenizer
from beamcli.options import DecodeOptions, DType, ScoreOptions, given_options
from beamcli.text.sources import SourceEncoder
from beamcli.text.targets import TargetDecoder
from beamcli.text.tokenizers import Tokenizer

if TYPE_CHECKING:
    from beamcli.runtime.engine import Engine


@dataclass(frozen=True)
class LoadedModel:
    archive: Path
    metadata: Metadata
    tokenizer: Tokenizer
    targets: TargetDecoder
    engine: Engine

    def signature(self, options: DecodeOptions | ScoreOptions | None) -> dict[str, object]:
        return {
            "beamcli": __version__,
            "model": archive_hash(self.archive),
            "device": str(self.engine.device),
            "dtype": self.engine.dtype_name,
            **({"options": given_options(options)} if options else {}),
        }

    def prompt(self, options: DecodeOptions) -> str:
        return self.metadata.prompt if options.prompt is None else options.prompt

    def source_encoder(self, options: DecodeOptions) -> SourceEncoder:
        end_id, limit = self.metadata.end_id, self.metadata.max_source_length
        return SourceEncoder(self.tokenizer, self.prompt(options), end_id, limit, options.truncate)


def load_model(model: str, device: str, dtype: DType, threads: int | None) -> LoadedModel:
    archive = locate_archive(model)
    metadata = read_metadata(archive)
    tokenizer = read_tokenizer(archive, metadata)

    from beamcli.runtime.engine import Engine  # torch takes a second: refuse bad files first

    engine = Engine(archive, metadata, tokenizer.size, device, dtype, threads)
    targets = TargetDecoder(tokenizer, metadata.silent_ids)
    return LoadedModel(archive, metadata, tokenizer, targets, engine)
