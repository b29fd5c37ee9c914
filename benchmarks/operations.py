"""How many tensor operations a step of the GPU's search has. It needs no GPU.

python -m benchmarks.operations

Views, allocations and copies of a tensor onto itself launch nothing, so they are not counted.
A Triton kernel counts as one.
"""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

import beamcli
from beamcli.engine.capture import Recorder
from beamcli.engine.graphs import Graphs
from benchmarks.random_model import write_checkpoint


class Counter(TorchDispatchMode, Recorder):
    count = 0

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **kwargs or {})
        is_own_copy = function.__name__.startswith("copy_") and args[0].is_set_to(args[1])
        is_idle = (
            is_own_copy
            or function.is_view
            or "empty" in function.__name__
            or not function._schema.returns
        )
        self.count += not is_idle and not isinstance(result, bool)
        return result

    def record(self, step: Callable[[], None]) -> Callable[[], None]:
        def counted() -> None:
            self.count = 0
            with self:
                step()

        return counted


def main() -> None:
    os.environ["TRITON_INTERPRET"] = "1"
    from triton.runtime.interpreter import GridExecutor

    from beamcli.kernels.gpu import GpuKernels

    counter, launch, kernels = Counter(), GridExecutor.__call__, GpuKernels()

    def launch_as_one(*arguments: Any, **named: Any) -> None:
        counter.count += 1
        with _disable_current_modes():
            launch(*arguments, **named)

    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(GridExecutor, "__call__", launch_as_one),
    ):
        os.environ["BEAMCLI_CACHE"] = f"{folder}/cache"
        write_checkpoint(Path(folder), 64, 6, 300)
        with patch("beamcli.engine.backend.cpu_library", lambda: None):
            decoder: Any = beamcli.load(folder, device="cpu", threads=1)
        backend = decoder.pipeline.scheduler.backend
        backend.tensors.graphs = Graphs(backend.models[0], lambda: kernels, counter)
        strategy: Any
        for strategy in "beam", "diverse":
            list(
                decoder.decode(
                    ["5 6"],
                    beamcli.DecodeOptions(plain=True, beam=10, strategy=strategy, max_length=2),
                )
            )
            print(f"{strategy}: {counter.count} operations")


if __name__ == "__main__":
    main()
