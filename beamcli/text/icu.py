"""ICU messages, whose plurals and selects have branches to translate.

A message becomes several texts: the sentence, in which each plural is one placeholder, and then
each branch. So the sentence can move a plural as a whole, and the message keeps its tree. A branch
with # is also translated with a number that takes its form, so that its words agree with that.
"""

import re
from collections.abc import Callable, Iterator
from itertools import starmap
from typing import NamedTuple

HEAD = re.compile(r"\{\s*[\w.]+\s*,\s*(plural|selectordinal|select)\s*,(?:\s*offset\s*:\s*\d+)?")
_SELECTOR, _END = re.compile(r"\s*(?:=-?[\d.]+|[\w-]+)\s*\{"), re.compile(r"\s*\}")
_QUOTED = r"(?:''|[^'])*+'"
_TOKEN, _TOKEN_IN_PLURAL = (
    re.compile(rf"''\{{[^{{}}]*\}}''|''|'[{marks}]{_QUOTED}|[{marks}]") for marks in ("{}", "{}#")
)
_BRACE = re.compile("[{}]")
_STEM, _ENDING = re.compile(r"(?<![\w%$\\])[A-Za-z]+\Z"), re.compile("[a-z]{0,4}")
_EXAMPLES = {"one": "1", "=1": "1", "two": "2", "=2": "2", "few": "3"}
_ORDINALS, _MANY = {"st": "21", "nd": "22", "rd": "23"}, "17"  # too large to be spelt out
_MOST_LEVELS, _LONGEST_STEM = 20, 40


class _Kept(NamedTuple):
    written: str


class _Choice(NamedTuple):
    written: str
    frame: list[str]  # what lies before, between and after the branches
    branches: list["_Text"]

    def examples(self) -> Iterator[tuple["_Text", str | None]]:
        """Each branch, with a number for its one #, if that can be told from all else in it."""
        for before, text in zip(self.frame, self.branches, strict=False):
            if text.count(_COUNT) != 1 or any(isinstance(part, _Choice) for part in text):
                yield text, None
                continue
            selector, after = re.findall(r"=?\w+", before)[-1], text[text.index(_COUNT) + 1]
            number = _ORDINALS.get(str(after)[:2]) or _EXAMPLES.get(selector, _MANY)
            written = "".join(part if isinstance(part, str) else part.written for part in text)
            yield text, None if number in written else number


_Text = list[str | _Kept | _Choice]
_COUNT = _Kept("#")


class Message:
    def __init__(self, line: str) -> None:
        """Raises a ValueError if it is malformed."""
        self._line = line
        self._root, end = self._text(0, 0, in_plural=False)
        if end < len(line):
            raise ValueError
        self._texts = list(_with_branches(self._root))

    def __len__(self) -> int:
        return len(self._texts)

    def texts(self, hidden: Callable[[str], str]) -> list[str]:
        """`hidden` gives what stands for a piece that is no text."""
        return [
            "".join(
                re.sub(r"(?<=\w)''(?=\w)", "'", part)
                if isinstance(part, str)
                else hidden(part.written)
                for part in text
            )
            for text in self._texts
        ]

    def escaped(self, text: str, piece: str) -> str:
        """A lone apostrophe would quote the `piece` after it, as in the French l'{name}."""
        place = "" if "''" in self._line else rf"(?={piece}|\Z)"
        return re.sub(rf"(?<!')'(?!'){place}", "''", text)

    def filled(self, translations: list[str]) -> str:
        remaining = iter(translations)

        def translated(text: _Text, number: str | None = None) -> str:
            whole = next(remaining)
            if number:
                counted, times = re.subn(rf"(?<![\w.,]){number}(?![.,]?\d)", "#", next(remaining))
                return counted if times == 1 else whole
            for part in text:
                if isinstance(part, _Choice):
                    branches = [*starmap(translated, part.examples()), ""]
                    parts = (a + b for a, b in zip(part.frame, branches, strict=True))
                    whole = whole.replace(part.written, "".join(parts), 1)
            return whole

        return translated(self._root)

    def _text(self, at: int, level: int, in_plural: bool) -> tuple[_Text, int]:
        """Up to the brace that closes it."""
        line, parts, plain = self._line, _Text(), ""
        while token := (_TOKEN_IN_PLURAL if in_plural else _TOKEN).search(line, at):
            plain, start, at = plain + line[at : token.start()], token.start(), token.end()
            if token[0] == "}":
                return [*parts, plain], start
            if token[0] == "''":
                plain += "''"
            elif head := HEAD.match(line, start):
                choice, at = self._choice(head, level + 1, in_plural or head[1] != "select")
                parts, plain = [*parts, *_with_whole_words(plain, choice)], ""
            else:
                at = self._end_of_argument(start) if token[0] == "{" else at
                parts, plain = [*parts, plain, _Kept(line[start:at])], ""
        return [*parts, plain + line[at:]], len(line)

    def _choice(self, head: re.Match[str], level: int, in_plural: bool) -> tuple[_Choice, int]:
        line, frame, branches = self._line, list[str](), list[_Text]()
        taken, at = head.span()
        while level < _MOST_LEVELS and (selector := _SELECTOR.match(line, at)):
            frame.append(line[taken : selector.end()])
            branch, taken = self._text(selector.end(), level, in_plural)
            branches.append(branch)
            at = taken + 1
        if not branches or not (end := _END.match(line, at)):
            raise ValueError
        frame.append(line[taken : end.end()])
        return _Choice(line[head.start() : end.end()], frame, branches), end.end()

    def _end_of_argument(self, start: int) -> int:
        depth = 0
        for brace in _BRACE.finditer(self._line, start):
            if not (depth := depth + (1 if brace[0] == "{" else -1)):
                return brace.end()
        raise ValueError


def is_unclosed(line: str) -> bool:
    """Whether a plural or a select lacks its last brace."""
    if not (head := HEAD.search(line)):
        return False
    try:
        return not Message(line)
    except ValueError:
        return line.count("{", head.start()) > line.count("}", head.start())


def _with_whole_words(before: str, choice: _Choice) -> _Text:
    """In file{n, plural, one {} other {s}}, only whole words can be translated."""
    stem = _STEM.search(before, max(len(before) - _LONGEST_STEM, 0))
    endings = (len(text) == 1 and _ENDING.fullmatch(str(text[0])) for text in choice.branches)
    if not stem or not all(endings):
        return [before, choice]
    words: list[_Text] = [[f"{stem[0]}{text[0]}"] for text in choice.branches]
    return [before[: stem.start()], _Choice(stem[0] + choice.written, choice.frame, words)]


def _with_branches(text: _Text) -> Iterator[_Text]:
    yield text
    for part in text:
        for branch, number in part.examples() if isinstance(part, _Choice) else ():
            yield from _with_branches(branch)
            if number:
                yield [number if piece == _COUNT else piece for piece in branch]
