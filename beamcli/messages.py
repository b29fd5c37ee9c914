"""A conversation in OpenAI's form, read as plain texts."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from beamcli.errors import InputError

_ROLES = ("system", "developer", "user", "assistant")


class Message(NamedTuple):
    role: str
    text: str


def read_messages(given: Any) -> list[Message]:
    if not isinstance(given, list | tuple) or not given:
        raise InputError('"messages" must be a list like [{"role": "user", "content": "…"}]')
    messages = list(map(_message, given))
    if messages[-1].role != "user":
        raise InputError("the last message must be the user's; to begin the reply, give a prefix")
    return messages


def _message(given: Any) -> Message:
    if not isinstance(given, Mapping) or given.get("role") not in _ROLES:
        raise InputError(f"a message needs one of the roles {', '.join(_ROLES)}")
    if given.get("tool_calls") or given.get("function_call") or given.get("audio"):
        raise InputError("tools and audio are not supported in a message")
    role = "system" if given["role"] == "developer" else given["role"]
    parts = content if isinstance(content := given.get("content"), list | tuple) else None
    texts = [content] if parts is None else list(map(_text_of, parts))
    if not all(isinstance(text, str) for text in texts):
        raise InputError("a message's content must be a text, or a list of parts that are text")
    return Message(role, "\n".join(map(str, texts)))


def _text_of(part: Any) -> Any:
    is_text = isinstance(part, Mapping) and part.get("type") in ("text", "refusal")
    return part.get(part["type"]) if is_text else None
