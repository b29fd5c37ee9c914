"""What beamcli 0.1.0 and 0.2.0 stored in another form: cached checkpoints, jobs and sweep cells.

A field that they merely lacked has a default where it is declared, and needs nothing here.
"""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from beamcli.io.lines import open_file
from beamcli.options import DecodeOptions
from beamcli.results import Result
from beamcli.store.archive import Archive, readable_archive
from beamcli.store.metadata import SPEECH

log = logging.getLogger(__name__)

# Stored in each job and cell. Without it, a checkpoint's hash is that of its TorchScript
# conversion. In version 2, Whisper's is that of the archive by which transformers ran it.
HASH_MARK = {"hash_version": 3}
LISTED = "listed file"  # in an identity, the key of a hash of the files that the input names
_PLAIN_MARK = "plain_by_default"  # of a job that was begun when every search was plain
_FIGURE = re.compile(rb"(-?\d+\.\d+(?:e-\d+)?)")
_WARNINGS = re.compile(rb', "(?:beamcli_)?warnings": \[[^]]*]')


def torchscript_conversion(cached: Path) -> Archive | None:
    """The archive that 0.1.0 kept in place of this file of the cache."""
    return readable_archive(cached.with_suffix(".pt"))


def commit_of(name: str, archive: Archive) -> str:
    """An archive that names none is of the commit that was last downloaded."""
    if archive.metadata.revision:
        return archive.metadata.revision
    import huggingface_hub

    config = huggingface_hub.try_to_load_from_cache(name.partition("@")[0], "config.json")
    return Path(config).parent.name if isinstance(config, str) else ""


def upgraded_job(stored: dict[str, Any]) -> dict[str, Any]:
    """Of a .resume file."""
    job = dict(stored["job"])
    if stored["format_version"] == 1 and job.get("command") == "decode":
        return stored | {"job": job | {"plain": True}, _PLAIN_MARK: True}
    return stored | {"job": job}


def job_marks(stored: Mapping[str, Any]) -> dict[str, Any]:
    """What the next .resume file of this job must say of its origin."""
    return HASH_MARK | ({_PLAIN_MARK: True} if stored.get(_PLAIN_MARK) else {})


def as_begun(options: DecodeOptions, stored: Mapping[str, Any]) -> DecodeOptions:
    """With what was implied when this job began."""
    if options.plain is None and stored.get(_PLAIN_MARK):
        options = replace(options, plain=True)
    encoding = stored.get("job", {}).get("file_encoding")
    if encoding and options.file_encoding == "utf-8":
        log.info("the glossary and other lists are read as %s, as when the job began", encoding)
        options = replace(options, file_encoding=encoding)
    return options


def incomparable(saved: Mapping[str, Any], current: Mapping[str, Any]) -> set[str]:
    """Those releases kept no hash of listed files, and read glossaries in the input's encoding."""
    return ({LISTED} - saved.keys()) | ({"file_encoding"} - current.keys())


def had_hash(
    members: Sequence[Archive], stored: Mapping[str, Any], hashes: str, repeats: Callable[[], bool]
) -> bool:
    """Whether the release that stored this job or cell gave these models those hashes.

    Its conversion tells, if that is still in the cache. Else the model must prove it: `repeats`
    does the first lines again, and tells whether they come out as they were stored.
    """
    if HASH_MARK.items() <= stored.items():
        return False
    former = [former_hash(member, "hash_version" in stored) for member in members]
    parts = str(hashes).split("+")
    if len(parts) != len(former):
        return False
    agree = all(known in (None, part) for known, part in zip(former, parts, strict=True))
    return agree and (None not in former or repeats())


def former_hash(archive: Archive, is_versioned: bool = False) -> str | None:
    """None if it cannot be known."""
    metadata = archive.metadata
    if not (archive.path and archive.is_converted):
        return archive.hash
    if metadata.architecture == SPEECH:
        return None
    if is_versioned:
        return archive.hash
    former = torchscript_conversion(archive.path)
    if not former or former.metadata.revision != metadata.revision:
        return None
    # A mended converter may have made another model of the same files.
    is_alike = former.metadata.config.items() <= metadata.config.items()
    return former.hash if is_alike and former.tokenizer.size == archive.tokenizer.size else None


def without_additions(result: Result) -> Result:
    """Those releases wrote no segments and no parts."""
    hypotheses = tuple(replace(hypothesis, parts=()) for hypothesis in result.hypotheses)
    return replace(result, segments=None, hypotheses=hypotheses)


def begins_with(output: Path, text: str) -> bool:
    """But for warnings and the last digits of figures, which differ between releases."""
    with open_file(output) as file:
        stored = b"".join(islice(file, text.count("\n")))
    ours, theirs = (_FIGURE.split(_WARNINGS.sub(b"", each)) for each in (text.encode(), stored))
    figures = zip(map(float, ours[1::2]), map(float, theirs[1::2]), strict=False)
    return ours[::2] == theirs[::2] and all(abs(a - b) < 1e-3 for a, b in figures)
