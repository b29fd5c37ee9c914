"""An archive, opened: its text side, and its model on a device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from beamcli._version import __version__
from beamcli.errors import ModelError, UsageError
from beamcli.options import DecodeOptions, DType, ScoreOptions, given_options
from beamcli.pipeline.frame import Frame, make_frame
from beamcli.store.archive import Archive
from beamcli.store.locate import open_archive
from beamcli.store.metadata import Metadata
from beamcli.text.sources import SourceEncoder
from beamcli.text.spelling import spelt
from beamcli.text.targets import TargetDecoder, TargetEncoder
from beamcli.text.tokenizers import Tokenizer

if TYPE_CHECKING:
    from beamcli.engine.engine import Engine


@dataclass(frozen=True)
class OpenedModel:
    """All that needs no torch."""

    archives: list[Path]
    metadata: Metadata
    tokenizer: Tokenizer
    targets: TargetDecoder
    members: list[Archive]  # each archive's own

    @property
    def hash(self) -> str:
        return "+".join(member.hash for member in self.members)

    @property
    def tags(self) -> dict[str, int]:
        """The target languages that a line may name at its start, as OPUS-MT's do."""
        return self.metadata.languages if "target_lang?" in self.metadata.before_source else {}

    def signature(
        self, device: str, dtype: str, options: DecodeOptions | ScoreOptions | None
    ) -> dict[str, object]:
        return {
            "beamcli": __version__,
            "model": self.hash,
            "device": device,
            "dtype": dtype,
            **({"options": given_options(options)} if options else {}),
        }

    def prompt(self, options: DecodeOptions) -> str:
        return self.metadata.prompt if options.prompt is None else options.prompt

    def frame(self, options: DecodeOptions) -> Frame:
        return make_frame(self.metadata, options.source_lang, options.target_lang)

    def source_encoder(self, options: DecodeOptions) -> SourceEncoder:
        before, after, _ = self.frame(options)
        tokenizer, prompt = self.tokenizer.source, self.prompt(options)
        marks = set(self.tags.values())
        if options.input_as != "text":
            marks |= {*before, *(self.metadata.languages.values() if before else ())}
            before, prompt = before + tokenizer.encode(prompt.rstrip()), ""  # it is still text
            tokenizer = spelt(tokenizer, options.input_as, after)
        limit = self.metadata.max_source_length
        return SourceEncoder(tokenizer, prompt, before, after, marks, limit, options.truncate)

    def target_encoder(self, options: DecodeOptions) -> TargetEncoder:
        end_id, limit = self.metadata.end_id, self.metadata.max_target_length
        tokenizer = spelt(self.tokenizer, options.output_as, [end_id])
        return TargetEncoder(tokenizer, end_id, limit, options.truncate)

    def target_decoder(self, options: DecodeOptions) -> TargetDecoder:
        if options.output_as == "text":
            return self.targets
        return TargetDecoder(spelt(self.tokenizer, options.output_as, []), [self.metadata.end_id])


@dataclass(frozen=True)
class LoadedModel(OpenedModel):
    engine: Engine


def load_model(
    models: Sequence[str], device: str, dtype: DType, threads: int | None
) -> LoadedModel:
    opened = open_model(models)

    from beamcli.engine.engine import Engine  # torch takes a second: refuse bad files first

    engine = Engine(opened.members, opened.tokenizer.size, device, dtype, threads)
    return LoadedModel(**vars(opened), engine=engine)


def open_model(models: Sequence[str]) -> OpenedModel:
    """Several are an ensemble, which has the first one's defaults."""
    if not models:
        raise UsageError("give at least one model")
    each = list(map(open_archive, models))
    members = [(Path(str(archive.path)), archive.metadata) for archive in each]
    tokenizers = [archive.tokenizer for archive in each]
    tokenizer, metadata = tokenizers[0], members[0][1]
    for name, other, (_, own) in list(zip(models, tokenizers, members, strict=True))[1:]:
        if _tokens(other, own) != _tokens(tokenizer, metadata):
            raise ModelError(
                f"{name} and {models[0]} differ in vocabulary or special tokens, so they cannot "
                "be an ensemble"
            )
        metadata = replace(
            metadata,
            forbidden_sequences=metadata.forbidden_sequences + own.forbidden_sequences,
            max_source_length=min(metadata.max_source_length, own.max_source_length),
            max_target_length=min(metadata.max_target_length, own.max_target_length),
        )
    # The logits of an ensemble are as wide as its narrowest member's.
    shared = set.intersection(*(set(own.forbidden_ids) for _, own in members))
    spelt_ids = {
        token for _, own in members for token in own.forbidden_ids if token < tokenizer.size
    }
    metadata = replace(metadata, forbidden_ids=sorted(shared | spelt_ids))
    targets = TargetDecoder(tokenizer, metadata.silent_ids)
    archives = [archive for archive, _ in members]
    return OpenedModel(archives, metadata, tokenizer, targets, each)


def _tokens(tokenizer: Tokenizer, own: Metadata) -> tuple[object, ...]:
    vocabularies = tokenizer.fingerprint, tokenizer.source.fingerprint
    return vocabularies, own.end_id, own.frame_templates, own.languages
