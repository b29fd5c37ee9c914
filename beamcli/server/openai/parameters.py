"""From OpenAI's parameters to our options."""

from typing import Any

from beamcli.errors import UsageError
from beamcli.options import DecodeOptions
from beamcli.pipeline.structures import is_structured
from beamcli.server.requests import split_structure
from beamcli.server.service import Service
from beamcli.text.templates import escaped

_LEAST_TEMPERATURE = 0.001
_IGNORED = (  # they change no output
    *("model", "user", "metadata", "store", "service_tier", "safety_identifier"),
    *("parallel_tool_calls", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
    *("prediction", "chunking_strategy"),
)
# What is not supported, with the values besides null that ask for nothing
_UNSUPPORTED: dict[str, list[Any]] = {
    **{name: [0] for name in ("frequency_penalty", "presence_penalty", "top_logprobs")},
    **{name: [[]] for name in ("tools", "functions")},
    **{name: ["none", "auto"] for name in ("tool_choice", "function_call")},
    **{name: [] for name in ("audio", "moderation", "web_search_options", "include", "languages")},
    **{name: [] for name in ("known_speaker_names", "known_speaker_references")},
    "logit_bias": [{}],
    "echo": [False],
    "suffix": [""],
    "modalities": [["text"]],
    "reasoning_effort": ["none"],
    "verbosity": ["medium"],
    "timestamp_granularities": [["segment"]],
}
_KINDS: dict[Any, str] = {bool: "true or false", int: "a whole number", float: "a number"}
_KINDS |= {str: "text", dict: "an object", list: "a list"}


def take(body: dict[str, Any], key: str, *kinds: type) -> Any:
    """Removes it from the body, so that what is left at the end are our own options."""
    value = body.pop(key, None)
    if value is not None and type(value) not in kinds:
        raise UsageError(f"{key} must be {_KINDS[kinds[0]]}")
    return value


def take_structure(body: dict[str, Any]) -> dict[str, Any]:
    """-> the fields of a `DecodeInput`"""
    match take(body, "response_format", dict):
        case None | {"type": "text"}:
            schema = None
        case {"type": "json_object"}:
            schema = {"type": "object"}
        case {"type": "json_schema", "json_schema": dict(named)}:
            schema = named.get("schema", {})
        case _:
            raise UsageError("response_format must be text, json_object, or json_schema with one")
    others, structure = split_structure(body)
    if structure and schema is not None:
        raise UsageError(f"response_format decides the whole output; leave out {min(structure)}")
    body.clear()
    body.update(others)
    return structure or ({} if schema is None else {"json_schema": schema})


def search_options(service: Service, body: dict[str, Any], has_structure: bool) -> DecodeOptions:
    """From all that the route has not taken."""
    for key in _IGNORED:
        body.pop(key, None)
    for key, harmless in _UNSUPPORTED.items():
        if body.pop(key, None) not in [None, *harmless]:
            raise UsageError(f"this server does not support {key}; leave it out")
    has_structure = has_structure or bool(is_structured(service.defaults))
    given = _strategy(body, service.defaults) | _endings(body, service, has_structure)
    return service.decoding_options(given | body | {"on_error": "stop"})


def _strategy(body: dict[str, Any], defaults: DecodeOptions) -> dict[str, Any]:
    temperature, top_p = take(body, "temperature", float, int), take(body, "top_p", float, int)
    seed, count, pool = take(body, "seed", int), _count(body, "n"), _count(body, "best_of")
    count = count or _count(body, "n_best") or 1
    given: dict[str, Any] = {"n_best": count}
    if temperature is not None and temperature < 0:
        raise UsageError("temperature cannot be below 0")
    if temperature == 0:
        given["strategy"] = "beam"
    elif temperature is not None or top_p is not None:
        given |= {"strategy": "sample", "top_p": top_p}
        given["temperature"] = temperature and max(temperature, _LEAST_TEMPERATURE)
    if body.get("strategy", given.get("strategy", defaults.strategy)) == "sample":
        given |= {} if seed is None else {"seed": seed}
        pool = pool or count  # the best of more samples would not follow the model's distribution
    if pool or (defaults.has_chosen_beam and count > defaults.beam):
        given["beam"] = pool or count
    return given


def _endings(body: dict[str, Any], service: Service, has_structure: bool) -> dict[str, Any]:
    metadata, given = service.decoder.pipeline.model.metadata, dict[str, Any]()
    older, newer = _count(body, "max_tokens"), _count(body, "max_completion_tokens")
    if most := newer or older:
        is_cut = metadata.is_language_model or metadata.modality != "text"
        most += has_structure or not is_cut  # for the end token, which is then forced
        given["max_length"] = min(most, metadata.max_target_length)
    if stops := take(body, "stop", str, list):
        stops = [stops] if isinstance(stops, str) else stops
        if not all(isinstance(stop, str) for stop in stops):
            raise UsageError("stop must be a text, or a list of texts")
        given["stop_text"] = list(map(escaped, stops))
    return given


def _count(body: dict[str, Any], key: str) -> int | None:
    if (count := take(body, key, int)) is not None and count < 1:
        raise UsageError(f"{key} must be at least 1")
    return count
