"""What `info` shows of an archive. Only a check runs its model."""

from dataclasses import asdict
from itertools import groupby
from typing import Any

from beamcli.declaration import as_flags
from beamcli.store.archive import Archive
from beamcli.store.check import check_model
from beamcli.store.metadata import MEMORY, Metadata
from beamcli.store.recommended import recommendation
from beamcli.text.tidying import printable

_SHOWN_IF_SET = (
    *("forbidden_sequences", "special_ids", "source_pad_id", "revision", "generation"),
    *("before_source", "after_source", "before_target", "languages", "source_lang", "target_lang"),
    *("prompts", "plain_punctuation", "conversion", "recommended_flags", "not honoured"),
    *("chat_template", "template_tokens", "forbidden_first_ids", "base"),
)
_INNER = ("language_ids", "undecided_id", "prompt_end", "files")  # of use to the bridge alone


def describe(archive: Archive, check: bool = False) -> dict[str, Any]:
    """With `check`, "checks" holds "ok" or the problem for each check."""
    stored = asdict(archive.metadata)
    options, unhonoured = recommendation(archive.metadata)
    record = {
        "name": stored.pop("name"),
        "path": archive.path and str(archive.path),
        "bytes": archive.path and archive.path.stat().st_size,
        "runs_on": _runner(archive.metadata),
        "default_method": archive.metadata.default_method,
        "vocabulary": archive.tokenizer.fingerprint,
        "vocabulary_size": archive.tokenizer.size,
        **stored,
        "recommended_flags": as_flags(options),
        "not_honoured": unhonoured,
    }
    if check:
        record["checks"] = {name: problem or "ok" for name, problem in check_model(archive)}
    return record


def _runner(metadata: Metadata) -> str:
    if metadata.is_bridged:
        return "transformers"
    return "the tuned path" if metadata.is_built_in else "its own code"


def as_table(record: dict[str, Any]) -> str:
    shown = {
        **record,
        "prompt": f'"{record["prompt"]}"' if record["prompt"] else None,
        "forbidden_ids": _runs(record["forbidden_ids"]),
        "languages": list(record["languages"]),
        "tuned": [
            as_flags(values if name == MEMORY else {"method": name} | values)
            for name, values in record["tuned"].items()
        ],
        "prompts": [f'"{prompt}"' for prompt in record["prompts"]],
        "recommended": record["recommended_flags"],
        "recommended_flags": None,
        "config": {name: value for name, value in record["config"].items() if name not in _INNER},
        "special_ids": _runs(record["special_ids"]),
        "chat_template": bool(record["chat_template"]),
    }
    shown["not honoured"] = shown.pop("not_honoured")
    shown = {name: value for name, value in shown.items() if value or name not in _SHOWN_IF_SET}
    rows = [row for name, value in shown.items() for row in _rows(name, value)]
    width = max(len(label) for label, _ in rows)
    return "".join(printable(f"{label:{width}}  {value}".rstrip()) + "\n" for label, value in rows)


def _rows(name: str, value: object) -> list[tuple[str, str]]:
    if isinstance(value, dict):
        heading = [] if name == "config" else [(name, "")]
        return heading + [row for key, item in value.items() for row in _rows(f"  {key}", item)]
    if name == "tuned" and isinstance(value, list):
        return [(name, flags) for flags in value]
    if isinstance(value, list):
        value = ", ".join(map(str, value))
    elif isinstance(value, bool):
        value = "yes" if value else "no"
    elif isinstance(value, int):
        value = f"{value:,}"
    elif isinstance(value, float):
        value = f"{value:.4g}"
    return [(name.replace("_", " "), str(value or "none"))]


def _runs(ids: list[int]) -> list[str]:
    """[0, 5, 6, 7] -> ["0", "5-7"]"""
    groups = groupby(enumerate(sorted(ids)), key=lambda pair: pair[1] - pair[0])
    runs = [[token for _, token in group] for _, group in groups]
    return [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
