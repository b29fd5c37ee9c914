"""The CPU kernels' shared libraries: one for each instruction set, compiled during installation.

The compiler is Zig's, which pip fetches for the build. This file imports nothing of beamcli, since
the build runs it alone. After editing the C code, run it as a script.
"""

import ctypes
import platform
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

SOURCES = Path(__file__).parent / "c"

# By machine, then plainest first: processors as Zig names them
_PROCESSORS = {
    "x86_64": ("x86_64", "x86_64_v3", "x86_64_v4", "x86_64_v4+avx512vnni"),
    "aarch64": ("baseline",),
    "arm64": ("baseline",),
}


def usable_libraries() -> list[Path]:
    """Those that are built and that this processor runs, quickest first."""
    try:
        plainest, *_ = paths = list(map(_library, _processors()))
        level = ctypes.CDLL(str(plainest)).processor_level()
    except (OSError, ValueError):  # none was built, or the system cannot load it
        return []
    return paths[level::-1]


def build_libraries() -> list[Path]:
    paths = {name: _library(name) for name in _processors()}
    for stale in set(SOURCES.glob("*.so")) - set(paths.values()):
        stale.unlink()
    missing = [name for name, path in paths.items() if not path.exists()]
    with ThreadPoolExecutor() as pool:
        list(pool.map(_compile, missing))
    return list(paths.values())


def _compile(processor: str) -> None:
    import subprocess  # which a mere run should not wait for

    flags = ["-shared", "-fPIC", "-O3", "-s", "-fvisibility=hidden", "-fno-math-errno", "-Wall"]
    if sys.platform == "linux":  # Python has loaded the C library, whose stubs are slow to build
        flags.append("-nostdlib")
    files = [*sorted(SOURCES.glob("*.c")), "-o", _library(processor)]
    compiler = [sys.executable, "-m", "ziglang", "cc", f"-mcpu={processor}"]
    subprocess.run([*compiler, *flags, *map(str, files)], check=True)


def _processors() -> tuple[str, ...]:
    return () if sys.platform == "win32" else _PROCESSORS.get(platform.machine(), ())


def _library(processor: str) -> Path:
    """Named after its sources, so that a checkout never loads one that is out of date."""
    return SOURCES / f"{processor}-{_checksum():08x}.so"


@cache
def _checksum() -> int:
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(SOURCES.glob("*.[ch]"))))


if __name__ == "__main__":
    build_libraries()
