"""The files that options name. All sets of options share what is read from one."""

import os
import shutil
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from beamcli.errors import BeamcliError
from beamcli.io.files import version

Name = str | os.PathLike[str]
Value = TypeVar("Value")
_RECENT = 8


class UserFiles:
    """A file is read again when it has changed, unless it is frozen."""

    def __init__(self) -> None:
        self._frozen: dict[str, object] = {}  # the version of each
        self._copies: dict[str, str] = {}
        # The first reading of each frozen file, which no later one pushes out
        self._first: dict[Hashable, tuple[Hashable, Any]] = {}
        self._recent = lru_cache(_RECENT)(self._read)

    def version(self, path: Name) -> object:
        return self._frozen.get(os.fspath(path)) or version(os.fspath(path))

    def read(self, reader: Callable[..., Value], path: Name, *arguments: Hashable) -> Value:
        """As `reader(path, *arguments)`."""
        key = self.version(path), arguments
        known, found = self._first.get((reader, path), (None, None))
        if known != key:
            found = self._recent(reader, path, *key)
            if os.fspath(path) in self._frozen:
                self._first.setdefault((reader, path), (key, found))
        return found  # type: ignore[return-value]

    @contextmanager
    def frozen(self, paths: Iterable[Name], copied: Iterable[Name]) -> Iterator[None]:
        """Meanwhile they stay as they are now. Those that other arguments may read need a copy."""
        self._frozen = {path: version(path) for path in map(os.fspath, paths)}
        with ExitStack() as stack:
            stack.callback(self._thaw)
            for path in filter(os.path.isfile, map(os.fspath, copied)):  # a pipe has one reader
                with suppress(OSError):  # the file itself serves while it lasts
                    folder = stack.enter_context(TemporaryDirectory(prefix="beamcli-"))
                    self._copies[path] = shutil.copy(path, folder)
            yield

    def _thaw(self) -> None:
        self._frozen, self._copies, self._first = {}, {}, {}

    def _read(
        self, reader: Callable[..., Any], path: Name, wanted: object, arguments: tuple[Any, ...]
    ) -> Any:
        name = os.fspath(path)
        if name not in self._copies or version(name) == wanted:
            return reader(path, *arguments)
        try:
            return reader(copy := self._copies[name], *arguments)
        except BeamcliError as error:
            raise type(error)(error.message.replace(copy, name), error.line) from None
