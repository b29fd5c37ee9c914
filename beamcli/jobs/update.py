"""--update: what an old translation saves a new version of its document, and what it teaches."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from beamcli.api import Decoder
from beamcli.io.documents.catalogue import as_po
from beamcli.io.documents.catalogue_updates import CatalogueUpdate
from beamcli.io.documents.document import Translation, Version
from beamcli.io.documents.message_updates import MessageUpdate
from beamcli.io.documents.updates import Update
from beamcli.io.translations import read_translations
from beamcli.options import DecodeOptions
from beamcli.text.sentences import sentence_spans

AnyUpdate = Update | MessageUpdate | CatalogueUpdate
_BY_KEY: dict[str, type[AnyUpdate]] = {
    "json": MessageUpdate,
    "yaml": MessageUpdate,
    "po": CatalogueUpdate,
}


def update_of(new: Version, source: Version, output: Version, kind: str) -> AnyUpdate:
    return _BY_KEY.get(kind, Update)(new, source, output, kind)


@contextmanager
def with_memory(
    decoder: Decoder, options: DecodeOptions, pairs: list[Translation]
) -> Iterator[DecodeOptions]:
    """The old pairs come after those of the user's own memory, and so win over them."""
    languages = decoder.pipeline.decoding(options).treatment.languages
    # What was left in the source language would teach the model to copy.
    pairs = [pair for pair in pairs if pair.source.strip() and pair.source != pair.target]
    if not pairs:
        yield options
        return
    pairs = [*(s for pair in pairs for s in _sentences(pair, *languages)), *pairs]
    if path := options.translation_memory:
        codes = decoder.pipeline.model.language_codes(options)
        named = codes[0] or languages[0], codes[1] or languages[1]
        pairs = read_translations(path, options.file_encoding, named) + pairs
    with TemporaryDirectory(prefix="beamcli-") as folder:  # options name a memory by its file
        (memory := Path(folder, "old-translation.po")).write_text(as_po(pairs), "utf-8")
        yield replace(options, translation_memory=memory)


def _sentences(pair: Translation, *languages: str | None) -> list[Translation]:
    """So that the unchanged sentences of a changed paragraph keep their corrections."""
    sources, targets = (
        [text[start:end] for start, end in sentence_spans(text, language)]
        for text, language in zip(pair[:2], languages, strict=True)
    )
    return list(map(Translation, sources, targets)) if len(sources) == len(targets) > 1 else []
