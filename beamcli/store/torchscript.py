"""Every `torch.jit` call. TorchScript is deprecated, so nothing else may depend on it."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

from beamcli.errors import ModelError, last_line
from beamcli.io.files import replacing

if TYPE_CHECKING:
    from torch import nn


def save_program(
    path: Path, module: nn.Module, methods: list[str], files: dict[str, bytes]
) -> None:
    import torch

    with _without_deprecation_warnings():
        scripted = _compiled(module, methods)
        # In memory first, because torch aborts the process when its own write fails.
        torch.jit.save(scripted, data := BytesIO(), _extra_files=files)
    with replacing(path) as partial:
        partial.write_bytes(data.getbuffer())


def _compiled(module: nn.Module, methods: list[str]) -> nn.Module:
    import torch

    if isinstance(module, torch.jit.ScriptModule):
        return module
    for name in methods:
        torch.jit.export(getattr(type(module), name))
    try:
        return torch.jit.script(module)
    except (OSError, RuntimeError, torch.jit.frontend.FrontendError) as error:
        cause = next(filter(None, map(str.strip, str(error).splitlines())), "").rstrip(":")
        raise ModelError(
            f"TorchScript cannot compile the model: {cause}. It needs `encode` and `step`, or "
            "`forward(source, target)`, which torch.jit.trace may also record"
        ) from error


def load_program(path: Path) -> nn.Module:
    """Any TorchScript file, on the CPU."""
    import torch

    try:
        with _without_deprecation_warnings():
            return torch.jit.load(path, map_location="cpu")
    except (RuntimeError, ValueError) as error:
        raise ModelError(
            f"{path}: its model cannot be loaded ({last_line(error).partition('. ')[0]}); it must "
            "be from torch.jit.save, not torch.save. A file from torch.export.save must end "
            "in .pt2. In Python, beamcli.export takes a module"
        ) from error


def interpreted() -> AbstractContextManager[None]:
    """Run TorchScript as written in this thread: its optimiser would recompile for each shape."""
    import torch

    return torch.jit.optimized_execution(False)


@contextmanager
def _without_deprecation_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=r".*torch\.jit\.\w+.* is (deprecated|not supp)")
        yield
