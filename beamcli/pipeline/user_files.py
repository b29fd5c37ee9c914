"""The files that options name. All sets of options share what is read from one."""

import os
import shutil
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from beamcli.declaration import Name
from beamcli.errors import BeamcliError
from beamcli.io.files import version
from beamcli.io.glossary import read_words
from beamcli.text.words import one_spacing

Value = TypeVar("Value")
_RECENT = 8


class UserFiles:
    """A file is read again when it has changed, unless it is frozen."""

    def __init__(self) -> None:
        self._frozen: dict[str, object] = {}  # the version of each
        self._copies: dict[str, str] = {}
        # The first reading of each frozen file, which no later one pushes out
        self._first: dict[object, tuple[object, Any]] = {}
        self._recent: Callable[..., Any] = lru_cache(_RECENT)(self._read)

    def version(self, path: Name) -> object:
        return self._frozen.get(_full(path)) or version(_full(path))

    def read(self, reader: Callable[..., Value], path: Name, *arguments: Hashable) -> Value:
        """As `reader(path, *arguments)`."""
        key, use = (self.version(path), arguments), (reader, _full(path))
        if use in self._first and self._first[use][0] == key:
            return self._first[use][1]
        found = self._recent(reader, path, *key)
        if _full(path) in self._frozen:
            self._first.setdefault(use, (key, found))
        return found

    def phrases(self, given: Iterable[str] | None, path: Name | None, encoding: str) -> list[str]:
        """Those of a flag and then those of its file, each once."""
        listed = () if path is None else self.read(read_words, path, encoding)
        return list(dict.fromkeys(filter(None, [*map(one_spacing, given or ()), *listed])))

    @contextmanager
    def frozen(self, paths: Iterable[Name], copied: Iterable[Name]) -> Iterator[None]:
        """Meanwhile they stay as they are now. One that is read in several ways needs a copy."""
        self._frozen = {path: version(path) for path in map(_full, paths)}
        with ExitStack() as stack:
            stack.callback(self._thaw)
            for path in filter(os.path.isfile, map(_full, copied)):  # a pipe can be read only once
                with suppress(OSError):  # the file itself then serves while it lasts
                    folder = stack.enter_context(TemporaryDirectory(prefix="beamcli-"))
                    self._copies[path] = shutil.copy(path, folder)
            yield

    def _thaw(self) -> None:
        self._frozen, self._copies, self._first = {}, {}, {}

    def _read(
        self, reader: Callable[..., Any], path: Name, wanted: object, arguments: tuple[Any, ...]
    ) -> Any:
        if not (copy := self._copies.get(_full(path))) or version(_full(path)) == wanted:
            return reader(path, *arguments)
        try:
            return reader(copy, *arguments)
        except BeamcliError as error:
            raise type(error)(error.message.replace(copy, os.fspath(path)), error.line) from None


def _full(path: Name) -> str:
    return os.path.abspath(path)
