"""What runs in a worker's process."""

import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from threading import Event
from typing import NamedTuple

from beamcli._version import __version__
from beamcli.engine.backend import Backend
from beamcli.engine.interface import Capabilities, Outcome, Plan, Priority
from beamcli.engine.scheduler import Scheduler
from beamcli.errors import BeamcliError, RunError, UsageError, last_line
from beamcli.options import DType
from beamcli.store.locate import open_archive
from beamcli.text.sources import Source

SharedFile = Callable[[Path], Path]  # given a scratch folder -> the file, on this machine


class StartOrder(NamedTuple):
    archives: Sequence[SharedFile]
    hashes: list[str]
    dtype: DType
    device: str
    threads: int | None
    version: str = __version__


class PackedPlan(NamedTuple):
    data: bytes
    import_paths: list[str]  # where the parent finds a user's modules

    @staticmethod
    def of(plan: Plan) -> "PackedPlan":
        if not plan.has_plugins:
            return PackedPlan(pickle.dumps(plan), [])
        import cloudpickle  # it also carries the classes that a script or a notebook defines

        try:
            return PackedPlan(cloudpickle.dumps(plan), [os.path.abspath(path) for path in sys.path])
        except (pickle.PicklingError, TypeError) as error:
            raise UsageError(f"a method or rule cannot be sent to the workers: {error}") from error

    def unpack(self) -> Plan:
        sys.path += [path for path in self.import_paths if path not in sys.path]
        return pickle.loads(self.data)


class Worker:
    """A `BeamcliError` is returned, not raised, so that no transport wraps it."""

    def start(self, order: StartOrder) -> Capabilities | BeamcliError:
        if order.version != __version__:
            return UsageError(f"a worker has beamcli {__version__}; install {order.version} on all")
        try:
            with tempfile.TemporaryDirectory(prefix="beamcli-") as folder:
                archives = [open_archive(str(fetch(Path(folder)))) for fetch in order.archives]
                if [archive.hash for archive in archives] != order.hashes:
                    raise RunError("the model's file has changed since the job began")
                backend = Backend(archives, order.device, order.dtype, order.threads)
        except BeamcliError as error:
            return error
        self._scheduler = Scheduler(backend)
        return backend.capabilities

    def ping(self, nothing: None) -> None:
        """Answers if the worker is alive."""

    def answer(
        self, task: tuple[PackedPlan | None, Sequence[Source]]
    ) -> list[Outcome | RunError] | BeamcliError:
        """With no plan, by the last one."""
        try:
            self._plan: Plan = task[0].unpack() if task[0] else self._plan
            answers = self._scheduler.submit(self._plan, task[1], Event(), Priority.USUAL)
            return [answer.result() for answer in answers]
        except BeamcliError as error:
            return error
        except Exception as error:  # as when a user's module is missing here
            return RunError(f"a worker met {type(error).__name__}: {last_line(error)}")
