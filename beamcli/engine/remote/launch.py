"""From `--device` and `--ray` to running workers."""

from collections.abc import Sequence
from pathlib import Path

from beamcli.engine.remote.processes import Processes
from beamcli.engine.remote.runner import FleetRunner
from beamcli.errors import UsageError
from beamcli.options import MAX_THREADS, DType, check_choice, check_count

MAX_DEVICES = 64


def start_fleet(
    archives: Sequence[Path], device: str, dtype: DType, threads: int | None, ray: str | None
) -> FleetRunner:
    check_count("--threads", threads, MAX_THREADS)
    if ray is None:
        devices = [name.strip() for name in device.split(",")]
        if len(devices) > MAX_DEVICES or len({name.partition(":")[0] for name in devices}) > 1:
            raise UsageError(f"--device takes up to {MAX_DEVICES} of one kind, as in cuda:0,cuda:1")
        return FleetRunner(Processes(devices, threads), archives, dtype)
    check_choice("--device with --ray", device, ("auto", "cpu", "cuda"))
    from beamcli.engine.remote.ray_cluster import RayCluster

    return FleetRunner(RayCluster(ray, device, threads), archives, dtype)
