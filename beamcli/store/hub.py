"""The Hugging Face hub. A name may end in @REVISION: a branch, a tag or a commit."""

import errno
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from beamcli.errors import BeamcliError, ModelError, RunError
from beamcli.options import DEFAULT_MODEL

NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(@\w[\w./-]*)?", re.ASCII)
_PATIENCE = 5  # seconds


def download(name: str, patterns: list[str], commit: str | None = None) -> Path:
    """-> the folder of these files, which is named after its commit"""
    import huggingface_hub

    repository, _, revision = name.partition("@")
    if not commit:
        # The commit that serves config.json, as in `current_commit`: a mirror may name another in
        # its listing. If this fails, so does the call below, which is explained.
        with suppress(Exception):
            config = huggingface_hub.hf_hub_download(
                repository, "config.json", revision=revision or None
            )
            commit = Path(config).parent.name
    try:
        return Path(
            huggingface_hub.snapshot_download(
                repository, revision=commit or revision or None, allow_patterns=patterns
            )
        )
    except Exception as error:  # the hub's, its HTTP client's and the disk's share no base class
        raise _explained(name, error) from error


def _explained(name: str, error: Exception) -> BeamcliError:
    from huggingface_hub.errors import GatedRepoError

    if any(isinstance(cause, GatedRepoError) for cause in (error, error.__cause__)):
        return ModelError(
            f"{name} is a gated model; accept its terms on its Hugging Face page, and log in with "
            "`hf auth login` or set HF_TOKEN"
        )
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return RunError(f"cannot download {name}: {error.strerror}; make room, or set HF_HOME")
    reason = str(error).strip().partition("\n")[0]
    return ModelError(
        f"{name} is not a file or folder, and fetching it from Hugging Face failed; check the name "
        f"(the bundled model is {DEFAULT_MODEL}) and the network, and log in if the model is "
        f"private. {reason}"
    )


def has_moved_on(name: str, commit: str) -> bool:
    """Whether the name now means another commit. With no answer from the hub, it does not."""
    repository, _, revision = name.partition("@")
    if commit and (revision == commit or _is_known_to_stay(repository, revision, commit)):
        return False
    return current_commit(name) not in (None, commit)


def _is_known_to_stay(repository: str, revision: str, commit: str) -> bool:
    """The usual answer, without the hub's client, whose import takes longer than a whole run."""
    if "huggingface_hub" in sys.modules:
        return False
    if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on"):
        return True
    from urllib.parse import quote
    from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, ProxyHandler, Request

    opener = OpenerDirector()  # which follows no redirect, and raises for no status
    for handler in ProxyHandler(), HTTPHandler(), HTTPSHandler():
        opener.add_handler(handler)
    endpoint = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    url = f"{endpoint}/{repository}/resolve/{quote(revision or 'main', safe='')}/config.json"
    with suppress(Exception), opener.open(Request(url, method="HEAD"), timeout=1) as answer:
        return answer.headers["X-Repo-Commit"] == commit
    return False


def current_commit(name: str) -> str | None:
    """None if the hub does not answer."""
    import huggingface_hub

    repository, _, revision = name.partition("@")
    for file in "config.json", "adapter_config.json":
        try:
            url = huggingface_hub.hf_hub_url(repository, file, revision=revision or None)
            return huggingface_hub.get_hf_file_metadata(url, timeout=_PATIENCE).commit_hash
        except huggingface_hub.errors.EntryNotFoundError:
            continue
        except Exception:  # as above
            break
    return None
