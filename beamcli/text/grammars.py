"""Schemas, regular expressions and Lark's grammars, in the one form that llguidance takes."""

import json
import re
from importlib.util import find_spec
from typing import Any

from beamcli.errors import InputError
from beamcli.text.schemas import Schema, closed, restated

MAX_GRAMMAR_CHARACTERS = 200_000
NOUNS = {"json_schema": "the schema", "regex": "the regular expression", "grammar": "the grammar"}
# Free whitespace would let a model write nothing else, and an output would not fit on its line.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
# A key spelt with \u would evade its own schema. Only a control character needs that escape.
_ONE_SPELLING, _CONTROL = {"json_allowed_escapes": 'nrbtf\\"'}, re.compile(r"\\u00(?:[01]|7f)")
# Most tokenizers begin a text with a space. Forcing would leave one spelling of each fixed text.
_OUTER = '%llguidance {"no_forcing": true}\nstart: " "? @inner'
_QUOTED_SOURCE = re.compile(r"(?m)^at \d+\(\d+\): (?=invalid regex)|^ *(?:\d* \|.*|\^+)$")
_OF_COERCING = re.compile(r"oneOf constraints are not supported.*")  # its cure is not ours


def grammar_of(kind: str, given: Any) -> str:
    """`kind` is a key of NOUNS."""
    if not find_spec("llguidance"):
        advice = 'in beamcli\'s folder, run: pip install ".[structured]"'
        raise InputError(f"{NOUNS[kind]} needs llguidance; {advice}")
    from llguidance import LLMatcher

    try:
        text = json.dumps(given, allow_nan=False, default=dict) if kind == "json_schema" else given
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the schema is not JSON: {error}") from None
    if len(text) > MAX_GRAMMAR_CHARACTERS:
        raise InputError(
            f"{NOUNS[kind]} is over the limit of {MAX_GRAMMAR_CHARACTERS:,} characters"
        )
    if kind == "json_schema":
        layout = _LAYOUT if _CONTROL.search(text) else _LAYOUT | _ONE_SPELLING
        inner = {"json_schema": _schema(json.loads(text)) | {"x-guidance": layout}}
    elif kind == "regex":
        (inner,) = json.loads(LLMatcher.grammar_from_regex(given))["grammars"]
    else:
        inner = {"lark_grammar": given}
    if problem := _problem_with(inner):
        raise InputError(f"{NOUNS[kind]} cannot be used: {problem}")
    if kind == "json_schema" and '"allOf"' not in text:  # whose parts each list some of the keys
        narrower = {"json_schema": closed(inner["json_schema"])}
        inner = inner if _problem_with(narrower) else narrower
    return json.dumps({"grammars": [{"lark_grammar": _OUTER}, inner | {"name": "inner"}]})


def _schema(given: Any) -> Schema:
    if not isinstance(given, dict):
        return {} if given else {"not": {}}
    if "schema" in given and given.keys() <= {"name", "description", "schema", "strict"}:
        raise InputError('the schema is in OpenAI\'s wrapper; give only what is under "schema"')
    try:
        return restated(given, lambda part: not _problem_with({"json_schema": part}))
    except RecursionError:
        raise InputError("the schema is nested too deeply") from None


def _problem_with(grammar: dict[str, Any]) -> str:
    from llguidance import LLMatcher

    message = LLMatcher.validate_grammar(json.dumps({"grammars": [grammar]}))
    message = _OF_COERCING.sub("the choices of a oneOf may overlap; use anyOf", message)
    return " ".join(_QUOTED_SOURCE.sub("", message).split())[:300]
