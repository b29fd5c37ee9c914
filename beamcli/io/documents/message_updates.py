"""A new version of a message file that keeps its old translation, key by key."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import cast

from beamcli.errors import InputError
from beamcli.io.documents.document import Translation, Version
from beamcli.io.documents.merging import merged
from beamcli.io.documents.message_values import Key
from beamcli.io.documents.messages import Messages, Value, like, unwrapped
from beamcli.io.documents.outline import mismatch
from beamcli.io.documents.updates import origins

log = logging.getLogger(__name__)

_Keyed = dict[tuple[Key, int], Value]  # a key that is there twice has a number for each time


class MessageUpdate:
    """A `Document` whose passages are only those to translate."""

    def __init__(self, new: Version, source: Version, output: Version, kind: str) -> None:
        self._name, self._read = output.name, new.like
        self._new, self._source, self._output = files = [
            cast(Messages, version.document) for version in (new, source, output)
        ]
        self.patterns: Sequence[str] = self._new.patterns
        # Rails names the language in the only key at the top.
        roots = [{value.key[0] for value in file.values if value.key} for file in files[1:]]
        is_nested = all(len(file.values) > 2 for file in files)
        self._skip = int(is_nested and roots[0] != roots[1] and set(map(len, roots)) == {1})
        self._news, self._olds, self._outputs = map(self._keyed, files)
        self._check(source, output)
        self._old = {v: self._outputs[k] for k, v in self._olds.items() if k in self._outputs}
        self.pairs = [
            Translation(unwrapped(value), unwrapped(self._old[value]))
            for value in self._source.messages
            if value in self._old and self._old[value].text
        ]
        self._kept = {
            value: self._old[old]
            for value, old in self._origins()
            if old in self._old and (self._old[old].text != "" or not old.text)
        }
        for key, value in self._news.items():  # which someone has translated ahead of this run
            if key not in self._olds and (ahead := self._outputs.get(key)) and ahead.text:
                self._kept |= {value: ahead} if value.text and ahead.text != value.text else {}
        pairs = zip(self._new.messages, self._new.passages, strict=True)
        self._fresh = {value: passage for value, passage in pairs if value not in self._kept}
        self.passages = list(self._fresh.values())

    def filled(self, translations: Sequence[str | None]) -> str:
        new, output = self._new, self._output
        texts = {
            value: like(value, text or passage.text)
            for (value, passage), text in zip(self._fresh.items(), translations, strict=True)
        }
        if self._differ_only_in_messages():
            theirs = {self._outputs[k]: v for k, v in self._news.items() if v in texts}
            moved = {
                self._outputs[k]: self._kept[v] for k, v in self._news.items() if v in self._kept
            }
            edits = {place: output.written(place, texts[value]) for place, value in theirs.items()}
            return output.spliced(edits | self._copies(output, moved.items()))
        edits = {value: new.written(value, text) for value, text in texts.items()}
        text = new.spliced(edits | self._copies(new, self._kept.items()))
        base = self._source.spliced(self._copies(self._source, self._old.items()))
        wanted = self._contents(text)
        with suppress(InputError):  # lines that were reordered or added may not fit the new ones
            found = self._contents(result := merged(base, output.text, text))
            extra = found.keys() - wanted.keys()
            if (
                wanted.items() <= found.items()
                and extra <= self._outputs.keys() - self._olds.keys()
            ):
                text, wanted = result, found
        for key, value in self._outputs.items():
            if value.text and key not in wanted and key not in self._olds:
                log.warning(
                    "%s, line %d is left out: no source has its key", self._name, value.line
                )
        return text

    def _keyed(self, file: Messages) -> _Keyed:
        counts, found = Counter[Key](), _Keyed()
        for value in file.values:
            counts[key := value.key[self._skip :]] += 1
            found[key, counts[key]] = value
        return found

    def _contents(self, text: str) -> dict[tuple[Key, int], str | None]:
        file = cast(Messages, self._read(text).document)
        return {key: value.text for key, value in self._keyed(file).items()}

    def _check(self, source: Version, output: Version) -> None:
        """An output may lack keys, but a list's values have only their places."""
        for key, _ in self._olds.keys() ^ self._outputs.keys():
            lists = [keyed.get((key[:-1], 1)) for keyed in (self._olds, self._outputs)]
            has_first = all(((*key[:-1], 0), 1) in keyed for keyed in (self._olds, self._outputs))
            if key and isinstance(key[-1], int) and has_first:
                lines = (value.line for value in lists if value)
                raise mismatch(source, output, *lines, cause="the lists differ in length")
        ours, theirs = ({k: v for k, v in d.items() if v.text} for d in (self._olds, self._outputs))
        if ours and theirs and ours.keys().isdisjoint(theirs):
            lines = (next(iter(keyed.values())).line for keyed in (ours, theirs))
            raise mismatch(source, output, *lines, cause="the files have no key in common")

    def _origins(self) -> Iterator[tuple[Value, Value]]:
        """Each unchanged value with its old self, which may have had another key or place."""
        left = dict(self._olds)
        for key, value in self._news.items():
            if key in left and self._content(self._new, value) == self._content(
                self._source, left[key]
            ):
                yield value, left.pop(key)
        olds = [value for value in left.values() if value.text and value in self._old]
        news = [v for k, v in self._news.items() if v.text and (k in left or k not in self._olds)]
        for reach in -1, 0:  # first within one list or mapping
            texts = ([repr((v.key[:reach], v.text)) for v in values] for values in (olds, news))
            found = {news[new]: olds[old] for new, old in origins(*texts).items()}
            yield from found.items()
            taken = set(found.values())
            olds, news = [v for v in olds if v not in taken], [v for v in news if v not in found]

    @staticmethod
    def _content(file: Messages, value: Value) -> tuple[str | None, str]:
        return value.text, "" if value.text else file.raw(value)

    def _differ_only_in_messages(self) -> bool:
        """Then the old output can stay, with its own order, comments and further keys."""
        new, source = (
            file.spliced(dict.fromkeys(file.messages, "")) for file in (self._new, self._source)
        )
        has_all = all(k in self._outputs for k in self._news)
        return (
            new == source
            and has_all
            and all(
                self._outputs[key].text is not None
                for key, v in self._news.items()
                if v in self._fresh
            )
        )

    def _copies(self, file: Messages, pairs: Iterable[tuple[Value, Value]]) -> dict[Value, str]:
        """Old translations for these places. Several lines fit only a place that is like theirs."""
        copies = {}
        for place, old in pairs:
            raw, replaced = self._output.raw(old), file.raw(place)
            if not (raw and replaced):  # a list, a mapping, or no value
                continue
            fits = "\n" not in raw or _layout(raw) == _layout(replaced)
            is_usable = old.text is None or (fits and old.in_flow >= place.in_flow)
            copies[place] = raw if is_usable else file.written(place, str(old.text))
        return copies


def _layout(raw: str) -> tuple[bool, int]:
    """Whether it is a block, and the indentation of its last line."""
    last = raw.rpartition("\n")[2] if "\n" in raw else ""
    return raw[0] in "|>", len(last) - len(last.lstrip())
