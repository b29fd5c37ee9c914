"""The plan for each source, which has only the rules that this source needs."""

from dataclasses import replace
from functools import cached_property, lru_cache

from beamcli.engine.interface import Plan
from beamcli.options import STRUCTURED_CAP, DecodeOptions
from beamcli.pipeline.model import TextModel
from beamcli.search.grammar import Grammar
from beamcli.search.matches import Matches
from beamcli.search.rules import Guards, MinLength, NoRepeatNgram, Rule
from beamcli.search.settings import RAW
from beamcli.text.sources import Source, Variant

# Targets are scored in batches the size of this beam's: large enough for efficient products, and
# small enough that little is padding and the workers finish together.
SCORING_ROWS = 14
_OF_ANY_STRATEGY = ("min_length", "max_length", "batch_size")  # and read by the engine


class Variants:
    def __init__(self, model: TextModel, plan: Plan) -> None:
        self._model, self.usual, self._made = model, plan, lru_cache(256)(self._make)

    def plan_of(self, source: Source) -> Plan:
        if source.targets:
            return self._scoring
        variant = source.variant
        if variant.avoids_markup and any(map(self._has_markup, source.terms)):
            variant = variant._replace(avoids_markup=False)
        is_steered = self.usual.may_estimate and bool(source.prefix or source.terms)
        return self._made(variant, bool(source.guards), bool(source.matches), is_steered)

    def _has_markup(self, term: tuple[int, ...]) -> bool:
        return not self._model.markup_ids.isdisjoint(term)

    @cached_property
    def _scoring(self) -> Plan:
        return replace(self.usual, ranking=RAW, expected_length=None, rows=SCORING_ROWS)

    def _make(
        self, variant: Variant, has_guards: bool, has_matches: bool, is_steered: bool
    ) -> Plan:
        plan, metadata = self.usual, self._model.metadata
        if variant == Variant() and not (has_guards or has_matches or is_steered):
            return plan
        options, search = plan.options, plan.search
        rules: list[Rule] = list(search.rules)
        if variant.limits is not None:
            least, most = variant.limits
            options = replace(options, min_length=least, max_length=most)
            rules = [rule for rule in rules if not isinstance(rule, MinLength)]
            rules += [MinLength(least)] if least else []
        rules += [NoRepeatNgram(variant.no_repeat_ngram)] if variant.no_repeat_ngram else []
        rules += [self._model.space_after_prefix] if variant.follows_a_space else []
        if variant.is_beam_search:
            options = DecodeOptions(**{name: getattr(options, name) for name in _OF_ANY_STRATEGY})
            search = replace(search, groups=1, spelling=self._model.spelling)
        rules += [Matches()] * has_matches + [Guards()] * has_guards
        if variant.grammar:  # which may need more tokens than the source suggests
            rules.append(Grammar(variant.grammar, self._model.token_bytes, variant.ends_loops))
            plan = replace(plan, usual_cap=max(plan.usual_cap, STRUCTURED_CAP))
            search = replace(search, cut_at_cap=False)
        if variant.language:
            search = search.in_language(metadata.languages[variant.language])
        forbidden = set(search.forbidden_ids)
        forbidden |= self._model.markup_ids if variant.avoids_markup else set()
        if variant.avoids_unknown and metadata.unknown_id not in (None, metadata.end_id):
            forbidden.add(metadata.unknown_id or 0)
        prune = min((p for p in (search.prune, variant.prune) if p is not None), default=None)
        search = replace(
            search, rules=tuple(rules), forbidden_ids=tuple(sorted(forbidden)), prune=prune
        )
        # A token that is forced or rewarded needs its exact probability, however unlikely it is.
        may_estimate = plan.may_estimate and not (rules or is_steered)
        return replace(plan, options=options, search=search, may_estimate=may_estimate)
