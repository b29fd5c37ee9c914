"""Compiles the CPU kernels into the wheel, or into the checkout for an editable install."""

import platform
import runpy
import subprocess
import sys
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def platform_tag():
    """Of the libraries, which are for this machine alone, whatever Python itself was built for."""
    if sys.platform == "darwin":
        return f"macosx_{platform.mac_ver()[0].split('.')[0]}_0_{platform.machine()}"
    if sys.platform != "linux":
        return f"{sys.platform}_{platform.machine()}"
    # They link to nothing, and use only the oldest functions of the C library.
    family = "manylinux_2_17" if platform.libc_ver()[0] == "glibc" else "musllinux_1_2"
    return f"{family}_{platform.machine()}"


class CompileKernels(BuildHookInterface):
    def initialize(self, version, build_data):
        script = runpy.run_path(str(Path(self.root, "beamcli", "kernels", "libraries.py")))
        try:
            script["build_libraries"]()
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(
                f"without its CPU kernels, beamcli will be slower and lack int8: {error}"
            )
        if any(script["SOURCES"].glob("*.so")):
            build_data.update(pure_python=False, tag=f"py3-none-{platform_tag()}")
