"""The objects of a completion or a chat completion, whole and in chunks."""

import secrets
import time
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

Tokens = Sequence[tuple[str, float]]  # each text with its log-probability


class Reply:
    def __init__(self, model: str, is_chat: bool, is_streamed: bool) -> None:
        self._is_chat, self._is_streamed, self._begun = is_chat, is_streamed, set[int]()
        kind = "chat.completion" + ".chunk" * is_streamed if is_chat else "text_completion"
        name = f"{'chatcmpl' if is_chat else 'cmpl'}-{secrets.token_hex(12)}"
        self._head = {"id": name, "object": kind, "created": int(time.time()), "model": model}

    def of(self, choices: Sequence[dict[str, Any]], **more: Any) -> dict[str, Any]:
        return {**self._head, "choices": choices, **more}

    def choice(
        self, index: int, text: str, reason: str | None = None, tokens: Tokens | None = None
    ) -> dict[str, Any]:
        logprobs = None if tokens is None else self._logprobs(tokens)
        choice = {"index": index, "logprobs": logprobs, "finish_reason": reason}
        if not self._is_chat:
            return choice | {"text": text}
        message = {"role": "assistant", "content": text, "refusal": None}
        if index in self._begun:  # a client joins the roles of its chunks too
            return choice | {"delta": {"content": text}}
        self._begun.add(index)
        return choice | {"delta" if self._is_streamed else "message": message}

    def _logprobs(self, tokens: Tokens) -> dict[str, Any]:
        if self._is_chat:
            content = [
                {"token": text, "logprob": value, "bytes": list(text.encode()), "top_logprobs": []}
                for text, value in tokens
            ]
            return {"content": content, "refusal": None}
        texts = [text for text, _ in tokens]
        return {
            "tokens": texts,
            "token_logprobs": [value for _, value in tokens],
            "text_offset": list(accumulate(map(len, texts), initial=0))[:-1],
            "top_logprobs": None,
        }


def usage(read: int, written: int) -> dict[str, int]:
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
