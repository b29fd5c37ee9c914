"""Workers on a Ray cluster: an actor for each GPU, or else for each node's CPUs."""

import importlib.util
import logging
import os
import secrets
import signal
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from beamcli.declaration import check_choice
from beamcli.engine.remote.fleet import Call, WorkerLost
from beamcli.engine.remote.worker import SharedFile, Worker
from beamcli.errors import RunError, UsageError, last_line

_ON_LOOPBACK = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this gives nodes 127.0.0.1
}
_TOKEN = os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex()


@contextmanager
def private_cluster() -> Iterator[None]:
    """Ray nodes that start in here stay on loopback, and contact nothing outside.

    Ray has no option for the latter: its dashboard's process asks the cloud providers' metadata
    addresses even with the dashboard and the statistics off. So that process is never started.
    """
    # Given no token, Ray would save one in the home folder, and say so.
    with patch.dict(os.environ, _ON_LOOPBACK, RAY_AUTH_TOKEN=_TOKEN):
        from ray._private import node, ray_constants

        with (
            patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # if imported before
            patch.object(node.Node, "start_api_server"),
        ):
            yield


class RayCluster:
    def __init__(self, address: str, device: str, threads: int | None) -> None:
        check_choice("--device with --ray", device, ("auto", "cpu", "cuda"))
        self._actors: dict[int, Any] = {}
        self._lock, self._closed = threading.Lock(), False
        self._ours = _connect(address)
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        gpus = 0 if device == "cpu" else sum(int(node.get("GPU", 0)) for node in nodes)
        self.places: list[tuple[str, int | None]] = [("cuda", threads)] * gpus
        if not gpus and device != "cuda":
            for cpus in sorted((int(node.get("CPU", 0)) for node in nodes), reverse=True):
                self.places += [("cpu", threads or cpus)] * (cpus // (threads or cpus or 1))
        if not self.places:
            self.disconnect()
            lack = "GPU" if device == "cuda" else f"node with {threads or 1} CPUs"
            raise UsageError(f"the Ray cluster has no {lack}; see --device and --threads")
        self.name = f"ray:{self.places[0][0]}"

    def launch(self, place: int) -> Call:
        import ray

        device, threads = self.places[place]
        needs = {"num_gpus": 1, "num_cpus": 0} if device == "cuda" else {"num_cpus": threads}
        with self._lock:
            if self._closed:
                raise WorkerLost("closing")
            if place in self._actors:
                ray.kill(self._actors[place])
            self._actors[place] = actor = ray.remote(Worker).options(**needs).remote()

        def call(method: str, argument: object) -> Any:
            try:
                answer = getattr(actor, method).remote(argument)
                # A thread that still waits in Ray when it shuts down would crash the process.
                while not ray.wait([answer], timeout=0.2)[0]:
                    if self._closed:
                        raise WorkerLost("closing")
                return ray.get(answer)
            except ray.exceptions.RayTaskError as error:
                raise RuntimeError(last_line(error)) from None
            except ray.exceptions.RayError as error:
                if "No module named 'beamcli" in str(error):
                    raise UsageError("a Ray node lacks beamcli; install it on all") from None
                raise WorkerLost(type(error).__name__) from None

        return call

    def share(self, path: Path) -> SharedFile:
        """Ray sends it once to each node that asks."""
        import ray

        return partial(_fetch, ray.put(path.read_bytes()), path.name)

    def stop_workers(self) -> None:
        import ray

        with self._lock:
            self._closed = True
            for actor in self._actors.values() if ray.is_initialized() else ():
                ray.kill(actor)

    def disconnect(self) -> None:
        import ray

        if self._ours:
            ray.shutdown()


def _connect(address: str) -> bool:
    """-> whether this made the connection. A program that has one keeps it."""
    if importlib.util.find_spec("ray") is None:
        raise UsageError('--ray needs Ray; in beamcli\'s folder, run: pip install ".[ray]"')
    with ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        settings = {"include_dashboard": False} if address == "local" else {}
        if settings:
            stack.enter_context(private_cluster())
        import ray

        if ray.is_initialized():
            return False
        if threading.current_thread() is threading.main_thread():  # Ray installs its own
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **settings)
        except SystemExit as stop:  # that handler exits with the signal's bare number
            stop.code = 128 + signal.SIGTERM if stop.code == signal.SIGTERM else stop.code
            raise
        except Exception as error:  # Ray's and gRPC's share no base class
            raise RunError(f"cannot reach Ray at {address!r}: {last_line(error)}") from error
    return True


def _fetch(reference: object, name: str, scratch: Path) -> Path:
    import ray

    path = Path(tempfile.mkdtemp(dir=scratch), name)
    path.write_bytes(ray.get(reference))
    return path
