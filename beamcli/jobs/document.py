"""Translating a document: all of it is read first, and it is written whole or not at all."""

import logging
from contextlib import closing
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING

from beamcli.api import Decoder
from beamcli.declaration import Name
from beamcli.errors import BeamcliError, InputError, UsageError
from beamcli.io.documents.document import Document, Passage, Version
from beamcli.io.inputs import InputFile, input_name, path_or_stdin
from beamcli.io.lines import windows
from beamcli.io.output import InUse, check_output, open_whole
from beamcli.jobs.diagnosis import Diagnosis
from beamcli.jobs.options import DOCUMENTS, DecodeJob
from beamcli.options import DecodeInput, DecodeOptions
from beamcli.progress import Progress
from beamcli.results import Result
from beamcli.text.languages import short_code

if TYPE_CHECKING:
    from beamcli.pipeline.memory import Memory

log = logging.getLogger(__name__)

MAX_CHARACTERS = 32_000_000


def decode_document(
    decoder: Decoder, job: DecodeJob, options: DecodeOptions, progress: Progress, in_use: InUse
) -> None:
    if options.n_best > 1:
        raise UsageError(
            "a document has room for one output; leave out -n, or read it as lines with "
            "--input-format text"
        )
    if options.align:
        raise UsageError(
            "a document has no room for alignments; leave out --align, or read it as lines with "
            "--input-format text"
        )
    check_output(job.output, in_use)
    kind = job.input_format or "text"
    new = _read(job.file, job.encoding, kind)
    if not job.update:
        return _translate(decoder, job, options, progress, in_use, new.document)
    from beamcli.jobs.update import update_of, with_memory  # it imports every kind of memory

    source, output = _old(job.update[0], job.encoding, kind), _old(job.update[1], "utf-8", kind)
    update = update_of(new, source, output, kind)
    with with_memory(decoder, options, update.pairs if update.passages else []) as options:
        _translate(decoder, job, options, progress, in_use, update)


def _translate(
    decoder: Decoder,
    job: DecodeJob,
    options: DecodeOptions,
    progress: Progress,
    in_use: InUse,
    document: Document,
) -> None:
    patterns = [*(options.protect_pattern or ()), *document.patterns]
    if options.protect is False:
        raise UsageError("a document's markup must be protected; leave out --no-protect")
    splits = options.split_sentences is not False
    options = replace(options, split_sentences=splits, protect=True, protect_pattern=patterns)
    decoding = decoder.pipeline.decoding(options)
    _check_language(document, decoding.treatment.languages[1], job)
    memory = decoding.memory
    texts = [
        DecodeInput(_source_of(passage, memory), context=passage.context)
        for passage in document.passages
    ]
    results: list[Result] = []
    progress.start(len(texts))
    batches = windows(texts, decoder.window_size)
    try:
        with closing(
            decoder.decode_windows(batches, options, progress.advance, read_ahead=True)
        ) as answers:
            results += (result for window in answers for result in window)
    except BeamcliError as error:
        line = error.line and document.passages[error.line - 1].line
        raise type(error)(error.message, line) from None
    progress.hide()
    text = document.filled([result.text or None for result in results])
    with open_whole(job.output, in_use) as sink:
        sink.write(text)
    diagnosis = Diagnosis(decoder, options, input_name(job.file))
    pairs = zip(results, document.passages, strict=True)
    warnings = [w for result, at in pairs for w in diagnosis.add(replace(result, id=at.line - 1))]
    for warning in warnings + diagnosis.summary():
        log.warning("%s", warning)


def _check_language(document: Document, target: str | None, job: DecodeJob) -> None:
    """A PO file names the language of its translations."""
    wanted = short_code(getattr(document, "language", None))
    if wanted and target and wanted != target:
        raise UsageError(
            f"the Language header of {input_name(job.file)} says {wanted}, but the translation "
            f"would be into {target}; give another --target-lang or --model, or correct the header"
        )


def _source_of(passage: Passage, memory: "Memory | None") -> str:
    """A stored translation has its accelerator where its translator put it."""
    original = passage.original
    if original and memory and memory.is_exact(original, passage.context):
        return original
    return passage.text


def _old(path: Name, encoding: str, kind: str) -> Version:
    try:
        return _read(path, encoding, kind)
    except InputError as error:  # a bare line number would be taken for one of the input
        place = f"{input_name(path)}, line {error.line}: " if error.line else ""
        raise InputError(place + error.message) from None


def _read(path: Name | None, encoding: str, kind: str) -> Version:
    module, name = DOCUMENTS.get(kind, ("plain_lines", "PlainLines"))
    reader = getattr(import_module(f"beamcli.io.documents.{module}"), name)
    file = InputFile(path_or_stdin(path), encoding, kind)
    lines, size = [], 0
    for number, line in enumerate(file.lines(), 1):
        if "\r" in line:
            raise InputError("has a lone carriage return; save it with LF or CRLF ends", number)
        if (size := size + len(line) + 1) > MAX_CHARACTERS:
            raise file.error(
                f"is over the limit of {MAX_CHARACTERS:,} characters for a document", None
            )
        lines.append(line)
    return Version(file.name, lines, reader)
