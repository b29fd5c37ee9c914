"""The tokens before Whisper's output, which name its language and its task."""

from typing import Any

from beamcli.errors import ModelError
from beamcli.store import library

_ENGLISH_ONLY_SIZE = 51864  # of the vocabulary, which has the other languages' tokens all the same


def add_whispers_frame(
    fields: dict[str, Any], details: dict[str, Any], settings: dict[str, Any], ids: dict[str, int]
) -> None:
    """As `generate` settles them. The vocabulary `ids` has what the settings leave out."""
    start = fields["start_id"]
    details["prompt_end"] = "a"  # its first word has a space before it
    names = library.imported("transformers.models.whisper.tokenization_whisper").TO_LANGUAGE_CODE
    listed = {token: ids[token] for code in names.values() if (token := f"<|{code}|>") in ids}
    codes = {token.strip("<|>"): i for token, i in settings.get("lang_to_id", listed).items()}
    fields["before_target"] = [start]
    if codes and settings.get("is_multilingual", settings.get("vocab_size") != _ENGLISH_ONLY_SIZE):
        tasks = settings.get("task_to_id") or {
            task: ids[f"<|{task}|>"] for task in ("transcribe", "translate")
        }
        is_stated = settings.keys() & {"language", "task"}
        forced = [] if is_stated else [i for _, i in settings.get("forced_decoder_ids", [])]
        language = _chosen("language", codes, names, settings, forced) or "auto"
        task = _chosen("task", tasks, {}, settings, forced) or "transcribe"
        # The start token stands for `auto`, until the model has named the language.
        fields |= {"languages": {"auto": start} | codes, "source_lang": language}
        fields["before_target"] += ["source_lang", tasks[task]]
        details |= {"undecided_id": start, "language_ids": sorted(codes.values())}
    fields["before_target"].append(
        settings.get("no_timestamps_token_id") or ids["<|notimestamps|>"]
    )


def _chosen(
    setting: str,
    known: dict[str, int],
    names: dict[str, str],
    settings: dict[str, Any],
    forced: list[int | None],
) -> str | None:
    if setting not in settings:
        return next((name for name, token in known.items() if token in forced), None)
    given = settings[setting]
    given = given[0] if isinstance(given, list) and len(given) == 1 else given
    name = str(given).lower().strip("<|>")
    if (name := names.get(name, name)) not in known:
        raise ModelError(f"its config sets the {setting} {given!r}, which the model does not have")
    return name
