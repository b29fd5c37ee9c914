"""Message files in YAML. Only the parser's events are read, so an alias is never expanded."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from beamcli.errors import InputError
from beamcli.io.documents.message_values import Key
from beamcli.io.documents.messages import Messages, Value, check_depth
from beamcli.io.documents.wrapping import rewrapped

_STRING = "tag:yaml.org,2002:str"
_PROPERTIES = re.compile(r"(?:[&!]\S*\s+(?:#.*\s+)*)*")  # an anchor and a tag
_OTHER_TYPE = re.compile(r"[yYnN]|[-+.\d][\d.eEo+-]*|:.*")  # as other parsers would read it
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_RESOLVER = yaml.resolver.Resolver()


class _Loader(yaml.SafeLoader):
    def check_plain(self) -> bool:
        """Rails has lists of symbols, as [:day, :month], which YAML allows and PyYAML does not."""
        return self.peek() == ":" or super().check_plain()

    def check_value(self) -> bool:
        is_symbol = self.peek(1).isalpha() and self.buffer[self.pointer - 1] in "[ ,"
        return not is_symbol and super().check_value()


@dataclass
class _Open:
    """A list or a mapping"""

    key: Key | None  # None inside a key
    is_mapping: bool
    in_flow: bool
    count: int = 0
    name: str = ""

    def next_key(self, event: Any) -> Key | None:
        self.count += 1
        if self.is_mapping and self.count % 2:
            self.name = getattr(event, "value", f"?{self.count}")
            return None
        name = self.name if self.is_mapping else self.count - 1
        return None if self.key is None else (*self.key, name)


class YamlMessages(Messages):
    def written(self, value: Value, text: str) -> str:
        raw = self.raw(value)
        quoted = json.dumps(text, ensure_ascii=False)
        quoted = _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", quoted)
        if raw[:1] in ("|", ">"):
            return _block(raw, str(value.text), text) or quoted
        single = "'" + text.replace("'", "''") + "'"
        own = {'"': quoted, "'": single}.get(raw[:1], text)
        indent = re.search(r"\n( *)\S", raw)
        for style in (own, quoted):
            lines = _folded(style, indent[1], raw) if indent else style
            context = f"k: [{lines}]" if value.in_flow else f"k: {lines}"
            if _loaded(context) in (text, [text]) and not _OTHER_TYPE.fullmatch(style):
                return lines
        return quoted

    def _values(self) -> Iterator[Value]:
        unclosed, anchors, documents = list[_Open](), set[str](), 0
        for event in self._events():
            line = event.start_mark.line + 1
            documents += isinstance(event, yaml.DocumentStartEvent)
            if isinstance(event, yaml.CollectionEndEvent):
                unclosed.pop()
            if not isinstance(event, yaml.NodeEvent):
                continue
            if isinstance(event, yaml.AliasEvent) and event.anchor not in anchors:
                raise InputError(f"is not valid YAML: *{event.anchor} has no anchor", line)
            anchors.add(str(event.anchor))
            root = (f"---{documents}",) if documents > 1 else ()
            key = unclosed[-1].next_key(event) if unclosed else root
            if key is not None:
                yield self._value(event, key, line, bool(unclosed) and unclosed[-1].in_flow)
            if isinstance(event, yaml.CollectionStartEvent):
                is_mapping = isinstance(event, yaml.MappingStartEvent)
                unclosed.append(_Open(key, is_mapping, bool(event.flow_style)))
                check_depth(len(unclosed), line)

    def _value(self, event: Any, key: Key, line: int, in_flow: bool) -> Value:
        start, end = event.start_mark.index, event.end_mark.index
        if not isinstance(event, yaml.ScalarEvent):
            return Value(key, line, start, start, None)
        start = found.end() if (found := _PROPERTIES.match(self.text, start, end)) else start
        end = start + len(self.text[start:end].rstrip(" \t\n"))
        tag = event.tag or _RESOLVER.resolve(yaml.ScalarNode, event.value, event.implicit)
        return Value(key, line, start, end, event.value if tag == _STRING else None, in_flow)

    def _events(self) -> Iterator[Any]:
        try:
            yield from yaml.parse(self.text, _Loader)
        except yaml.reader.ReaderError as error:
            line = self.text.count("\n", 0, error.position) + 1
            raise InputError("is not valid YAML: it has a control character", line) from None
        except yaml.MarkedYAMLError as error:
            # An unclosed quotation mark or bracket shows only later.
            is_unclosed = re.search("quoted scalar|simple key|flow [ms]", error.context or "")
            mark = error.context_mark if is_unclosed else error.problem_mark
            line = min(mark.line + 1 if mark else 1, self.text.count("\n"))
            problem = ", ".join(filter(None, [error.context, error.problem]))
            raise InputError(f"is not valid YAML: {problem}", line) from None


def _block(raw: str, source: str, text: str) -> str | None:
    header, _, body = raw.partition("\n")
    if not source.strip():
        return None
    # The first line of the text may be indented further than the block.
    first, own = (re.findall(r"(?m)^( *)\S", lines)[:1] or [""] for lines in (body, source))
    indent, core = first[0][len(own[0]) :], text.rstrip(" \t\n")
    lines = _folded(core, indent, body) if raw[0] == ">" else _indented(core, indent)
    block = f"{header}\n{indent * (core[:1] != chr(10))}{lines}"
    step = re.match(r".[-+]?(\d)", header)
    loaded = _loaded(f"{indent[int(step[1]) :] if step else ''}k: {block}\n")
    return block if isinstance(loaded, str) and loaded.rstrip(" \t\n") == core else None


def _folded(text: str, indent: str, raw: str) -> str:
    """In lines as wide as those of `raw`. A line break between two of them must be doubled."""
    width = max(len(line.strip()) for line in raw.split("\n"))
    lines = re.sub(r"(?m)^(\S.*\n)(?=\n*\S)", r"\1\n", text).split("\n")
    is_wrapped = re.search(r"\S *\n *\S", raw)
    for index, line in enumerate(lines if is_wrapped else ()):
        if line[:1].strip():
            lines[index] = "\n".join(rewrapped(line, -(-len(line) // width)))
    return _indented("\n".join(lines), indent)


def _indented(text: str, indent: str) -> str:
    return re.sub(r"\n(?=.)", f"\n{indent}", text)


def _loaded(entry: str) -> object:
    try:
        return yaml.safe_load(entry)["k"]
    except (yaml.YAMLError, ValueError, RecursionError):
        return None
