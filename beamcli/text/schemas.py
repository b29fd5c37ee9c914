"""A JSON schema, restated so that all that llguidance allows for it is valid.

Where llguidance would only approximate a keyword, the schema is narrowed, or else refused.
"""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from beamcli.errors import InputError

Schema = dict[str, Any]
_DATA = {"const", "enum", "default", "examples"}
_SCHEMAS_BY_NAME = {"properties", "patternProperties", "$defs", "definitions"}
_INNER_SCHEMAS = {"items", "prefixItems", "anyOf", "oneOf", "additionalProperties"}
_OTHER_KEYS = {  # by which a schema allows or needs keys that `properties` does not list
    *("additionalProperties", "patternProperties", "minProperties", "anyOf", "oneOf", "$ref")
}
_DEPENDENCIES = {"dependencies", "dependentRequired", "dependentSchemas"}
_ALWAYS_MET = ("uniqueItems", False), ("propertyNames", {"type": "string"})
_MOST_CHOICES = 16  # each is compared with each other
_LARGEST, _PLACES = 10**18, 12  # of a bound, and of the step from one that is exclusive
# llguidance reads these classes as ASCII, but some validators as Unicode, which rules out more.
_WIDEST = {r"\w": r"\p{L}_\p{N}", r"\d": r"\p{Nd}", r"\s": r"\s\x1c-\x1f"}
_ESCAPE, _CLASS = r"\\.", r"\[(?:\\.|[^\]\\])*\]"


def restated(schema: Any, is_known: Callable[[Schema], bool]) -> Any:
    """`is_known` tells whether llguidance takes a schema."""
    if isinstance(schema, list):
        return [restated(inner, is_known) for inner in schema]
    if not isinstance(schema, dict):
        return schema
    _check(schema)
    schema = dict(item for item in schema.items() if item not in _ALWAYS_MET)
    for key, value in list(schema.items()):
        if key in _SCHEMAS_BY_NAME | _DEPENDENCIES and isinstance(value, dict):
            schema[key] = {name: restated(inner, is_known) for name, inner in value.items()}
        elif key in ("format", "$schema") and isinstance(value, str):
            if not is_known({key: value}):  # to a validator it is then a mere note
                del schema[key]
        elif key == "pattern" and isinstance(value, str):
            schema[key] = re.sub(f"{_ESCAPE}|{_CLASS}", _narrowed, value)
        elif key not in _DATA:  # under any other key, since a $ref may point there
            schema[key] = restated(value, is_known)
    _spell_out_dependencies(schema)
    _separate_choices(schema, is_known)
    _include_bound(schema, "minimum", "exclusiveMinimum", 1)
    _include_bound(schema, "maximum", "exclusiveMaximum", -1)
    return schema


def closed(schema: Any) -> Any:
    """An object that lists its keys gets no others, which a model would go on inventing."""
    if isinstance(schema, list):
        return list(map(closed, schema))
    if not isinstance(schema, dict):
        return schema
    schema, keys = dict(schema), schema.get("properties")
    for name in schema.keys() & _SCHEMAS_BY_NAME:
        if isinstance(schema[name], dict):
            schema[name] = {key: closed(inner) for key, inner in schema[name].items()}
    for name in schema.keys() & ({"items"} if keys else _INNER_SCHEMAS):
        schema[name] = closed(schema[name])
    if keys and _required(schema) <= set(keys) and schema.keys().isdisjoint(_OTHER_KEYS):
        schema["additionalProperties"] = False
    return schema


def _spell_out_dependencies(schema: Schema) -> None:
    """Either a key is absent, or what depends on it holds."""
    for name in sorted(schema.keys() & _DEPENDENCIES):
        if isinstance(schema[name], dict) and isinstance(schema.get("allOf", []), list):
            for key, needed in schema.pop(name).items():
                then = {"required": needed} if isinstance(needed, list) else needed
                either = {"anyOf": [{"properties": {key: False}}, then]}
                schema["allOf"] = [*schema.get("allOf", []), either]


def _separate_choices(schema: Schema, is_known: Callable[[Schema], bool]) -> None:
    """A `oneOf` of objects becomes an `anyOf`, if each choice can be made to fail the others."""
    choices, apart = schema.get("oneOf"), []
    if "anyOf" in schema or not isinstance(choices, list) or len(choices) > _MOST_CHOICES:
        return
    are_plain = (isinstance(c, dict) and "'oneOf'" not in str(c) and is_known(c) for c in choices)
    if is_known(schema) or not all(are_plain):
        return
    for choice in choices:
        keys, own = choice.get("properties", {}), _required(schema) | _required(choice)
        own |= {
            key
            for key in keys
            if isinstance(keys[key], dict) and keys[key].keys() & {"const", "enum"}
        }
        absent = dict.fromkeys(sorted(set().union(*map(_required, choices)) - own), False)
        narrowed = {"type": "object", "required": sorted(own), "properties": keys | absent}
        apart.append(choice | narrowed)
        if any(is_known({"allOf": [apart[-1], other]}) for other in choices if other is not choice):
            return
    if schema.get("type", "object") == "object":
        schema["anyOf"] = apart
        del schema["oneOf"]


def _required(schema: Schema) -> set[str]:
    return set(map(str, names)) if isinstance(names := schema.get("required"), list) else set()


def _check(schema: Schema) -> None:
    numbers = [schema.get(key) for key in ("const", "enum", "minimum", "maximum")]
    match schema:
        case {"$schema": str(draft)} if re.search("draft-0[0-3]", draft):
            problem = "drafts before 4 are not supported"
        case {"multipleOf": float(step)} if not (step * 2**20).is_integer():
            problem = f"validators round a multipleOf of {step}; use a whole number, or a pattern"
        case {"minProperties": int(least)} if least > max(len(_required(schema)), 1):
            problem = "a repeated key would count towards minProperties; list the keys as required"
        case {"pattern": str(pattern)} if re.search(r"\[:\^?[a-z]+:\]", pattern):
            problem = "a schema's pattern has no classes like [:alpha:]; write [A-Za-z]"
        case _ if _is_rounded(numbers[:2]) or _is_rounded(numbers[2:], _LARGEST):
            problem = "it has a whole number with too many digits to be kept exactly"
        case _:
            return
    raise InputError(f"the schema cannot be used: {problem}")


def _is_rounded(value: Any, below: int = 10**308) -> bool:
    """llguidance holds a number as a float, and writes that with its fewest digits."""
    if isinstance(value, dict | list):
        inner = value.values() if isinstance(value, dict) else value
        return any(_is_rounded(each, below) for each in inner)
    return isinstance(value, int) and abs(value) < below and Decimal(repr(float(value))) != value


def _include_bound(schema: Schema, inclusive: str, exclusive: str, inwards: int) -> None:
    """llguidance lets 1 be above 1 in a short range, and a reader rounds 0.99… up to 1."""
    bound, strict = schema.get(inclusive), schema.get(exclusive)
    bounds: list[Any] = [bound] if type(bound) in (int, float) else []
    strict = bound if strict is True else strict  # as in draft 4
    if type(strict) in (int, float):
        exact = Decimal(str(strict))
        step = Decimal(10) ** (max(exact.adjusted(), 0) - _PLACES)
        bounds.append(float(exact + inwards * step))
    if bounds:
        schema.pop(exclusive, None)
        schema[inclusive] = inwards * max(-_LARGEST, *(inwards * each for each in bounds))


def _narrowed(found: re.Match[str]) -> str:
    """Of an escape, or of a class in brackets."""
    if (text := found[0]).startswith("[^"):
        return re.sub(_ESCAPE, lambda inner: _WIDEST.get(inner[0], inner[0]), text)
    if text.startswith("["):
        return re.sub(_ESCAPE, _narrowed, text)
    widest = _WIDEST.get(text.swapcase())
    return f"[^{widest}]" if widest else text
