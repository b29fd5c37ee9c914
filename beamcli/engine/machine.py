"""What can be known of this machine without importing torch."""

import os
import sys
from pathlib import Path

from beamcli.errors import UsageError
from beamcli.kernels.library import cpu_library
from beamcli.options import DType

_GPU_DRIVERS = (
    "/dev/nvidiactl",
    "/dev/nvhost-ctrl",
    "/dev/dxg",
    "/dev/kfd",
)  # also Jetson, WSL, AMD


def is_cpu(device: str) -> bool:
    if device != "auto":
        return device == "cpu"
    if (
        "torch" not in sys.modules
        and os.name == "posix"
        and not any(map(os.path.exists, _GPU_DRIVERS))
    ):
        return True
    import torch

    return not torch.cuda.is_available()


def core_count() -> int:
    """The physical cores that this process may use, unless OMP_NUM_THREADS names a number."""
    if (wanted := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(wanted):
        return int(wanted)
    if sys.platform != "linux":
        return os.cpu_count() or 1
    folder, usable = Path("/sys/devices/system/cpu"), os.sched_getaffinity(0)
    lists = [folder / f"cpu{number}/topology/thread_siblings_list" for number in usable]
    return len({path.read_text() if path.exists() else path for path in lists})


def cpu_dtype(name: DType, is_built_in: bool) -> str:
    if name not in ("int8", "fastest"):
        return "float32" if name == "auto" else name
    if is_built_in and cpu_library():
        return "int8"
    if name == "fastest":
        return "float32"
    raise UsageError(
        "--dtype int8 needs the CPU kernels, which pip builds on Linux and macOS; install beamcli "
        "again"
        if is_built_in
        else "--dtype int8 is for converted checkpoints, not for a model with code of its own or "
        "one that transformers runs; leave it out"
    )
