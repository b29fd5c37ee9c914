"""Choosing the device and the number type, and trying a GPU's kernels."""

import re
from functools import cache

import torch
from torch.nn import Parameter
from torch.nn.functional import pad

from beamcli.errors import UsageError
from beamcli.kernels.plain import Context, Kernels
from beamcli.models.language_model import LanguageModel
from beamcli.models.transformer import Transformer
from beamcli.search.candidates import best_extensions


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    match = re.fullmatch(r"cuda(?::([0-9]{1,4}))?", name)
    if not match:
        raise UsageError(f"--device must be auto, cpu, cuda or one cuda:N, not {name!r}")
    if not torch.cuda.is_available():
        cause = "no GPU is visible" if torch.version.cuda else "this torch is built without CUDA"
        raise UsageError(f"--device {name} needs a GPU, but {cause}; use --device cpu")
    index, count = int(match[1] or 0), torch.cuda.device_count()
    if index >= count:
        raise UsageError(f"there is no {name}; the last GPU is cuda:{count - 1}")
    return torch.device("cuda", index)


def choose_dtype(name: str, device: torch.device) -> torch.dtype:
    if name == "int8" and device.type != "cpu":
        raise UsageError("--dtype int8 is for a CPU; add --device cpu, or leave it out")
    if name not in ("auto", "fastest"):
        return getattr(torch, name)
    # Not float16 on older GPUs: T5 overflows it.
    has_bfloat16 = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.bfloat16 if has_bfloat16 else torch.float32


def pad_vocabulary(model: Transformer | LanguageModel) -> None:
    """To a multiple of 64, which a GPU's quickest products need. The new tokens are impossible."""
    output, (size, _) = model.output, model.output.weight.shape
    if size % 8 == 0 or getattr(model.config, "logit_cap", False):  # a cap would make them possible
        return
    embedding, added = model.embedding, -size % 64
    bias = embedding.new_zeros(size) if output.bias is None else output.bias
    output.bias = Parameter(pad(bias, (0, added), value=-torch.inf), requires_grad=False)
    padded = {w: Parameter(pad(w, (0, 0, 0, added)), False) for w in {embedding, output.weight}}
    output.weight, model.embedding = padded[output.weight], padded[embedding]
    if getattr(model, "source_embedding", None) is embedding:
        model.source_embedding = model.embedding


@cache
def checked_gpu_kernels(device: torch.device, dtype: torch.dtype) -> Kernels:
    """Triton compiles them for this device and driver, so they are tried before they are used."""
    from beamcli.kernels.gpu import GpuKernels

    kernels, plain = GpuKernels(), Kernels()
    values = torch.arange(2 * 2 * 40 * 64, device=device).sin().to(dtype).view(1, 2, 2, 40, 64)
    slots = torch.arange(3 * 40, device=device).view(3, 40) * 7 % 40
    query, bias = values.view(-1, 2, 64)[:3], values[:, 0, :, :3, :40].contiguous()
    bias[:, :, 1, 30:] = bias[:, :, 2, :34] = -torch.inf  # a whole block of keys, last and first
    attention, logits = (
        (query, values, bias, torch.arange(3, device=device), 0.5),
        values.view(2, -1),
    )
    spans = slots.new_tensor([[5, 32, 8, 40], [5, 32, 0, 1], [0, 0, 36, 0]])
    causal = query, values[0], values[0], Context(spans, slots), 0.05, 34, 2.0
    trials: list[tuple[str, tuple[object, ...], float]] = [
        ("log_softmax", (logits,), 1e-3),
        *(("attend", (*attention, listed), 0.02) for listed in (slots, None)),
        ("attend_causal", causal, 0.02),
    ]
    choice = -logits[:, :2].float().abs(), plain.log_softmax(logits)[:, :5001], slots[:2, :2] % 2, 9
    choices = kernels.best_extensions(*choice), best_extensions(*choice)
    if not all(map(torch.equal, *choices)) or not all(
        getattr(kernels, name)(*case).allclose(getattr(plain, name)(*case), atol=tolerance)
        for name, case, tolerance in trials
    ):
        raise RuntimeError("the Triton kernels give wrong results on this device")
    return kernels
