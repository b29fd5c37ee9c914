"""The CPU kernels' shared libraries: one for each instruction set, compiled during installation.

The compiler is Zig's, which pip fetches for the build. This file imports nothing of beamcli, since
the build runs it alone. After editing the C code, run it as a script.
"""

import platform
import subprocess
import sys
import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES = Path(__file__).parent / "c"

_AVX512 = ("avx512_f", "avx512_bw", "avx512_dq", "avx512_vl", "avx512_cd")
# By machine, then quickest first: a processor as Zig names it, and its features as torch does.
_PROCESSORS: dict[str, dict[str, tuple[str, ...]]] = {
    "x86_64": {
        "x86_64_v4+avx512vnni": (*_AVX512, "avx512_vnni"),
        "x86_64_v4": _AVX512,
        "x86_64_v3": ("avx2", "fma3", "bmi2"),
        "x86_64": (),
    },
    "aarch64": {"baseline": ()},
}
_PROCESSORS["arm64"] = _PROCESSORS["aarch64"]


def usable_libraries(features: Mapping[str, object]) -> list[Path]:
    """Those that are built and that a processor with these features runs, quickest first."""
    names = [name for name, needs in _processors().items() if all(map(features.get, needs))]
    return [path for path in map(_library, names) if path.exists()]


def build_libraries() -> list[Path]:
    paths = {name: _library(name) for name in _processors()}
    for stale in set(SOURCES.glob("*.so")) - set(paths.values()):
        stale.unlink()
    missing = [name for name, path in paths.items() if not path.exists()]
    with ThreadPoolExecutor() as pool:
        list(pool.map(_compile, missing))
    return list(paths.values())


def _compile(processor: str) -> None:
    flags = ["-shared", "-fPIC", "-O3", "-s", "-fvisibility=hidden", "-fno-math-errno", "-Wall"]
    if sys.platform == "linux":  # Python has loaded the C library, whose stubs are slow to build
        flags.append("-nostdlib")
    files = [*sorted(SOURCES.glob("*.c")), "-o", _library(processor)]
    compiler = [sys.executable, "-m", "ziglang", "cc", f"-mcpu={processor}"]
    subprocess.run([*compiler, *flags, *map(str, files)], check=True)


def _processors() -> dict[str, tuple[str, ...]]:
    return {} if sys.platform == "win32" else _PROCESSORS.get(platform.machine(), {})


def _library(processor: str) -> Path:
    """Named after its sources, so that a checkout never loads one that is out of date."""
    code = b"".join(path.read_bytes() for path in sorted(SOURCES.glob("*.[ch]")))
    return SOURCES / f"{processor}-{zlib.crc32(code):08x}.so"


if __name__ == "__main__":
    build_libraries()
