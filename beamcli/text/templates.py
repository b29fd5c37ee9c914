"""The text around a source: a user's template, inside the checkpoint's chat template."""

import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import date
from typing import Any, NoReturn

from beamcli.errors import InputError, UsageError, last_line
from beamcli.messages import Message
from beamcli.text.sources import Source, SourceEncoder
from beamcli.text.tokenizers import Tokenizer, Wrapper
from beamcli.text.words import is_unspaced

# These stand for a user's text while a template is rendered. No valid text holds a NUL.
SOURCE, _SLOT = "\0source\0", re.compile(r"\x00(source|\d+)\x00")
# Each family of reasoning models has its own name for this.
NO_THINKING = {"enable_thinking": False, "thinking": False, "thinking_budget": 0}
_DAY = date(2024, 7, 26)  # not today, so that a baseline holds tomorrow
_ATTACHED = re.compile(r"$|[\s.,:;!?)\]}%\u2026\u201d\u2019]|'(s|t|re|ve|ll|d|m)\b")


def unescaped(text: str) -> str:
    """A shell leaves \\n and \\t as they were typed."""
    return re.sub(r"\\([nt\\])", lambda found: {"n": "\n", "t": "\t"}.get(found[1], "\\"), text)


def escaped(text: str) -> str:
    return text.replace("\\", "\\\\")


def spaced_like(text: str, slot: str) -> str:
    """The space around a text stays in the frame, where a template may trim it."""
    return text.replace(text.strip(), slot, 1) if text.strip() else text


def as_chat(
    message: str,
    earlier: Sequence[Message],
    template: str,
    tokens: Mapping[str, str],
    languages: Mapping[str, str] = {},
) -> str:
    """The conversation up to the reply, with the names that transformers gives a template."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def refuse(reason: str) -> NoReturn:
        raise ValueError(reason)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **how: json.dumps(value, **how)
    said = [(role, spaced_like(text, f"\0{at}\0")) for at, (role, text) in enumerate(earlier)]
    said.append(("user", message))
    names: dict[str, Any] = {"raise_exception": refuse, "strftime_now": _DAY.strftime, **tokens}

    def rendered(content: Callable[[str], object]) -> str:
        # transformers' own tag, which only marks the replies for training
        compiled = environment.from_string(re.sub(r"{%-? *(end)?generation *-?%}", "", template))
        messages = [{"role": role, "content": content(text)} for role, text in said]
        text = compiled.render(
            messages=messages, add_generation_prompt=True, **NO_THINKING, **names
        )
        if text.count(SOURCE) != 1 or any(part.strip() not in text for _, part in said[:-1]):
            refuse("it leaves out a message")
        return text

    errors = []
    # A template for images or for translation takes a list of parts in place of a text.
    for content in str, lambda text: [{"type": "text", "text": text, **languages}]:
        try:
            return rendered(content)
        except Exception as error:  # a template is a program, and may raise anything
            errors.append(last_line(error))
    advice = "check the order of the roles" if earlier else "give --no-chat and a --template"
    advice = "leave out --system" if any(role == "system" for role, _ in earlier) else advice
    raise UsageError(f"the model's chat template failed: {errors[-bool(languages)]}; {advice}")


class Template:
    """Only the frame can hold special tokens. In what fills it, their names are plain text."""

    def __init__(
        self,
        frame: str,
        earlier: Sequence[Message],
        tokenizer: Tokenizer,
        special_ids: Collection[int],
    ) -> None:
        self.frame, self._tokenizer = frame, tokenizer
        self._said = {str(place): message.text.strip() for place, message in enumerate(earlier)}
        self._further = Continuation(tokenizer, "\n")  # which adds no space of its own
        pieces = tokenizer.pieces()
        self._special_ids = {token for token in special_ids if token < len(pieces)}
        self._ids = {pieces[i]: i for i in self._special_ids if pieces[i] and pieces[i] in frame}
        names = sorted(self._ids, key=len, reverse=True)
        self._pattern = re.compile(f"({'|'.join(map(re.escape, names)) or '(?!)'})")

    def encode(self, text: str, frame: str | None = None) -> list[int]:
        """The frame, or a part of it, around this text."""
        frame = self.frame if frame is None else frame
        parts = self._pattern.split(frame)  # plain text, between special tokens
        parts[::2] = (_SLOT.sub(lambda slot: self._said.get(slot[1], text), p) for p in parts[::2])
        # In one piece where that is safe, since a tokenizer may treat a text's start otherwise.
        ids = self._tokenizer.encode("".join(parts))
        if [i for i in ids if i in self._special_ids] == [self._ids[name] for name in parts[1::2]]:
            return ids
        ids = self._tokenizer.encode_plain(parts[0])
        for name, part in zip(parts[1::2], parts[2::2], strict=True):
            ids += [self._ids[name], *self._further.encode(part)]
        return ids

    def around(self, prompt: str) -> tuple[list[int], list[int]]:
        """The tokens before a source that has this prompt, and those after it."""
        head, _, tail = self.frame.partition(SOURCE)
        return self.encode(prompt, head + SOURCE), self.encode("", tail)


class TemplateEncoder(SourceEncoder):
    def __init__(
        self, template: Template, start_id: int | None, *arguments: Any, **named: Any
    ) -> None:
        """`start_id` is what a language model reads if there is nothing else."""
        super().__init__(*arguments, **named)
        self._template, self._start_id = template, start_id
        self._tail = len(template.around("")[1])
        if len(self._ids("")) >= self._limit:
            raise UsageError(
                f"the prompt and template fill all {self._limit} tokens that the model can read "
                "before its output; shorten them"
            )

    def encode(self, line: str, number: int, even_if_blank: bool = False) -> Source:
        is_cut, sentence = self.check(line, number), self._normalise(line.strip())
        try:
            line_ids, ids = self._tokenizer.encode_plain(sentence), self._ids(sentence)
        except InputError as error:
            raise InputError(error.message, number) from None
        if not line_ids and not even_if_blank:
            return Source([], 0, is_cut)
        while (excess := len(ids) - self._limit) > 0:
            room = "" if self._start_id is None else " before an output of --max-length"
            self._allow_cut(f"{len(ids)} tokens, but the model reads {self._limit}{room}", number)
            line_ids, is_cut = line_ids[: max(len(line_ids) - excess, 0)], True
            ids = self._ids(sentence := self._tokenizer.decode(line_ids).strip())
        length = len(line_ids) + len(self._after)
        return Source(ids, length, is_cut, sentence, tail=self._tail)

    def is_too_long(self, line: str) -> bool:
        return self._is_text(line) and len(self._ids(line.strip())) > self._limit

    def _ids(self, sentence: str) -> list[int]:
        ids = self._template.encode((self._prompt + sentence).rstrip(" "))
        has_own_start = ids[: len(self._before)] == self._before
        ids = (ids if has_own_start else self._before + ids) + self._after
        return ids or [self._start_id or 0]


class Continuation(Wrapper):
    """Cuts a text as it would be cut after a prompt that ends in `last`, which may be empty."""

    def __init__(self, tokenizer: Tokenizer, last: str) -> None:
        super().__init__(tokenizer)
        self._is_spaced = bool(last.strip())
        self._anchor = "." if self._is_spaced else last and "\n"
        self._anchor_ids = tokenizer.encode(self._anchor)

    def encode(self, text: str) -> list[int]:
        return self.encode_all([text])[0]

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        texts, size = list(map(self._spaced, texts)), len(self._anchor_ids)
        lists = self._tokenizer.encode_all([self._anchor + text for text in texts])
        return [
            ids[size:] if ids[:size] == self._anchor_ids else self._tokenizer.encode_plain(text)
            for ids, text in zip(lists, texts, strict=True)
        ]

    def _spaced(self, text: str) -> str:
        is_apart = self._is_spaced and not _ATTACHED.match(text) and not is_unspaced(text[0])
        return f" {text}" if is_apart else text
