"""The options that `--recommended` stands for, from calibration or from the checkpoint."""

from typing import Any, NamedTuple

from beamcli.errors import UsageError
from beamcli.options import DecodeOptions
from beamcli.store.metadata import Metadata

# transformers' values that ask for nothing, where that is not 0
_NEUTRAL = {
    **dict.fromkeys(["temperature", "top_p", "typical_p", "length_penalty"], 1),
    **dict.fromkeys(["repetition_penalty", "encoder_repetition_penalty", "num_beam_groups"], 1),
    **{"num_return_sequences": 1, "top_k": 50, "renormalize_logits": True},
}
_SAME = {"no_repeat_ngram_size": "no_repeat_ngram", "repetition_penalty": "repetition_penalty"}
_SAMPLING = {"temperature": "temperature", "top_p": "top_p", "epsilon_cutoff": "epsilon"}
_LIMITS = ("min_length", "max_length", "no_repeat_ngram", "repetition_penalty")
_STOPS = {True: "beam", "never": "exact"}


class Recommendation(NamedTuple):
    options: dict[str, Any]
    unhonoured: dict[str, Any]  # the generation settings that no option stands for


def recommendation(metadata: Metadata) -> Recommendation:
    """Calibration chooses the search. The checkpoint's limits on the text still hold."""
    published = _published(metadata)
    if calibrated := {name: v for name, v in metadata.recommended.items() if v is not None}:
        limits = {name: value for name, value in published.options.items() if name in _LIMITS}
        return Recommendation(limits | calibrated, {})
    return published


def _published(metadata: Metadata) -> Recommendation:
    settings = {
        name: value
        for name, value in metadata.generation.items()
        if value != _NEUTRAL.get(name, 0) and (value or name in ("length_penalty", "top_k"))
    }
    if metadata.modality == "audio" and settings.keys() == {"max_length"}:
        settings = {}  # Whisper's only repeats its limit
    if not settings:
        return Recommendation({}, {})
    options: dict[str, Any] = {"beam": 1}
    unhonoured: dict[str, Any] = {}
    for name, value in settings.items():
        try:
            found = _as_options(name, value, settings, metadata)
            lengths = {key: options[key] for key in _LIMITS if key in options}
            DecodeOptions(**lengths | (found or {}))
        except (TypeError, UsageError):  # a value of the wrong type, or one at odds with another
            found = None
        options |= found or {}
        unhonoured |= {name: value} if found is None else {}
    return Recommendation(options, unhonoured)


def _as_options(
    name: str, value: Any, settings: dict[str, Any], metadata: Metadata
) -> dict[str, Any] | None:
    """None if beamcli has no such thing. Empty if transformers would ignore it too."""
    has_beam = settings.get("num_beams", 1) > 1
    samples = settings.get("do_sample") and not has_beam
    # transformers counts the tokens before an output, and its minimum leaves out the end token.
    before, limit = len(metadata.frame_templates[2]), metadata.max_target_length
    match name:
        case "num_beams":
            return {"beam": value} | ({"method": "length-norm"} if has_beam else {})
        case "length_penalty":
            return {"alpha": value} if has_beam else {}
        case "early_stopping":
            return {"stop": _STOPS.get(value, value)} if has_beam else {}
        case "min_length" | "max_length" if metadata.is_language_model:
            return None  # these count the prompt
        case "min_length" | "min_new_tokens":
            length = value - before + 1 + (name == "min_new_tokens")
            is_overruled = name == "min_length" and "min_new_tokens" in settings
            return {"min_length": min(length, limit)} if length > 1 and not is_overruled else {}
        case "max_length" | "max_new_tokens":
            length = value - before + (name == "max_new_tokens")
            is_overruled = name == "max_length" and "max_new_tokens" in settings
            return {} if is_overruled else {"max_length": min(length, limit)}
        case "do_sample":
            top_k = settings.get("top_k", _NEUTRAL["top_k"]) or None
            return {"strategy": "sample", "top_k": top_k} if samples else None
        case "top_k":
            return {}
        case "num_beam_groups":
            strength = settings.get("diversity_penalty", 0)
            return {
                "strategy": "diverse",
                "groups": value,
                "diversity_strength": strength,
                "beam": settings.get("num_beams"),
            }
        case "diversity_penalty":
            return {}
    if name in _SAMPLING:
        return {_SAMPLING[name]: value} if samples else {}
    return {_SAME[name]: value} if name in _SAME else None
