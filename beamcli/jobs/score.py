"""Scoring a file, as `beamcli score` does."""

from collections.abc import Generator, Iterable
from contextlib import closing

from beamcli.api import Decoder
from beamcli.errors import UsageError, lines_of
from beamcli.io.formats import render_scores
from beamcli.io.inputs import InputFile, input_name, path_or_stdin
from beamcli.io.output import check_output
from beamcli.io.pairs import Request
from beamcli.io.score_input import ScoreFormat, Windows, read_records, read_two_files, without_ids
from beamcli.jobs.diagnosis import line_warnings
from beamcli.jobs.long_job import LongJob, files_read
from beamcli.jobs.options import ScoreJob
from beamcli.options import ScoreOptions
from beamcli.progress import Progress
from beamcli.results import Result


def score_file(
    decoder: Decoder,
    job: ScoreJob,
    options: ScoreOptions | None = None,
    progress: Progress | None = None,
) -> None:
    """Write the scores of the job's input. Warnings go to the logger "beamcli"."""
    in_use = job.check()
    with lines_of(name_of_input(job)):
        scoring = _Scoring(decoder, job, options or ScoreOptions(), progress or Progress())
        if job.rerank and scoring.read_as == "text":
            raise UsageError("--rerank needs lists: JSON Lines, or --source with --n-best-file")
        scoring.write(in_use)


def scored_lines(
    decoder: Decoder,
    job: ScoreJob,
    options: ScoreOptions | None = None,
    progress: Progress | None = None,
) -> Generator[Result]:
    """The results of the job's input, as for a `ScoreSummary`. Nothing is written."""
    job.check()
    with lines_of(name_of_input(job)):
        scoring = _Scoring(decoder, job, options or ScoreOptions(), progress or Progress())
        with closing(scoring.results()) as windows:
            for _, results in windows:
                yield from results


def name_of_input(job: ScoreJob) -> str:
    return " and ".join(map(input_name, job.inputs[::-1] if job.target else job.inputs[:1]))


class _Scoring(LongJob[Request]):
    command = "score"
    _job: ScoreJob
    _options: ScoreOptions

    def __init__(
        self, decoder: Decoder, job: ScoreJob, options: ScoreOptions, progress: Progress
    ) -> None:
        check_output(job.output, files_read(decoder, options))  # before the wait for input
        decoder.prepare(options)
        self.read_as, windows = _read(job, decoder)
        self._with_unknown = 0
        super().__init__(decoder, job, options, windows, progress)

    def count(self) -> int:
        return sum(map(len, _read(self._job, self._decoder)[1]))

    def listed_file(self, record: Request) -> str | None:
        return record.source.strip() if self._reads_media else None

    def essence(self, record: Request) -> object:
        return record.id, record.source, [(target.text, target.ids) for target in record.targets]

    def answer(self, windows: Iterable[list[Request]], first: int) -> Generator[list[Result]]:
        return self._decoder.score_windows(windows, self._options, self._progress.advance)

    def render(self, record: Request, result: Result, is_first: bool) -> str:
        job = self._job
        name = job.format or (self.read_as if job.rerank else "text")
        return render_scores(record, result, name, job.per_token, job.rerank, job.n_best, is_first)

    def warnings(self, record: Request, result: Result) -> list[str]:
        self._with_unknown += sum(self._decoder.unknown_id in h.ids for h in result.hypotheses)
        place = f"{name_of_input(self._job)}, line {record.line}"
        return line_warnings(place, result.error, result.truncated and not record.truncated)

    def last_warnings(self) -> list[str]:
        warning = (
            f"{self._with_unknown} of the targets had text that the vocabulary cannot spell, "
            "which was scored as the unknown token"
        )
        return [warning] if self._with_unknown else []


def _read(job: ScoreJob, decoder: Decoder) -> tuple[ScoreFormat, Windows]:
    size, metadata = decoder.window_size, decoder.pipeline.model.metadata
    needs_source = not metadata.is_language_model or metadata.modality != "text"
    records, *sources = (InputFile(path_or_stdin(path), job.encoding) for path in job.inputs)
    if job.target:
        return "text", read_two_files(sources[0], records, size)
    read_as, windows = read_records(
        records, next(iter(sources), None), job.input_format, size, needs_source
    )
    if job.by_text:
        windows = (list(map(without_ids, window)) for window in windows)
    return read_as, windows
