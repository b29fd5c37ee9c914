"""Compiles the CPU kernels into the wheel, or into the checkout for an editable install."""

import runpy
import sysconfig
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileKernels(BuildHookInterface):
    def initialize(self, version, build_data):
        script = runpy.run_path(str(Path(self.root, "beamcli", "kernels", "libraries.py")))
        if script["build_libraries"]():
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data.update(pure_python=False, tag=f"py3-none-{platform}")
