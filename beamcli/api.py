"""The Python API: load a model, then decode or score any iterable of lines lazily."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import accumulate, count, pairwise
from typing import TYPE_CHECKING, Any, Self, TypeVar

from beamcli._version import __version__
from beamcli.declaration import Name, given_options
from beamcli.engine.interface import Engine
from beamcli.errors import UsageError
from beamcli.io.lines import windows
from beamcli.io.pairs import Pair, Request, from_pair
from beamcli.options import (
    DEFAULT_MODEL,
    FAST_PRUNE,
    DecodeInput,
    DecodeOptions,
    DType,
    ExportOptions,
    ModelOptions,
    ScoreOptions,
)
from beamcli.pipeline.decoding import Window
from beamcli.pipeline.model import TextModel
from beamcli.pipeline.run import Pipeline
from beamcli.results import Hypothesis, Result
from beamcli.store.archive import Archive
from beamcli.store.description import describe
from beamcli.store.export import export as export_archive
from beamcli.store.export import live_archive
from beamcli.store.locate import cache_folder, is_checkpoint, open_archive
from beamcli.store.packed import remove_damaged
from beamcli.store.recommended import recommendation

if TYPE_CHECKING:
    from torch import nn

Value = TypeVar("Value")
_FIRST_PROCESS = os.getpid()


def load(
    model: Name | Sequence[Name] | Any = DEFAULT_MODEL,
    *,
    device: str = "auto",
    dtype: DType = "auto",
    threads: int | None = None,
    ray: str | None = None,
    **module_options: Any,
) -> Decoder:
    """Load an archive, a sample model, or a Hugging Face name or folder. Several are an ensemble.

    A .pt archive is a program: load only those that you trust. With several devices or with `ray`,
    the decoder has worker processes until it is closed.

    A live module needs `tokenizer`, and takes the other flags of `export` by keyword too. A
    checkpoint that was saved without its tokenizer needs only `tokenizer`.
    """
    where = ModelOptions(device=device, dtype=dtype, threads=threads, ray=ray)
    return _safe_after_fork(partial(_load, model, where, ExportOptions(**module_options)))


def _load(model: Any, where: ModelOptions, custom: ExportOptions) -> Decoder:
    if hasattr(model, "forward") or not isinstance(model, Iterable | os.PathLike):
        names, opened = [type(model).__name__], [live_archive(model, custom)]
    elif for_modules := given_options(custom).keys() - {"tokenizer"}:
        raise UsageError(f"`{min(for_modules)}` is for a live module, not for a model's file")
    else:
        where = replace(where, tokenizer=str(custom.tokenizer) if custom.tokenizer else None)
        names = [os.fspath(n) for n in ([model] if isinstance(model, str | os.PathLike) else model)]
        opened = [open_archive(name, where.tokenizer) for name in names]
    text_model = TextModel(
        [(n, a.metadata, a.tokenizer) for n, a in zip(names, opened, strict=True)]
    )
    engine, first = _start_engine(opened, where), opened[0]
    heads = first.path and cache_folder() / f"{first.hash}-{engine.capabilities.dtype}.heads"
    pipeline = Pipeline(text_model, engine, heads)
    if where.ray is not None or "," in where.device:
        weakref.finalize(pipeline, pipeline.scheduler.close)
    return Decoder(opened, pipeline, replace(where, model=names))


def _safe_after_fork(work: Callable[[], Value]) -> Value:
    """After a fork, OpenMP waits for ever for the parent's threads, but not in a new thread."""
    if os.getpid() == _FIRST_PROCESS:
        return work()
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def _start_engine(archives: list[Archive], where: ModelOptions) -> Engine:
    if where.ray is None and "," not in where.device:
        from beamcli.engine.backend import Backend
        from beamcli.engine.scheduler import Scheduler

        return Scheduler(Backend(archives, where.device, where.dtype, where.threads))
    from beamcli.engine.remote.fleet import Fleet
    from beamcli.engine.remote.processes import Processes
    from beamcli.engine.remote.ray_cluster import RayCluster

    paths = [(archive.path, archive.hash) for archive in archives if archive.path]
    if len(paths) < len(archives):
        raise UsageError("worker processes load a file; `beamcli.export` the module first")
    if where.ray is None:
        return Fleet(Processes(where.device, where.threads), paths, where.dtype)
    return Fleet(RayCluster(where.ray, where.device, where.threads), paths, where.dtype)


def export(source: Name | nn.Module, output: Name, **options: Any) -> None:
    """Write an archive of a Hugging Face name or folder, or of a custom model.

    A custom model needs `tokenizer`, and takes the other flags of `export` by keyword too.
    """
    _safe_after_fork(partial(export_archive, source, output, ExportOptions(**options)))


def info(
    model: Name = DEFAULT_MODEL, *, check: bool = False, tokenizer: str | None = None
) -> dict[str, Any]:
    """What `info -f json` prints. `check` runs the model, and adds its "checks"."""

    def described() -> dict[str, Any]:
        archive = open_archive(os.fspath(model), tokenizer)
        if check:
            remove_damaged(archive)
        return describe(archive, check)

    return _safe_after_fork(described)


class Decoder:
    """A model that is ready to decode, with any options. `load` makes one."""

    def __init__(self, members: list[Archive], pipeline: Pipeline, where: ModelOptions) -> None:
        self.members, self.pipeline, self.where = members, pipeline, where  # for beamcli's own use
        self.archives = [member.path for member in members if member.path]
        self.archive = members[0].path
        engine, metadata = pipeline.scheduler.capabilities, pipeline.model.metadata
        self.device, self.dtype = engine.device, engine.dtype
        self.window_size = engine.window_size  # the lines that keep it busy, so are read ahead
        self.unknown_id = metadata.unknown_id  # it is in `ids`, but not in the text
        self.language_tags = list(pipeline.model.tags)  # that a line may start with, as >>fra<<
        self.default_method = metadata.default_method
        self.recommended = recommendation(metadata).options  # what --recommended stands for
        self.fast_prune: float = metadata.recommended.get("prune") or FAST_PRUNE

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop its threads, or its worker processes. The program's exit does so too."""
        self.pipeline.scheduler.close()

    def load_alike(self, model: Name) -> Decoder:
        """Another model, on the same devices and with the same number type and threads."""
        lent = self.where.tokenizer if is_checkpoint(os.fspath(model)) else None
        tokenizer = ExportOptions(tokenizer=lent)
        return _safe_after_fork(partial(_load, model, self.where, tokenizer))

    @property
    def model_hash(self) -> str:
        """Changes with the model's weights, vocabulary or settings, and an archive's code."""
        return "+".join(member.hash for member in self.members)

    def signature(self, options: DecodeOptions | ScoreOptions | None = None) -> dict[str, object]:
        """What every report says of the program, the model and its options."""
        loaded = {"model": self.model_hash, "device": self.device, "dtype": self.dtype}
        given = {"options": given_options(options)} if options else {}
        return {"beamcli": __version__, **loaded, **given}

    def prepare(self, options: DecodeOptions | ScoreOptions) -> None:
        """Check the options against the model and read their files, ahead of their first use."""
        self.pipeline.prepare(options)

    def decode(
        self, lines: Iterable[str | DecodeInput], options: DecodeOptions | None = None
    ) -> Iterator[Result]:
        """One result per line, in order. A bad line raises after the results before it."""
        if isinstance(lines, str):
            raise TypeError("decode takes an iterable of lines; put a single line in a list")
        at_hand = isinstance(lines, Sequence)
        answers = self.decode_windows(windows(lines, self.window_size), options, read_ahead=at_hand)
        return (result for results in answers for result in results)

    def decode_windows(
        self,
        line_windows: Iterable[Window],
        options: DecodeOptions | None = None,
        progress: Callable[[float], None] = lambda lines: None,
        *,
        read_ahead: bool = False,
        first_id: int = 0,
    ) -> Generator[list[Result]]:
        """As `decode`, but each window of lines is answered before the next is read.

        `progress` is called with each further number of lines done. `read_ahead` starts the next
        window before one is given out, so that the device never waits. Close the generator if you
        leave it unfinished, to end its work.
        """
        front_end = self.pipeline.prepare(options or DecodeOptions())
        return self.pipeline.run(front_end, line_windows, progress, read_ahead, first_id)

    def score(self, pairs: Iterable[Pair], options: ScoreOptions | None = None) -> Iterator[Result]:
        """One result per pair, in order. A bad pair raises after the results before it.

        A pair is a source with its target or a list of targets, or a `Result`, scored by its ids.
        """
        requests = windows(map(from_pair, count(), pairs), self.window_size)
        return (result for results in self.score_windows(requests, options) for result in results)

    def score_windows(
        self,
        request_windows: Iterable[Sequence[Request]],
        options: ScoreOptions | None = None,
        progress: Callable[[float], None] = lambda lines: None,
    ) -> Generator[list[Result]]:
        """What the `score` command calls; `Request` is not part of the public API."""
        if not isinstance(options, ScoreOptions | None):
            raise TypeError(f"scoring takes ScoreOptions, not {type(options).__name__}")
        front_end = self.pipeline.prepare(options or ScoreOptions())
        return self.pipeline.run(front_end, request_windows, progress)

    def token_texts(self, hypothesis: Hypothesis) -> list[str]:
        """The part of a hypothesis's text that each of its tokens adds."""
        texts = self.pipeline.model.targets.token_texts(hypothesis.ids)
        if not "".join(texts).startswith(hypothesis.text):
            return texts
        starts = accumulate(map(len, texts), initial=0)  # --stop-text cuts the last tokens' text
        return [hypothesis.text[start:end] for start, end in pairwise(starts)]
