"""Message files in JSON, which may have comments."""

import json
import re
from collections.abc import Iterator
from functools import cached_property

from beamcli.errors import InputError
from beamcli.io.documents.messages import Messages, Value, check_depth

_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|//.*|/\*(?s:.*?)(?:\*/|(\Z))")
_TOKEN = re.compile(rf'{_STRING}|[][{{}},\n]|[^][{{}},:"\s]+')
_ESCAPE = re.compile(r"\\u[0-9a-fA-F]{4}|\\.|.")


class JsonMessages(Messages):
    def written(self, value: Value, text: str) -> str:
        own = {json.loads(f'"{e}"'): e for e in _ESCAPE.findall(self.raw(value)[1:-1])}
        escaped = (own.get(c) or json.dumps(c, ensure_ascii=self._is_escaped)[1:-1] for c in text)
        return f'"{"".join(escaped)}"'

    @cached_property
    def _is_escaped(self) -> bool:
        return self.text.isascii() and not all((v.text or "").isascii() for v in self.values)

    def _values(self) -> Iterator[Value]:
        """The json module judges the text, but does not tell where its values are."""
        text = _COMMENT.sub(_blanked, self.text)
        line, depth, tokens = 1, 0, list[tuple[int, re.Match[str]]]()
        for token in _TOKEN.finditer(text):
            if token[0] == "\n":
                line += 1
                continue
            check_depth(depth := depth + (token[0] in "[{") - (token[0] in "]}"), line)
            tokens.append((line, token))
        _check(text)
        path: list[str | int | None] = []  # None while a mapping waits for a name
        for line, token in tokens:
            string = json.loads(token[0]) if token[0][0] == '"' else None
            if token[0] in "]}":
                path.pop()
            elif token[0] == ",":
                path[-1] = path[-1] + 1 if isinstance(path[-1], int) else None
            elif path and path[-1] is None:
                path[-1] = string
            else:
                key = tuple(name for name in path if name is not None)
                opened = [0 if token[0] == "[" else None] if token[0] in "[{" else []
                yield Value(
                    key, line, token.start(), token.start() if opened else token.end(), string
                )
                path += opened


def _blanked(found: re.Match[str]) -> str:
    is_comment = found[1] is None and found[2] is None
    return re.sub(".", " ", found[0]) if is_comment else found[0]


def _check(text: str) -> None:
    try:
        json.loads(text.rstrip(), parse_int=str)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        problem = f"is not valid JSON at column {error.colno}: {cause[0].lower()}{cause[1:]}"
        if error.msg == "Extra data" and error.colno == 1 and text[error.pos] in '{["':
            problem = (
                "begins a second JSON value, and a message file has only one; "
                "for JSON Lines, give --input-format jsonl"
            )
        if text[error.pos : error.pos + 1] in ("]", "}") and text[: error.pos].rstrip()[-1:] == ",":
            problem = "is not valid JSON: no comma may come before its closing bracket"
        raise InputError(problem, error.lineno) from None
