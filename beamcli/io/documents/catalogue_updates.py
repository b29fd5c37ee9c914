"""A new version of a PO file that keeps the old entries, with their flags and notes."""

import re
from collections.abc import Sequence
from typing import cast

from beamcli.io.documents.catalogue import Catalogue, Entry
from beamcli.io.documents.document import Version
from beamcli.io.documents.outline import mismatch

_FROM_CODE = re.compile(r"\s*#[.:]")  # an extracted comment, or a reference
_NOTE = re.compile(r"\s*#(?:\s|$)")


class CatalogueUpdate:
    """A `Document` whose passages are the entries that are still empty."""

    def __init__(self, new: Version, source: Version, output: Version, kind: str) -> None:
        news, olds, outputs = (cast(Catalogue, v.document).entries() for v in (new, source, output))
        ours, theirs = ([e for key, e in d.items() if key[1]] for d in (olds, outputs))
        if ours and theirs and not any(key[1] for key in olds.keys() & outputs.keys()):
            lines = ours[0].start + 1, theirs[0].start + 1
            raise mismatch(source, output, *lines, cause="the files have no msgid in common")
        groups = [[line] for line in new.lines]
        for key, entry in news.items():
            old, kept = olds.get(key), outputs.get(key)
            has_own = key[1] and any(entry.texts) and not (old and old.texts == entry.texts)
            if kept and any(kept.texts) and not has_own:
                own = _entry(entry, old, kept) if key[1] else _header(entry, old or entry, kept)
                groups[entry.start : entry.start + len(entry.lines)] = [
                    own, *[[]] * (len(entry.lines) - 1)
                ]  # fmt: skip
        self._document = Catalogue([line for group in groups for line in group])
        self.patterns: Sequence[str] = self._document.patterns
        self.language = self._document.language
        numbers = [number for number, group in enumerate(groups, 1) for _ in group]
        self.passages = [p._replace(line=numbers[p.line - 1]) for p in self._document.passages]
        self.pairs = cast(Catalogue, output.document).translations(with_fuzzy=True)
        # gettext refuses an obsolete entry beside a current one of the same msgid.
        done = cast(Catalogue, output.document).entries(obsolete=True)
        known = news | cast(Catalogue, new.document).entries(obsolete=True)
        self._obsolete = [
            line for k, e in done.items() if k not in known for line in ("", *e.lines)
        ]

    def filled(self, translations: Sequence[str | None]) -> str:
        return self._document.filled(translations) + "".join(f"{x}\n" for x in self._obsolete)


def _entry(new: Entry, old: Entry | None, kept: Entry) -> list[str]:
    if old and old.lines == new.lines:
        return kept.lines
    rest = (line for line in kept.lines if not _NOTE.match(line) and not _FROM_CODE.match(line))
    return [*filter(_NOTE.match, kept.lines), *filter(_FROM_CODE.match, new.lines), *rest]


def _header(new: Entry, old: Entry, kept: Entry) -> list[str]:
    """The translator's, but for fields that changed in the source, such as POT-Creation-Date."""
    changed = {line.partition(":")[0]: line for line in new.lines if line not in old.lines}
    return [
        changed.get(line.partition(":")[0], line) if line in old.lines else line
        for line in kept.lines
    ]
