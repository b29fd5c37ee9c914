"""The schema, regular expression or grammar of a run or of a line, as a rule for one model."""

import json
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

from beamcli.declaration import Name, flag_name
from beamcli.errors import InputError, UsageError
from beamcli.io.inputs import InputFile
from beamcli.options import REWRITING, STRUCTURES, DecodeInput, DecodeOptions
from beamcli.pipeline.model import TextModel
from beamcli.search.grammar import Grammar
from beamcli.text.grammars import MAX_GRAMMAR_CHARACTERS, grammar_of
from beamcli.text.writability import check_writable


class Structures:
    def __init__(self, model: TextModel, options: DecodeOptions) -> None:
        self._model, self._options, self.rule = model, options, lru_cache(256)(self._rule)
        self._usual: dict[str, Any] = {"regex": options.regex}
        for name, reader in ("json_schema", _read_schema), ("grammar", _read_text):
            if (path := getattr(options, name)) is not None:
                self._usual[name] = model.files.read(reader, path, options.file_encoding)
        self._usual_grammar = cache(lambda kind: grammar_of(kind, self._usual[kind]))

    def with_usual(self, line: DecodeInput) -> DecodeInput:
        """A line's own replaces that of the options."""
        has_usual = any(given is not None for given in self._usual.values())
        return replace(line, **self._usual) if has_usual and not is_structured(line) else line

    def grammar(self, line: DecodeInput) -> str | None:
        """It is checked against the options and the vocabulary."""
        if not (kind := is_structured(line)):
            return None
        for name in ("choices", *REWRITING):
            if getattr(self._options, name):
                raise InputError(f'has a "{kind}", which does not go with {flag_name(name)}')
        given = getattr(line, kind)
        is_usual = given is self._usual.get(kind)  # which is then restated only once
        return self.rule(self._usual_grammar(kind) if is_usual else grammar_of(kind, given)).text

    def _rule(self, grammar: str) -> Grammar:
        rule = Grammar(grammar, self._model.token_bytes)
        check_writable(rule.first, rule.vocabulary)
        return rule


def is_structured(line: DecodeInput | DecodeOptions) -> str | None:
    """-> the name of the field that makes it so"""
    return next((name for name in STRUCTURES if getattr(line, name) is not None), None)


def _read_text(path: Name, encoding: str) -> str:
    return InputFile(path, encoding, is_input=False).text(MAX_GRAMMAR_CHARACTERS)


def _read_schema(path: Name, encoding: str) -> Any:
    try:
        schema = json.loads(_read_text(path, encoding))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON: {error}") from None
    if not isinstance(schema, dict | bool):
        raise UsageError(f"{path} is not a schema, which is a JSON object")
    return schema
