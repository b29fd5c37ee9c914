"""Decoding a file, as `beamcli decode` does."""

import os
from collections.abc import Generator, Iterable, Iterator
from functools import cached_property
from io import BufferedIOBase
from itertools import chain, islice
from pathlib import Path

from beamcli.api import Decoder
from beamcli.errors import InputError, UsageError, lines_of
from beamcli.io.captions import CAPTIONS
from beamcli.io.formats import FORMATS, Format
from beamcli.io.inputs import InputFile, input_name, is_file, open_input
from beamcli.io.jsonl_input import read_input
from beamcli.io.lines import MAX_RECORD_CHARACTERS, count_lines, is_regular_file, read_windows
from beamcli.io.locks import claimed
from beamcli.io.media import read_text
from beamcli.io.output import check_output
from beamcli.io.sniffing import is_media
from beamcli.jobs.diagnosis import Diagnosis
from beamcli.jobs.document import decode_document
from beamcli.jobs.ledger import begun_job, forget_deleted
from beamcli.jobs.long_job import LongJob, files_read
from beamcli.jobs.options import DOCUMENTS, DecodeJob
from beamcli.options import DecodeInput, DecodeOptions
from beamcli.pipeline.decoding import Window
from beamcli.progress import Progress
from beamcli.results import Result
from beamcli.store.upgrades import as_begun
from beamcli.text.tidying import MAX_LINE_CHARACTERS, tidy

_RECORDED_BYTES = 4 << 20  # some minutes of sound


def decode_file(
    decoder: Decoder,
    job: DecodeJob,
    options: DecodeOptions | None = None,
    progress: Progress | None = None,
) -> None:
    """Write the outputs of the job's input. Warnings go to the logger "beamcli"."""
    options, in_use = options or DecodeOptions(), job.check()
    if job.resume:
        options = as_begun(options, begun_job(Path(str(job.output))))
    decoding = decoder.pipeline.decoding(options)  # before the output is touched
    if decoder.pipeline.model.metadata.modality == "audio":
        job = job.for_recordings()
    elif job.format in CAPTIONS:
        raise UsageError(
            f"-f {job.format} is for a recording, and needs a speech model such as "
            "openai/whisper-base. To translate a file of subtitles, leave out -f"
        )
    if job.format in CAPTIONS and options.n_best > 1:
        raise UsageError("subtitles hold one output; leave out -n, or use -f jsonl")
    if decoding.treatment.translates_text and not options.plain:
        (job := job.by_extension()).check()
    elif job.update and not job.input_format:
        raise UsageError(
            "--update is for translations; give --target-lang and leave out --plain, "
            "or name the files' format with --input-format"
        )
    elif not (job.input_format or options.plain) and job.by_extension().input_format in DOCUMENTS:
        model = decoder.pipeline.model
        if model.metadata.prompts and not (model.prompt(options) or options.template):
            raise UsageError(
                "this model needs --target-lang to translate a document. If each line begins with "
                "its own prompt, add --input-format text"
            )
    progress = progress or Progress()
    with lines_of(input_name(job.file)):
        if job.input_format in DOCUMENTS or job.update:
            with claimed(job.output):
                forget_deleted(job.output)
                in_use |= files_read(decoder, options)
                return decode_document(decoder, job, options, progress, in_use)
        with open_input(job.file) as stream:
            lines = _Decoding(decoder, job, options, stream, progress)
            try:
                lines.write(in_use)
            except InputError as error:
                if lines.is_media and str(job.file) in error.message:  # it has no lines
                    raise InputError(error.message) from None
                raise


class _Decoding(LongJob[str]):
    command = "decode"
    _job: DecodeJob
    _options: DecodeOptions

    def __init__(
        self,
        decoder: Decoder,
        job: DecodeJob,
        options: DecodeOptions,
        stream: BufferedIOBase,
        progress: Progress,
    ) -> None:
        self._stream, self._is_json = stream, job.input_format == "jsonl"
        self._limit = MAX_RECORD_CHARACTERS if self._is_json else MAX_LINE_CHARACTERS
        self._diagnosis = Diagnosis(decoder, options, input_name(job.file))
        # A model of audio or images takes the path itself.
        modality = decoder.pipeline.model.metadata.modality
        reads_media, may_be_media = modality != "text", is_file(job.file) and not job.input_format
        self.is_media = reads_media and may_be_media and is_media(str(job.file), job.encoding)
        self._names_texts = job.input_format == "paths" and not reads_media
        chats = decoder.pipeline.model.metadata.chats_about_images
        self._names_images = job.input_format == "paths" and chats
        is_list = (reads_media or self._names_texts) and not self.is_media
        # A list in a pipe can be read only once, so it cannot be checked ahead.
        if is_list and is_file(job.output) and is_file(job.file):
            paths = (line.strip() for line in InputFile(str(job.file), job.encoding).lines())
            for path in filter(os.path.isfile, paths):
                check_output(job.output, {Path(path): "input"})
        windows = read_windows(stream, job.encoding, decoder.window_size, self._limit)
        if self.is_media:
            windows = iter([[str(job.file)]])
        elif job.format in CAPTIONS:
            windows = iter([_only_line(windows)])
        elif modality == "audio":
            windows = chain.from_iterable(map(self._few_recordings, windows))
        super().__init__(decoder, job, options, windows, progress)
        if progress.is_visible and is_regular_file(stream) and not job.part:
            self.total = self.count()

    def count(self) -> int:
        is_one = self.is_media or self._job.format in CAPTIONS
        return 1 if is_one else count_lines(self._stream, self._job.encoding)

    def _few_recordings(self, window: list[str]) -> Iterator[list[str]]:
        """Only a whole window is written, and kept for --resume."""
        start = size = 0
        for end, path in enumerate(map(self.listed_file, window), 1):
            size += os.path.getsize(path) if path and os.path.isfile(path) else 0
            if size >= _RECORDED_BYTES or end == len(window):
                yield window[start:end]
                start, size = end, 0

    def answer(self, windows: Iterable[list[str]], first: int) -> Generator[list[Result]]:
        def lines() -> Iterator[Window]:
            for window in windows:
                yield list(map(self._item, window))
                if len(window[-1]) > 2 * self._limit and self._options.refuses_long_lines:
                    return  # reading ahead would first have to find that line's end

        ahead = is_regular_file(self._stream)
        return self._decoder.decode_windows(
            lines(), self._options, self._progress.advance, read_ahead=ahead, first_id=first
        )

    def _item(self, line: str) -> str | DecodeInput | InputError:
        if self._is_json:
            return read_input(line)
        if self._names_images and (path := line.strip()) and not os.path.isfile(path):
            return InputError(f"there is no file {path!r}")  # or it would be answered as a text
        if not (self._names_texts and (path := tidy(line, is_path=True).strip())):
            return line
        try:
            return DecodeInput(read_text(path, self._job.encoding), extra={"path": path})
        except InputError as error:
            return error

    def listed_file(self, record: str) -> str | None:
        if not (self._reads_media or self._names_texts):
            return None
        if not self._is_json:
            return tidy(record, is_path=True).strip()
        item = read_input(record)
        return item.source.strip() if isinstance(item, DecodeInput) else None

    def render(self, record: str, result: Result, is_first: bool) -> str:
        return self._format(result, self._options.n_best)

    def warnings(self, record: str, result: Result) -> list[str]:
        return self._diagnosis.add(result)

    def last_warnings(self) -> list[str]:
        return self._diagnosis.summary()

    @cached_property
    def _format(self) -> Format:
        if found := (FORMATS | CAPTIONS).get(self._job.format or "text"):
            return found
        from beamcli.jobs.pretty import PrettyFormat  # a pipe should not pay for importing rich

        return PrettyFormat(self._decoder, self.sink.is_terminal)


def _only_line(windows: Iterator[list[str]]) -> list[str]:
    lines = list(islice(filter(str.strip, chain.from_iterable(windows)), 2))
    if len(lines) != 1:
        raise UsageError(
            f"subtitles are for one recording, but the input lists {'more' if lines else 'none'}; "
            "give the recording itself, or use -f jsonl, which has the times of each"
        )
    return lines
