"""Keeping blocks of packed weights in the cache, in a file that is mapped and never parsed.

The blocks come first, then their places as JSON, and then the length of that JSON.
"""

import json
import mmap
import os
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from beamcli._version import __version__
from beamcli.errors import RunError
from beamcli.io.files import replacing
from beamcli.kernels.library import Library
from beamcli.store.archive import Archive
from beamcli.store.locate import cache_folder

Pack = Callable[[], Iterable[tuple[str, memoryview]]]
_ALIGNMENT, _LENGTH_BYTES = 64, 8
_UNUSED_FOR = 30 * 24 * 3600  # seconds, after which a file is removed


def packed_blocks(
    archive: Archive, kind: str, library: Library, pack: Pack
) -> Mapping[str, memoryview]:
    """`pack` gives the same bytes whenever it is called, so the cache changes no output."""
    path = cache_folder() / f"{archive.hash}-{kind}-{library.processor}.packed"
    version = f"{__version__} {library.version}"
    if archive.path and not (blocks := _mapped(path, version)):
        with suppress(OSError, RunError):  # the cache is full or read-only
            _write(path, version, pack())
        blocks = _mapped(path, version)
    if archive.path and blocks:
        return blocks
    return {name: memoryview(bytearray(block)) for name, block in pack()}


def _mapped(path: Path, version: str) -> dict[str, memoryview] | None:
    with suppress(OSError, ValueError, KeyError, TypeError), path.open("rb") as file:
        whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        start = len(whole) - _LENGTH_BYTES - int.from_bytes(whole[-_LENGTH_BYTES:])
        index = json.loads(bytes(whole[start:-_LENGTH_BYTES]))
        if (index["version"], index["size"]) == (version, start):
            with suppress(OSError):
                os.utime(path)  # it is in use
            return {name: whole[first:end] for name, (first, end) in index["blocks"].items()}
    return None


def _write(path: Path, version: str, blocks: Iterable[tuple[str, memoryview]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    for other in path.parent.glob("*.packed"):
        if other.stat().st_mtime < time.time() - _UNUSED_FOR:
            other.unlink()
    places = {}
    with replacing(path) as partial, partial.open("wb") as file:
        for name, block in blocks:
            places[name] = file.tell(), file.tell() + len(block)
            file.writelines([block, bytes(-len(block) % _ALIGNMENT)])
        index = json.dumps({"version": version, "size": file.tell(), "blocks": places}).encode()
        file.write(index + len(index).to_bytes(_LENGTH_BYTES))
        file.flush()
        os.fsync(file.fileno())  # or a crash could leave the index with zeros before it
