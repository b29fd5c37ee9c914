"""A comparison's answers, as JSON Lines: a header, then a line for each answer as it is given."""

import json
import os
from pathlib import Path
from typing import Any

from beamcli.errors import InputError, RunError, UsageError
from beamcli.evaluation.diversity.comparison import Comparison, Question, System
from beamcli.io.files import check_writable
from beamcli.io.versioned import reading_versioned

FORMAT_VERSION = 1


def default_path(comparison: Comparison) -> Path:
    hashes = sorted(system.hash[:6] for system in comparison.systems)
    return Path(f"answers-{'-'.join(hashes)}.jsonl")


class Answers:
    """Systems go by their hashes: the file gives no name away, and A B resumes as B A."""

    def __init__(self, path: Path, comparison: Comparison) -> None:
        check_writable(path)
        self.path = path
        self.preferred: dict[int, str | None] = {}  # by id; None is a tie
        self._hashes = sorted(system.hash for system in comparison.systems)
        self._ids = {question.id for question in comparison.questions}
        header = {"format_version": FORMAT_VERSION, "systems": self._hashes}
        saved = self._read()
        if not saved.strip():
            self._before_next = json.dumps(header) + "\n"
        else:
            self._before_next = "" if saved.endswith(b"\n") else "\n"
            self._resume(saved)

    def add(self, question: Question, preferred: System | None) -> None:
        answer: dict[str, Any] = {
            "id": question.id,
            "shown": [system.hash for system in question.systems],
            "preferred": preferred.hash if preferred else None,
        }
        try:
            with self.path.open("ab") as file:
                file.write(f"{self._before_next}{json.dumps(answer)}\n".encode())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise RunError(f"cannot write {self.path}: {error.strerror}") from error
        self._before_next = ""
        self.preferred[question.id] = answer["preferred"]

    def _read(self) -> bytes:
        try:
            with self.path.open("r+b") as file:  # a read-only file must fail before any question
                return file.read()
        except FileNotFoundError:
            return b""
        except OSError as error:
            raise UsageError(f"cannot keep answers in {self.path}: {error.strerror}") from error

    def _resume(self, saved: bytes) -> None:
        lines = enumerate(saved.split(b"\n"), 1)
        (_, header), *answers = [(number, line) for number, line in lines if line.strip()]
        self._check_header(header)
        for number, line in answers:
            answer = _parse(line)
            list_id, preferred = answer.get("id"), answer.get("preferred", "")
            known = type(list_id) is int and list_id in self._ids
            if not known or preferred not in (*self._hashes, None):
                raise InputError(
                    f"{self.path}, line {number}: not an answer about these lists; delete the line"
                )
            self.preferred[answer["id"]] = preferred

    def _check_header(self, line: bytes) -> None:
        def refusal(problem: str) -> UsageError:
            return UsageError(f"{self.path} {problem}; name another file with --answers")

        with reading_versioned(line, FORMAT_VERSION, "a file of answers", refusal) as header:
            if header["systems"] != self._hashes:
                raise refusal("has answers about other lists or another -n")


def _parse(line: bytes) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}
