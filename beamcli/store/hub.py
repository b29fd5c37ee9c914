"""The Hugging Face hub. A name may end in @REVISION: a branch, a tag or a commit."""

import re
from pathlib import Path

from beamcli.errors import ModelError
from beamcli.options import DEFAULT_MODEL

NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(@\w[\w./-]*)?", re.ASCII)
_PATIENCE = 5  # seconds


def download(name: str, patterns: list[str], commit: str | None = None) -> Path:
    """-> the folder of these files, which is named after its commit"""
    import huggingface_hub

    repository, _, revision = name.partition("@")
    try:
        return Path(
            huggingface_hub.snapshot_download(
                repository, revision=commit or revision or None, allow_patterns=patterns
            )
        )
    except Exception as error:  # the hub's, its HTTP client's and the disk's share no base class
        reason = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"{name} is not a file or folder, and fetching it from Hugging Face failed; "
            f"check the name (the bundled model is {DEFAULT_MODEL}) and the network. {reason}"
        ) from error


def has_moved_on(name: str, commit: str) -> bool:
    """Whether the name now means another commit. With no answer from the hub, it does not."""
    repository, _, revision = name.partition("@")
    if commit and revision == commit:
        return False
    import huggingface_hub

    if not commit:  # an archive that names none is of the commit that was last downloaded
        config = huggingface_hub.try_to_load_from_cache(repository, "config.json")
        commit = Path(config).parent.name if isinstance(config, str) else ""
    try:
        url = huggingface_hub.hf_hub_url(repository, "config.json", revision=revision or None)
        current = huggingface_hub.get_hf_file_metadata(url, timeout=_PATIENCE).commit_hash
    except Exception:  # as above
        return False
    return current not in (None, commit)
