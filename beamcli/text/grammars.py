"""Schemas, regular expressions and Lark's grammars, in the one form that llguidance takes."""

import json
import re
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from beamcli.errors import InputError

MAX_GRAMMAR_CHARACTERS = 200_000
NOUNS = {"json_schema": "the schema", "regex": "the regular expression", "grammar": "the grammar"}
# Free whitespace would let a model write nothing else, and an output would not fit on its line.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
# Most tokenizers begin a text with a space. Forcing would leave one spelling of each fixed text.
_OUTER = '%llguidance {"no_forcing": true}\nstart: " "? @inner'
_QUOTED_SOURCE = re.compile(r"(?m)^at \d+\(\d+\): (?=invalid regex)|^ *(?:\d* \|.*|\^+)$")
_SCHEMAS_BY_NAME = {"properties", "patternProperties", "$defs", "definitions"}
_INNER_SCHEMAS = {"items", "prefixItems", "anyOf", "oneOf", "additionalProperties"}
_OTHER_KEYS = {  # by which a schema allows or needs keys that `properties` does not list
    *("additionalProperties", "patternProperties", "minProperties", "anyOf", "oneOf", "$ref")
}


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
        schema = (
            json.loads(text, object_hook=_with_known_format)
            if isinstance(given, Mapping)
            else {}
            if given
            else {"not": {}}
        )
        inner = {"json_schema": schema | {"x-guidance": _LAYOUT}}
    elif kind == "regex":
        (inner,) = json.loads(LLMatcher.grammar_from_regex(given))["grammars"]
    else:
        inner = {"lark_grammar": given}
    if problem := _problem_with(inner):
        raise InputError(f"{NOUNS[kind]} cannot be used: {problem}")
    if kind == "json_schema" and '"allOf"' not in text:  # whose parts each list some of the keys
        closed = {"json_schema": _closed(inner["json_schema"])}
        inner = inner if _problem_with(closed) else closed
    return json.dumps({"grammars": [{"lark_grammar": _OUTER}, inner | {"name": "inner"}]})


def _with_known_format(schema: dict[str, Any]) -> dict[str, Any]:
    """The standard makes an unknown format a mere note, but llguidance would refuse it."""
    is_unknown = (
        schema.get("type") == "string"
        and isinstance(name := schema.get("format"), str)
        and _problem_with({"json_schema": {"type": "string", "format": name}})
    )
    return {key: value for key, value in schema.items() if key != "format" or not is_unknown}


def _problem_with(grammar: dict[str, Any]) -> str:
    from llguidance import LLMatcher

    message = LLMatcher.validate_grammar(json.dumps({"grammars": [grammar]}))
    return " ".join(_QUOTED_SOURCE.sub("", message).split())[:300]


def _closed(schema: Any) -> Any:
    """An object that lists its keys gets no others, which a model would go on inventing."""
    if isinstance(schema, list):
        return list(map(_closed, schema))
    if not isinstance(schema, dict):
        return schema
    schema, keys = dict(schema), schema.get("properties")
    for name in schema.keys() & _SCHEMAS_BY_NAME:
        if isinstance(schema[name], dict):
            schema[name] = {key: _closed(inner) for key, inner in schema[name].items()}
    for name in schema.keys() & ({"items"} if keys else _INNER_SCHEMAS):
        schema[name] = _closed(schema[name])
    required = schema.get("required")
    lists_all = keys and set(required if isinstance(required, list) else ()) <= set(keys)
    if lists_all and schema.keys().isdisjoint(_OTHER_KEYS):
        schema["additionalProperties"] = False
    return schema
