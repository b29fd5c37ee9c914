"""A small CPU training loop for models with `forward(source, mask, inputs) -> logits`."""

import random
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from sample_models.corpus import PAD_ID, START_ID, Corpus, Pair

# Matrix products run three times faster in bfloat16 on CPUs that have it, and slower on others.
BFLOAT16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_tokens: int
    pieces: int = 4  # batches of different lengths in one update
    warmup_steps: int = 100
    label_smoothing: float = 0.1
    checkpoint_steps: int = 100


class Muon(torch.optim.Optimizer):
    """Momentum with orthogonalised updates (Jordan et al., 2024), for weight matrices.

    torch's own Muon always iterates in bfloat16, which most CPUs only emulate.
    """

    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay, "momentum": 0.9})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                average = self.state[weight].setdefault("average", torch.zeros_like(weight))
                average.lerp_(weight.grad, 1 - group["momentum"])
                update = _orthogonalise(weight.grad.lerp(average, group["momentum"]))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                # This factor gives every shape of matrix the update size that Adam would.
                weight.sub_(update, alpha=group["lr"] * 0.2 * max(weight.shape) ** 0.5)


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring all singular values near 1."""
    if matrix.size(0) > matrix.size(1):
        return _orthogonalise(matrix.T).T
    matrix = (matrix / (matrix.norm() + 1e-7)).to(torch.bfloat16 if BFLOAT16 else torch.float32)
    for _ in range(5):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix


def _batches(pairs: Sequence[Pair], batch_tokens: int, seed: int) -> list[list[Pair]]:
    """Shuffled batches of pairs with similar lengths."""
    generator = random.Random(seed)
    ordered = sorted(pairs, key=lambda pair: (len(pair[1]), len(pair[0]), generator.random()))
    # Small pieces, mixed again in `_updates`: one update then sees several lengths.
    batches: list[list[Pair]] = [[]]
    for pair in ordered:
        if (len(batches[-1]) + 1) * len(pair[1]) > batch_tokens:
            batches.append([])
        batches[-1].append(pair)
    generator.shuffle(batches)
    return batches


def _updates(pairs: Sequence[Pair], schedule: Schedule) -> Iterator[list[list[Pair]]]:
    pieces = schedule.pieces
    for epoch in range(schedule.epochs):
        batches = _batches(pairs, schedule.batch_tokens // pieces, seed=epoch)
        for start in range(0, len(batches), pieces):
            yield batches[start : start + pieces]


def _summed_loss(model: nn.Module, batch: Sequence[Pair], label_smoothing: float) -> Tensor:
    source, target = (
        pad_sequence([torch.tensor(ids) for ids in side], batch_first=True, padding_value=PAD_ID)
        for side in zip(*batch, strict=True)
    )
    inputs = F.pad(target[:, :-1], (1, 0), value=START_ID)
    with torch.autocast("cpu", torch.bfloat16, enabled=BFLOAT16):
        logits = model(source, source != PAD_ID, inputs)
    return F.cross_entropy(
        logits.flatten(0, 1).float(),
        target.flatten(),
        ignore_index=PAD_ID,
        reduction="sum",
        label_smoothing=label_smoothing,
    )


@torch.no_grad()
def _dev_loss(model: nn.Module, pairs: Sequence[Pair]) -> float:
    model.eval()
    total = sum(float(_summed_loss(model, batch, 0.0)) for batch in _batches(pairs, 1000, seed=0))
    return total / sum(len(target) for _, target in pairs)


def train(
    model: nn.Module,
    optimizers: Sequence[torch.optim.Optimizer],
    corpus: Corpus,
    schedule: Schedule,
    checkpoint: Path,
) -> None:
    """Warm up, then decay linearly to zero. Goes on from `checkpoint` if that exists."""
    parts: list[nn.Module | torch.optim.Optimizer] = [model, *optimizers]
    peaks = [[group["lr"] for group in optimizer.param_groups] for optimizer in optimizers]
    done = 0
    if checkpoint.exists():
        done, states = torch.load(checkpoint)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)

    updates = list(_updates(corpus.train, schedule))
    started = time.monotonic()
    for step, batches in enumerate(updates[done:], done + 1):
        torch.manual_seed(step)
        model.train().zero_grad()
        tokens = sum(len(target) for batch in batches for _, target in batch)
        for batch in batches:
            (_summed_loss(model, batch, schedule.label_smoothing) / tokens).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        factor = min(step / schedule.warmup_steps, 1 - (step - 1) / len(updates))
        for optimizer, rates in zip(optimizers, peaks, strict=True):
            for group, peak in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = peak * factor
            optimizer.step()

        if step % schedule.checkpoint_steps == 0 or step == len(updates):
            partial = checkpoint.with_suffix(".partial")
            torch.save((step, [part.state_dict() for part in parts]), partial)
            partial.replace(checkpoint)
            minutes = (time.monotonic() - started) / 60
            loss = _dev_loss(model, corpus.dev)
            print(f"step {step}/{len(updates)}  dev loss {loss:.3f}  {minutes:.1f} min", flush=True)
    model.eval()
