"""Checking a model against the contract. The checks, which need torch, are in trial.py."""

from typing import NamedTuple

from beamcli.errors import ModelError
from beamcli.store.archive import Archive


class Finding(NamedTuple):
    check: str
    problem: str | None  # with what to do; None if it passed


def check_model(archive: Archive) -> list[Finding]:
    from beamcli.store.trial import run_checks

    try:
        archive.verify()
    except ModelError as error:
        return [Finding("checksum", str(error))]
    return [Finding("checksum", None)] * bool(archive.path) + [
        Finding(*result) for result in run_checks(archive)
    ]
