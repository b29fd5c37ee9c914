"""The search in its C form, in which each sentence has its own position, settings and rules.

step.py is its specification, and runs whatever it lacks. This module needs no torch.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from ctypes import addressof, c_float, c_int64, pointer
from itertools import accumulate, chain
from typing import Any, NamedTuple, get_args

from beamcli.kernels import structs
from beamcli.kernels.arrays import Array, address_of, new_memory
from beamcli.kernels.library import Library
from beamcli.models.stepping import Numbers, Rows
from beamcli.options import StopRule
from beamcli.results import Hypothesis
from beamcli.search.methods import formula_of
from beamcli.search.settings import Ranking, Searched, SearchSettings

KINDS = (
    *("min-length", "not-first", "no-repeat", "guards"),
    *("bans", "choices", "stop-texts", "matches", "after-prefix", "boosts"),
)


class Sentence(NamedTuple):
    """The fields of `Sentences` in state.py, for one."""

    cap: int
    expected: float
    prefix: Sequence[int] = ()
    terms: Sequence[Sequence[int]] = ()
    heads: Sequence[int] = ()
    guards: Sequence[tuple[int, int]] = ()
    matches: Sequence[tuple[int, int]] = ()
    rewards: Sequence[float] = ()


class CompiledSettings(NamedTuple):
    struct: Any
    search: SearchSettings  # which holds the tables that the struct points to
    n_best: int


def compile_settings(
    search: SearchSettings, ranking: Ranking, strengths: Sequence[float] = (0,)
) -> CompiledSettings | None:
    """For a beam search, or a diverse one with the Hamming penalty. None if C lacks a part."""
    formula = formula_of(ranking.method)
    forms = [form for rule in search.rules if (form := rule._compiled())]
    if (
        not formula
        or len(forms) + bool(search.grammar) < len(search.rules)
        or search.spelling
        or search.margin is not None
    ):
        return None
    rules = [
        structs.Rule(KINDS.index(kind), numbers, tuple(table.ctypes.data for table in tables))
        for kind, numbers, tables in forms
    ]
    # A group's stop changes the later groups' penalties, so it must not depend on n.
    list_size = ranking.n_best if search.groups == 1 else search.group_size
    struct = structs.Settings(
        *(search.groups, search.group_size, list_size, get_args(StopRule).index(ranking.stop)),
        *(search.start_id, search.end_id, len(search.lead_ids), search.cut_at_cap, search.free_end),
        *(*formula, math.inf if search.prune is None else search.prune),
        *(_list(search.forbidden_ids), (structs.Rule * len(rules))(*rules), len(rules)),
        *((c_float * len(strengths))(*strengths), len(strengths)),
    )
    return CompiledSettings(struct, search, ranking.n_best)


def _list(values: Iterable[int]) -> Any:
    numbers = list(values)
    return structs.List((c_int64 * len(numbers))(*numbers) if numbers else None, len(numbers))


class _Searching:
    """One sentence's state."""

    def __init__(self, library: Library, settings: CompiledSettings, sentence: Sentence) -> None:
        cap, expected, prefix, terms, heads, guards, matches, rewards = sentence
        heads = [*heads, *range(len(heads), len(terms))]
        lists = prefix, chain(*terms), accumulate(map(len, terms)), heads, chain(*guards)
        self.struct = structs.Search(
            *(pointer(settings.struct), cap, *map(_list, (*lists, chain(*matches)))),
            *((c_float * len(rewards))(*rewards), expected),
        )
        self._settings, self._memory = settings, new_memory(library.start_search(self.struct, None))
        library.start_search(self.struct, address_of(self._memory))
        self.matchers = grammar._for_search() if (grammar := settings.search.grammar) else None

    def result(self) -> Searched:
        struct, settings = self.struct, self._settings
        groups = struct.groups[: 0 if struct.has_failed else settings.search.groups]
        entries = [entry for group in groups for entry in group.list[: group.listed]]
        if len(groups) > 1:
            entries.sort(key=lambda entry: -entry.score)
        found = list(map(self._hypothesis, entries[: settings.n_best]))
        return Searched([found], struct.end_steps[: struct.finished])

    def _hypothesis(self, entry: Any) -> Hypothesis:
        path, length = entry.path, entry.length
        ids, logprobs = path.ids[:length], path.logprobs[:length]
        # A total counts what soft rules did to it, and `logprob` must not.
        total = math.fsum(logprobs) if self._settings.search.has_soft_rules else path.total
        is_finished = length != self.struct.cap
        return Hypothesis.of_tokens(entry.score, total, ids, logprobs, is_finished, entry.group)


class CompiledSearch:
    def __init__(self, library: Library, sentences: list[_Searching]) -> None:
        self._library, self._sentences = library, sentences
        self._addresses = Array.of_integers(addressof(each.struct) for each in sentences)
        self._unreported = list(range(len(sentences)))

    @staticmethod
    def start(
        library: Library, settings: CompiledSettings, sentences: Iterable[Sentence]
    ) -> "CompiledSearch":
        return CompiledSearch(library, [_Searching(library, settings, each) for each in sentences])

    @staticmethod
    def joined(searches: Sequence["CompiledSearch"]) -> "CompiledSearch":
        """Their sentences one after the other. A step of this is a step of each."""
        sentences = [sentence for search in searches for sentence in search._sentences]
        return CompiledSearch(searches[0]._library, sentences)

    @property
    def is_done(self) -> bool:
        return not self._lay_out(None, None, None, None)

    def rows(self) -> Rows:
        count = self._lay_out(None, None, None, None)
        rows = Rows(*(Array("q", count) for _ in Rows._fields))
        self._lay_out(*(column.data_ptr() for column in rows))
        return rows

    def advance(self, logprobs: Numbers, attention: Callable[[], Numbers]) -> None:
        if not isinstance(logprobs, Array):
            logprobs = logprobs.contiguous()
        if any(sentence.matchers for sentence in self._sentences):
            self._apply_grammars(logprobs)
        searches = self._addresses.data_ptr(), len(self._sentences)
        self._library.advance(*searches, logprobs.data_ptr(), logprobs.shape[1])

    def finished(self) -> Iterator[tuple[int, Searched]]:
        for place in [at for at in self._unreported if not self._sentences[at].struct.rows]:
            self._unreported.remove(place)
            yield place, self._sentences[place].result()

    def contenders(self, place: int) -> list[list[int]]:
        struct = self._sentences[place].struct
        groups = struct.groups[: struct.settings[0].groups]
        live = [path.ids[: struct.position] for path in struct.paths[: struct.rows]]
        return live + [e.path.ids[: e.length] for g in groups for e in g.list[: g.listed]]

    def _apply_grammars(self, logprobs: Any) -> None:
        """The matchers are Python's objects, so their masks are applied before C takes the step."""
        import numpy as np  # too slow an import for every run

        values = logprobs.values() if isinstance(logprobs, Array) else logprobs.numpy()
        table, rows, end = np.reshape(values, logprobs.shape), self.rows(), 0
        for sentence in self._sentences:
            first, end, matchers = end, end + sentence.struct.rows, sentence.matchers
            if matchers and end > first:
                if sentence.struct.position:
                    steps = rows.parents.values()[first:end], rows.tokens.values()[first:end]
                    matchers.extend(zip(*steps, strict=True))
                np.putmask(
                    table[first:end], matchers.struck(range(end - first), table.shape[1]), -np.inf
                )

    def _lay_out(self, *columns: int | None) -> int:
        return self._library.lay_out(self._addresses.data_ptr(), len(self._sentences), *columns)
