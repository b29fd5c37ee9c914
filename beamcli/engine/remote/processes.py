"""A worker for each of this machine's devices. Run as a module, this file is one."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from beamcli.engine.machine import core_count
from beamcli.engine.remote.fleet import Call, WorkerLost
from beamcli.engine.remote.worker import SharedFile, Worker
from beamcli.errors import UsageError, last_line

MAX_DEVICES = 64


class Processes:
    def __init__(self, device_list: str, threads: int | None) -> None:
        devices = [name.strip() for name in device_list.split(",")]
        if len(devices) > MAX_DEVICES or len({name.partition(":")[0] for name in devices}) > 1:
            raise UsageError(f"--device takes up to {MAX_DEVICES} of one kind, as in cuda:0,cuda:1")
        self.name = ",".join(devices)
        share = threads or max(1, core_count() // len(devices))
        self.places: list[tuple[str, int | None]] = [(device, share) for device in devices]
        self._children: dict[int, subprocess.Popen[bytes]] = {}
        self._lock, self._closed = threading.Lock(), False

    def launch(self, place: int) -> Call:
        ours, theirs = socket.socketpair()
        connection = Connection(ours.detach())
        with self._lock, theirs:
            if self._closed:
                raise WorkerLost("closing")
            self._children[place] = child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                start_new_session=True,  # Ctrl-C is for the parent alone, which then stops it
            )

        def call(method: str, argument: object) -> Any:
            try:
                connection.send((method, argument))
                reply = connection.recv()
            except (EOFError, OSError):
                raise WorkerLost(f"{self.places[place][0]}, exit status {_stop(child)}") from None
            if type(reply) is RuntimeError:
                raise reply
            return reply

        return call

    def share(self, path: Path) -> SharedFile:
        return partial(_in_place, path.absolute())

    def stop_workers(self) -> None:
        with self._lock:
            self._closed = True
            for child in self._children.values():
                _stop(child)

    def disconnect(self) -> None:
        """The sockets close with the workers."""


def _stop(child: subprocess.Popen[bytes]) -> int:
    with child:  # closes its stdin, and waits
        child.kill()
    return child.returncode


def _in_place(path: Path, scratch: Path) -> Path:
    return path


def _end_with_the_parent() -> None:
    """Its end of stdin closes however it dies."""
    os.read(0, 1)
    os._exit(0)


def _serve(connection: Connection) -> None:
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    worker = Worker()
    with suppress(EOFError, ConnectionError):
        while True:
            method, argument = connection.recv()
            try:
                reply = getattr(worker, method)(argument)
            except Exception as error:
                reply = RuntimeError(last_line(error))
            connection.send(reply)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
