"""Trying a model against the contract, on a CPU in float32.

Shapes: B sentences, S source tokens, T target tokens, V vocabulary.
"""

import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from beamcli.errors import BeamcliError, last_line
from beamcli.kernels.plain import Kernels
from beamcli.models import contract
from beamcli.models.adapter import ForwardAdapter
from beamcli.models.bridge import Bridge
from beamcli.models.language_model import LanguageModel
from beamcli.models.prompts import PromptReader
from beamcli.models.stepping import Rows
from beamcli.models.transformer import SpeechTransformer
from beamcli.store.archive import Archive
from beamcli.store.metadata import Metadata
from beamcli.store.torchscript import interpreted
from beamcli.text.tokenizers import Tokenizer

_TOLERANCE = 2e-3
_LENGTHS, _STEPS = (7, 3, 7, 5), 4
_LONGEST_TRIED = 1024


class _Failed(Exception):
    pass


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise _Failed(problem)


def _require_same(first: Tensor, second: Tensor, problem: str) -> None:
    _require(first.shape == second.shape and first.allclose(second, 0, _TOLERANCE), problem)


class _Trial:
    def __init__(self, model: Any, metadata: Metadata, tokenizer: Tokenizer) -> None:
        self.model, self.metadata, self.vocabulary = model, metadata, tokenizer.size
        scripted_class = getattr(model, "original_name", "")
        self.is_adapted = (
            isinstance(model, ForwardAdapter) or scripted_class == ForwardAdapter.__name__
        )
        self.basic: Any = SimpleNamespace(encode=model.encode, step=model.step)
        generator, limit = torch.Generator().manual_seed(0), metadata.max_source_length
        lengths = torch.tensor(_LENGTHS).clamp(max=limit)
        self.mask = torch.arange(int(lengths.max())) < lengths[:, None]

        def words(size: int, *shape: int) -> Tensor:
            plain = torch.tensor(sorted(set(range(size)) - set(metadata.silent_ids)) or [0])
            return plain[torch.randint(len(plain), shape, generator=generator)]

        source = words(tokenizer.source.size, *self.mask.shape)
        self.source = source.where(self.mask, metadata.padding_of_sources)
        self.target = words(
            tokenizer.size, len(source), min(_STEPS, metadata.max_target_length) + 1
        )
        self.target[:, 0] = metadata.start_id
        self.rows = torch.arange(len(source))

    def run(self, model: Any, rows: Tensor, flipping: bool = False) -> Tensor:
        """-> log-probabilities [rows,T,V]. `flipping` reverses the state's rows after each step."""
        mask = self.mask[rows][:, : int(self.mask[rows].sum(1).max())]
        memory, state = contract.encode(model, self.source[rows, : mask.size(1)], mask)
        stepper, steps = contract.start_stepper(model, memory, state), []
        order = torch.arange(len(rows))
        for position in range(self.target.size(1) - 1):
            given = _rows(self.target[rows[order], position], order, position)
            steps.append(stepper.step(given)[order])
            order = order.flip(0) if flipping else order
        return torch.stack(steps, 1)

    def steps(self) -> None:
        try:
            self.expected = self.run(self.basic, self.rows)
        except BeamcliError as error:
            hint = "; if its `forward` has time first, export with --time-first"
            raise _Failed(f"{error}{hint if self.is_adapted else ''}") from None
        width = self.expected.size(2)
        spare = set(range(self.vocabulary, width)) - set(self.metadata.forbidden_ids)
        is_padded = width % 8 == 0 and len(spare) < 256  # as output layers are, for speed
        _require(
            width >= self.vocabulary and (is_padded or not spare),
            f"it gives {width} logits, but the tokenizer has {self.vocabulary} tokens; "
            "export it with the tokenizer that it was trained with",
        )
        _require(
            not self.expected.isnan().any(), "its logits hold NaN; check its weights and masks"
        )

    def logits(self) -> None:
        encoded = contract.encode(self.basic, self.source, self.mask)
        found = self.model.step(self.target[:, 0], self.rows * 0, *encoded)[0]
        are_shares = (found >= 0).all() and found.sum(1).allclose(torch.ones(1), 0, _TOLERANCE)
        _require(not are_shares, "it gives probabilities; leave out the last softmax")

    def causal(self) -> None:
        whole = self.model.all_logits(self.source[:1], self.target[:1, :-1]).log_softmax(2)
        problem = "a target position sees its future; pass a mask, as nn.Transformer's tgt_mask"
        _require_same(whole, self.expected[:1], problem)

    def lengths(self) -> None:
        limits = self.metadata.max_source_length, self.metadata.max_target_length
        reads, writes = (min(limit, _LONGEST_TRIED) for limit in limits)
        source, target = self.source[:1, :1].repeat(1, reads), self.target[:1, 1:2]
        try:
            if self.is_adapted:  # whose steps would take quadratic time
                self.model.all_logits(source, target.repeat(1, writes))
                return
            encoded = contract.encode(self.basic, source, source >= 0)
            stepper = contract.start_stepper(self.basic, *encoded)
            for position in range(writes):
                stepper.step(_rows(target[0], self.rows[:1], position))
        except Exception as error:  # TorchScript's own share no base class with torch's
            raise _Failed(
                f"it fails at {max(reads, writes)} tokens ({last_line(error)}); "
                "give `export` its real --max-length"
            ) from None

    def repeatable(self) -> None:
        problem = "two runs differ; turn off dropout, and keep all state in `state`"
        _require_same(self.run(self.basic, self.rows), self.expected, problem)

    def padding(self) -> None:
        alone = self.run(self.basic, self.rows[[1, 1]])
        padded = self.run(self.basic, self.rows[[1, 0]])
        problem = "a longer neighbour changes a sentence; use `mask` wherever the source is read"
        _require_same(alone[0], padded[0], problem)

    def row_order(self) -> None:
        problem = (
            "a row depends on its place or on other rows; put the batch first in every tensor "
            "(for a `forward` that has time first, export with --time-first)"
        )
        _require_same(self.run(self.basic, self.rows, flipping=True), self.expected, problem)
        _require_same(self.run(self.basic, self.rows[[2]]), self.expected[[2]], problem)

    def memory(self) -> None:
        memory, state = contract.encode(self.basic, self.source, self.mask)
        before, tokens = [tensor.clone() for tensor in memory], self.target[:, 0]
        self.model.step(tokens, self.rows * 0, memory, state)  # a stepper would give it a copy
        _require(all(map(torch.equal, memory, before)), "`step` writes to `memory`; use `state`")

    def step_beams(self) -> None:
        def branched(model: Any) -> Tensor:
            """Two beams that swap places, the second of which dies in one sentence."""
            stepper = contract.start_stepper(model, *contract.encode(model, self.source, self.mask))
            tokens, owners = self.target[:, 1:3].flatten(), self.rows.repeat_interleave(2)
            stepper.step(_rows(self.target[:, 0], self.rows, 0))
            stepper.step(_rows(tokens, owners, 1))
            swapped = torch.tensor([1, 0]).repeat(len(self.rows))[:-1]
            return stepper.step(_rows(tokens[:-1], owners[:-1], 2)._replace(parents=swapped))

        problem = "it differs from `step`; follow `parents`, and give logits for `rows` alone"
        _require_same(self.run(self.model, self.rows), self.expected, problem)
        _require_same(branched(self.model), branched(self.basic), problem)

    def teacher_force(self) -> None:
        mask = torch.ones_like(self.target[:, 1:], dtype=torch.bool)
        mask[1, 1:] = False
        encoded = contract.encode(self.model, self.source, self.mask)
        found = contract.teacher_force(self.model, self.target, mask, *encoded)
        expected = self.expected.gather(2, self.target[:, 1:, None])[:, :, 0][mask]
        _require_same(found, expected, "it differs from `step`; hide each position's future")

    def attention(self) -> None:
        encoded, tokens = contract.encode(self.model, self.source, self.mask), self.target[:, 0]
        stepper = contract.start_stepper(self.model, *encoded)
        stepper.step(_rows(tokens, self.rows, 0))
        weights = stepper.attention()
        _require(weights.shape == self.mask.shape, "give one weight for each source token")
        on_source = (weights * self.mask).sum(1)
        _require_same(on_source, torch.ones_like(on_source), "make them sum to 1, less the padding")

    def encoder_states(self) -> None:
        memory, _ = contract.encode(self.model, self.source, self.mask)
        states = contract.encoder_states(self.model, memory, self.mask)
        _require(states[self.mask].isfinite().all(), "they hold NaN or infinity")

    def embeddings(self) -> None:
        rows = len(contract.embeddings(self.model))
        _require(rows >= self.vocabulary, "give a vector for each token of the target's vocabulary")


def _rows(tokens: Tensor, owners: Tensor, position: int) -> Rows:
    return Rows(tokens, torch.zeros_like(owners), owners, torch.full_like(owners, position))


def run_checks(archive: Archive) -> Iterator[tuple[str, str | None]]:
    """-> each check's name, and the problem that it found"""
    model = archive.load_module().to("cpu", torch.float32)
    if isinstance(model, Bridge):  # the library's own code, which either loads or raises
        model.load(torch.device("cpu"), torch.float32)
        yield "loads", None
        return
    if isinstance(model, LanguageModel):  # our own code, so only its weights are in doubt
        tokens = [[archive.metadata.start_id] * 2]
        (logprob,) = PromptReader(model, Kernels()).read(tokens).teacher_force(tokens)
        is_sound = math.isfinite(logprob)
        yield "steps", None if is_sound else "its logits hold NaN; check its weights"
        return
    if isinstance(model, SpeechTransformer):
        is_sound = all(weight.isfinite().all() for weight in model.parameters())
        yield "weights", None if is_sound else "some of its weights are NaN or infinite"
        return
    trial = _Trial(model, archive.metadata, archive.tokenizer)
    basics = [trial.steps, trial.repeatable]  # the others would only repeat their failure
    checks = [*basics, trial.logits, trial.padding, trial.row_order, trial.memory]
    checks += [trial.causal] if trial.is_adapted else []
    checks += [] if archive.metadata.architecture else [trial.lengths]
    checks += [getattr(trial, name) for name in contract.OPTIONAL_METHODS if hasattr(model, name)]
    for check in checks:
        problem = None
        try:
            with torch.inference_mode(), interpreted():
                check()
        except (_Failed, BeamcliError) as error:
            problem = str(error)
        yield check.__name__, problem
        if problem and check in basics:
            return
