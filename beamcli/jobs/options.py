"""What a job reads and writes. Each field is the flag of the same name."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from beamcli.declaration import FILES, Name, Options, check_choice, option
from beamcli.errors import UsageError
from beamcli.io.captions import CAPTIONS
from beamcli.io.encodings import check_encoding
from beamcli.io.formats import LINE_FORMATS
from beamcli.io.inputs import is_file, is_standard, open_input
from beamcli.io.output import InUse, files_in_use
from beamcli.io.score_input import ScoreFormat
from beamcli.jobs.ledger import refuse_half_done

# Each with its module in io/documents, and its class
DOCUMENTS = {
    "markdown": ("markdown", "Markdown"),
    "srt": ("subtitles", "Subtitles"),
    "po": ("catalogue", "Catalogue"),
    "html": ("web_page", "WebPage"),
    "vtt": ("web_vtt", "WebVtt"),
    "json": ("json_messages", "JsonMessages"),
    "yaml": ("yaml_messages", "YamlMessages"),
}
InputFormat = Literal[
    "text", "jsonl", "paths", "markdown", "html", "srt", "vtt", "po", "json", "yaml"
]
_BY_EXTENSION: dict[str, InputFormat] = {
    **{".md": "markdown", ".markdown": "markdown", ".html": "html", ".htm": "html"},
    **{".srt": "srt", ".po": "po", ".pot": "po", ".jsonl": "jsonl"},
    **{".mdx": "markdown", ".vtt": "vtt", ".json": "json", ".yaml": "yaml", ".yml": "yaml"},
    ".arb": "json",
}


def _extension(path: Name | None) -> str:
    return Path(os.fspath(path or "").lower().removesuffix(".gz")).suffix


def _path(help: str, group: str = "", **details: Any) -> Any:
    """A job is told by its inputs' content, and not by their names."""
    return option(None, help, group, changes_output=False, **details)


# fmt: off
@dataclass(frozen=True, kw_only=True)
class Job(Options):
    file: Name | None = _path(
        "One source on each line, or a recording or an image. Default: stdin.", names=("file",))
    output: Name | None = _path(
        "Write to this file instead of stdout.", FILES, names=("--output", "-o"), common=True)
    resume: bool = option(
        False, "Continue where an earlier run with the same -o stopped.", FILES,
        changes_output=False, common=["decode"])
    shard: str | None = option(
        None, "Do only the I-th of N equal parts of the input, counting from 1.", FILES,
        metavar="I/N")
    encoding: str = option(
        "utf-8", "The encoding of the input, unless it states its own. Glossaries and the like are "
        "UTF-8, and so is all output.", FILES, metavar="NAME")
    # fmt: on

    @property
    def inputs(self) -> list[Name | None]:
        """The first decides the records."""
        return [self.file]

    @property
    def part(self) -> tuple[int, int] | None:
        if self.shard is None:
            return None
        match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", self.shard)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            problem = f"--shard must be I/N with I from 1 to N, as in 1/4, not {self.shard!r}"
            raise UsageError(problem)
        return int(match[1]), int(match[2])

    def check(self) -> InUse:
        """All that needs no model. -> the files that it reads"""
        check_encoding(self.encoding)
        in_use = files_in_use({"input": self.inputs[:1], "source": self.inputs[1:]})
        for path in self.inputs:
            if path and not os.path.exists(path):  # opening a named pipe would use it up
                open_input(path).close()
        is_new = not is_standard(self.output) and not os.path.exists(str(self.output))
        if self.resume and not (is_new or is_file(self.output)):
            raise UsageError("--resume needs -o with a regular file")
        if not self.resume and is_file(self.output):
            refuse_half_done(Path(str(self.output)))
        if self.part and not all(map(is_file, self.inputs)):
            raise UsageError("--shard reads its input twice, so give a regular file by name")
        return in_use


# fmt: off
@dataclass(frozen=True, kw_only=True)
class DecodeJob(Job):
    input_format: InputFormat | None = option(
        None, 'In jsonl, each line is an object with "source", and optionally "prefix", "terms" '
        'and "expected_length". In paths, each line names a sound, an image or a text file. '
        "The others are documents, which come out with only their text translated. "
        "Default: in a translation by the file's extension, else text.", FILES, common=True)
    format: Literal["text", "jsonl", "moses", "pretty", "srt", "vtt"] | None = option(
        None, "The output format: text, jsonl, moses, pretty, or for a recording srt or vtt. "
        "Default: srt or vtt if -o ends so, else text.",
        FILES, names=("--format", "-f"), metavar="NAME", parse=str, common=True)
    update: tuple[Name, Name] | None = _path(
        "An earlier version of the input, and its translation. Only new and changed passages are "
        "translated, and the rest keeps its corrections. -o may name OLD_OUTPUT.",
        FILES, metavar="OLD_SOURCE OLD_OUTPUT")

    def by_extension(self) -> "DecodeJob":
        """With the format that its file's name tells, unless one is given."""
        found = _BY_EXTENSION.get(_extension(self.file))
        return replace(self, input_format=self.input_format or found)

    def for_recordings(self) -> "DecodeJob":
        """With the subtitles that its output's name asks for, unless a format is given."""
        name: Any = _extension(self.output)[1:]
        return replace(self, format=name) if name in CAPTIONS and not self.format else self

    def check(self) -> InUse:
        is_in_records = self.resume or self.shard or self.format not in (None, "text")
        if self.input_format in DOCUMENTS and is_in_records:
            raise UsageError(
                "a document is written whole and in its own format; "
                "leave out --format, --resume and --shard, or read it as lines with "
                "--input-format text"
            )
        if not self.update:
            return super().check()
        if is_in_records:
            raise UsageError(
                "--update writes a whole translation; leave out --format, --resume and --shard"
            )
        if self.input_format in ("jsonl", "paths"):
            raise UsageError(f"--update takes a document or lines of text, not {self.input_format}")
        # The old output may be replaced: it is read first, and the new one is written whole.
        files_in_use({"input": [self.file, *self.update]})
        for path in self.update:
            if not is_standard(path) and not os.path.exists(path):
                open_input(path).close()
        return super().check() | files_in_use({"old source": self.update[:1]})


@dataclass(frozen=True, kw_only=True)
class ScoreJob(Job):
    file: Name | None = _path(
        "Lines of source<TAB>target, or the JSON Lines of decode. Default: stdin.", names=("file",))
    source: Name | None = _path("A file with one source on each line.")
    target: Name | None = _path("A file with a target for each line of --source.")
    n_best_file: Name | None = _path("A Moses n-best list for the lines of --source.")
    input_format: ScoreFormat | None = option(
        None, "The input's format. Default: detected from its first record.", FILES)
    by_text: bool = option(
        False, "Score the texts in JSON Lines and ignore their ids, as for another model's output.")
    per_token: bool = option(False, "Add each token's log-probability to text and CSV output.")
    rerank: bool = option(False, "Print each n-best list in the order of its new scores.")
    n_best: int | None = option(
        None, "With --rerank, the entries to keep of each list. Default: all, or 1 with -f text.",
        names=("--n-best", "-n"))
    format: str | None = option(
        None, "text (default), jsonl, moses or csv; with --rerank the default is the input's. With "
        "--summary: table (default), json, csv or markdown.",
        FILES, names=("--format", "-f"), metavar="NAME", common=True)
    # fmt: on

    @property
    def inputs(self) -> list[Name | None]:
        return [self.target or self.n_best_file or self.file, *filter(None, [self.source])]

    def check(self) -> InUse:
        if sum(path is not None for path in (self.file, self.target, self.n_best_file)) > 1:
            raise UsageError("give only one of FILE, --target and --n-best-file")
        if self.target and not self.source:
            raise UsageError("--target needs --source")
        check_choice("--format without --summary", self.format, LINE_FORMATS)
        return super().check()
