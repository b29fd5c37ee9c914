"""Making a model read given outputs, to learn what it makes of them."""

import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from itertools import islice
from typing import Any

from beamcli.engine.backend import Backend
from beamcli.engine.interface import Plan
from beamcli.models.stepping import EncoderStates, Encoding
from beamcli.results import Hypothesis
from beamcli.search.methods import formula_of
from beamcli.text.sources import Source

_WEIGHTS_AT_ONCE = 1 << 15  # of each head


def scored(
    backend: Backend,
    plan: Plan,
    sources: Sequence[Source],
    encoded: Sequence[Encoding],
    targets: Sequence[Sequence[list[int]]],
    expected: Sequence[float],
) -> Generator[None, None, list[list[Hypothesis]]]:
    """Each source's targets, in chunks of similar length. It pauses before each chunk."""
    flat = [(owner, ids) for owner, listed in enumerate(targets) for ids in listed]
    order = sorted(range(len(flat)), key=lambda index: -len(flat[index][1]))
    budget, method, found = backend.budget, plan.ranking.method, dict[int, Hypothesis]()
    # Only a step tells its attention.
    in_one_pass = "teacher_force" in backend.capabilities.methods and not method.coverage_weight
    is_shared = budget.shares_prompts or backend.is_compiled  # or each target copies its source
    copied = 0 if is_shared else max(len(source.ids) for source in sources)
    sizes = [max(len(flat[index][1]), copied) for index in order]
    start, lead = [*plan.search.lead_ids, plan.search.start_id], len(plan.search.lead_ids)
    for chunk in chunks(sizes, budget.forced_tokens if in_one_pass else budget.tokens):
        yield
        owners, outputs = zip(*(flat[index] for index in order[chunk]), strict=True)
        chosen, sequences = (
            [each.select(owners) for each in encoded],
            [start + ids for ids in outputs],
        )
        if in_one_pass:
            members, bonuses = (
                [each.teacher_force(sequences) for each in chosen],
                [0.0] * len(owners),
            )
            logprobs = _in_torch().of_an_ensemble(members) if members[1:] else members[0]
        else:
            stepper = backend.stepper(chosen, _for_scoring(plan))
            mask = backend.tensors.text_mask(sources)[list(owners)]
            arguments = stepper, sequences, lead, mask, method.coverage_weight
            logprobs, bonuses = _in_torch().step_by_step(*arguments)
        remaining = iter(logprobs)
        by_token = [list(islice(remaining, lead, lead + len(ids))) for ids in outputs]
        totals = list(map(math.fsum, by_token))
        columns = totals, list(map(len, outputs)), [expected[owner] for owner in owners]
        if formula := formula_of(method):
            scores = list(map(formula.score, *columns))
        else:
            scores = _in_torch().scores_by(method, backend.tensors.device, *columns)
        rows = zip(map(float.__add__, scores, bonuses), totals, outputs, by_token, strict=True)
        found.update(zip(order[chunk], (Hypothesis.of_tokens(*row) for row in rows), strict=True))
    in_order = (found[index] for index in range(len(flat)))
    return [[next(in_order) for _ in listed] for listed in targets]


def attended(
    plan: Plan, sources: Sequence[Source], encoded: EncoderStates
) -> Generator[None, None, list[Any]]:
    """Each source's `Outcome.attention`. It pauses before each chunk."""
    start, found = [*plan.search.lead_ids, plan.search.start_id], list[Any]()
    sequences = [start + source.targets[0] for source in sources]
    longest = max(len(source.ids) for source in sources)
    for chunk in chunks([len(ids) * longest for ids in sequences], _WEIGHTS_AT_ONCE):
        yield
        chosen = encoded.select(range(chunk.start, chunk.stop))
        maps = chosen.attention(sequences[chunk], sources[0].shown_heads or ())
        for weights, ids, source in zip(maps, sequences[chunk], sources[chunk], strict=True):
            found.append(weights[:, len(start) - 1 : len(ids), : len(source.ids)])
    return found


def _for_scoring(plan: Plan) -> Plan:
    return replace(plan, search=replace(plan.search, rules=()), may_estimate=False)


def _in_torch() -> Any:
    return import_module("beamcli.engine.torch_forcing")


def chunks(sizes: Sequence[int], limit: int) -> Iterator[slice]:
    """Runs whose sizes add up to at most `limit`, or of one item."""
    start = total = 0
    for index, size in enumerate(sizes):
        if total and total + size > limit:
            yield slice(start, index)
            start, total = index, 0
        total += size
    if total:
        yield slice(start, len(sizes))
