"""References or sources, matched to lists by id."""

from collections.abc import Sequence

from beamcli.errors import InputError
from beamcli.io.inputs import InputFile
from beamcli.io.nbest.records import NBestList


class AlignedLines:
    """A line for each source, kept only until every file of lists has asked for it."""

    def __init__(self, file: InputFile, askers: Sequence[InputFile]) -> None:
        self.file = file
        self._lines = file.lines()
        self._askers = askers
        self._count = 0
        self._has_text = False
        self._waiting: dict[int, tuple[str, list[InputFile]]] = {}

    def take(self, asker: InputFile, found: NBestList) -> str:
        while self._count <= found.id:
            if not self._read_line():
                raise asker.error(
                    f"this list (id {found.id}) needs line {found.id + 1} of {self.file.name}, "
                    f"which has {self._size()}; they must match line for line, with ids from 0",
                    found.line,
                )
        text, askers = self._waiting[found.id]
        askers.remove(asker)
        if not askers:
            del self._waiting[found.id]
        return text

    def check_all_taken(self) -> None:
        if self._waiting or self._read_line():
            missing = min(self._waiting)
            text, askers = self._waiting[missing]
            line = "line" if text.strip() else "blank line"
            self._count += sum(1 for _ in self._lines)
            raise self.file.error(
                f"{askers[0].name} has no list for this {line} (id {missing}), "
                f"one of {self._size()}; they must match line for line",
                missing + 1,
            )
        if not self._has_text:
            raise InputError(f"{self.file.name} has no text")

    def _read_line(self) -> bool:
        text = next(self._lines, None)
        if text is None:
            return False
        self._waiting[self._count] = text, list(self._askers)
        self._count += 1
        self._has_text = self._has_text or bool(text.strip())
        return True

    def _size(self) -> str:
        return "1 line" if self._count == 1 else f"{self._count} lines"
