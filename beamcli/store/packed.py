"""Keeping blocks of packed weights in the cache, in a file that is mapped and never parsed.

The blocks come first, then their places as JSON, and then the length of that JSON.
"""

import json
import mmap
import os
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import reduce
from pathlib import Path

from beamcli._version import __version__
from beamcli.errors import RunError
from beamcli.io.files import replacing
from beamcli.kernels.library import Library
from beamcli.store.archive import Archive
from beamcli.store.locate import cache_folder

Pack = Callable[[], Iterable[tuple[str, memoryview]]]
_ALIGNMENT, _LENGTH_BYTES = 64, 8
_DAMAGE = (OSError, ValueError, KeyError, TypeError)
_UNUSED_FOR = 30 * 24 * 3600  # seconds, after which a file is removed


def packed_blocks(
    archive: Archive, kind: str, library: Library, pack: Pack
) -> Mapping[str, memoryview]:
    """`pack` gives the same bytes whenever it is called, so the cache changes no output."""
    version = f"{__version__}-{library.version}"
    path = cache_folder() / f"{archive.hash}-{kind}-{library.processor}-{version}.packed"
    if archive.path:
        with suppress(*_DAMAGE):
            return _mapped(path)[0]
        archive.verify()
        with suppress(RunError, *_DAMAGE):  # the cache is full or read-only
            _write(path, pack)
            return _mapped(path)[0]
    return {name: memoryview(bytearray(block)) for name, block in pack()}


def remove_damaged(archive: Archive) -> None:
    """Of its files, so that they are made again. A run cannot afford to read all their bytes."""
    for path in cache_folder().glob(f"{archive.hash}-*.packed"):
        with suppress(*_DAMAGE):
            blocks, checksum = _mapped(path)
            if _checksum(blocks.values()) != checksum:
                path.unlink()


def _checksum(blocks: Iterable[memoryview], start: int = 0) -> int:
    return reduce(lambda so_far, block: zlib.crc32(block, so_far), blocks, start)


def _mapped(path: Path) -> tuple[dict[str, memoryview], int]:
    """-> the blocks, and the checksum that they should have"""
    with path.open("rb") as file:
        whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    start = len(whole) - _LENGTH_BYTES - int.from_bytes(whole[-_LENGTH_BYTES:])
    index = json.loads(bytes(whole[start:-_LENGTH_BYTES]))
    if index["size"] != start:
        raise ValueError("it has lost bytes")
    with suppress(OSError):
        os.utime(path)  # it is in use
    return {name: whole[a:b] for name, (a, b) in index["blocks"].items()}, index["checksum"]


def _write(path: Path, pack: Pack) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_unused(path.parent)
    places, checksum = {}, 0
    with replacing(path) as partial, partial.open("wb") as file:
        for name, block in pack():
            places[name] = file.tell(), file.tell() + len(block)
            file.writelines([block, bytes(-len(block) % _ALIGNMENT)])
            checksum = _checksum([block], checksum)
        index = json.dumps({"size": file.tell(), "checksum": checksum, "blocks": places}).encode()
        file.write(index + len(index).to_bytes(_LENGTH_BYTES))
        file.flush()
        os.fsync(file.fileno())  # or a crash could leave the index with zeros before it


def _remove_unused(folder: Path) -> None:
    """Also what a run that was killed had half written."""
    for path in [*folder.glob("*.packed"), *folder.glob(".beamcli-*/partial")]:
        with suppress(OSError):  # it is another user's
            if path.stat().st_mtime < time.time() - _UNUSED_FOR:
                path.unlink()
