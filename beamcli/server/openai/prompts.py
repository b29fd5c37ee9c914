"""From a request's `prompt` or `messages` to the lines that are decoded."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from beamcli.errors import UsageError
from beamcli.messages import read_messages
from beamcli.options import DecodeInput
from beamcli.server.openai.parameters import take
from beamcli.server.requests import check_messages, read_list
from beamcli.server.service import Service
from beamcli.text.templates import escaped


@contextmanager
def prompts(service: Service, body: dict[str, Any]) -> Iterator[list[DecodeInput]]:
    """Each is a message, since that keeps the space around its text."""
    given = take(body, "prompt", str, list)
    texts = read_list({"prompt": given if isinstance(given, list) else [given]}, "prompt")
    if not texts or not all(isinstance(text, str) for text in texts):
        raise UsageError("prompt must be a text, or a list of texts")
    if service.decoder.pipeline.model.metadata.chat_template:
        body |= {"chat": False, "system": None}
    yield [_line([{"role": "user", "content": text}]) for text in texts]


@contextmanager
def conversation(service: Service, body: dict[str, Any]) -> Iterator[list[DecodeInput]]:
    messages = take(body, "messages", list)
    match messages:
        case [*earlier, {"content": list(parts)} as last] if images := [*filter(_is_image, parts)]:
            texts = [part for part in parts if not _is_image(part)]
            messages = [*earlier, last | {"content": texts}]
        case _:
            yield [_line(messages)]
            return
    check_messages(messages)
    *before, question = read_messages(messages)
    if service.modality != "image":
        raise UsageError("this model does not read images")
    if images[1:] or [role for role, _ in before] not in ([], ["system"]):
        raise UsageError("a request may have one image, and before it only a system message")
    if before:
        body["system"] = escaped(before[0].text)
    with service.files([{"data": _data(images[0]), "name": "the image"}]) as ((line,), _):
        yield [replace(line, prompt=question.text or None)]


def _line(messages: Any) -> DecodeInput:
    check_messages(messages)
    if not (line := DecodeInput(messages=messages)).source.strip():
        raise UsageError("the prompt, or the last message, is blank")
    return line


def _is_image(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "image_url"


def _data(part: dict[str, Any]) -> str:
    match part:
        case {"image_url": {"url": str(url)}} if url.startswith("data:") and ";base64," in url:
            return url.partition(";base64,")[2]
    raise UsageError("this server fetches no URL; give the image as data:image/png;base64,…")
