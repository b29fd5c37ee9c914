"""The lists of a sweep that its user left out, where they depend on the model."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

from beamcli.api import Decoder
from beamcli.declaration import given_options, without
from beamcli.evaluation.sweep.grid import SET_BY_THE_GRID, Grid
from beamcli.options import DecodeOptions
from beamcli.pipeline.relevance import with_recommended

log = logging.getLogger(__name__)

# By the option that each lists
_LISTS = {
    **{"beam": "beams", "method": "methods", "stop": "stops", "prune": "prunes"},
    **{"strategy": "strategies", "groups": "groups", "diversity_strength": "strengths"},
}


def settled(
    decoder: Decoder,
    lists: Mapping[str, Any],
    options: DecodeOptions,
    given: Collection[str] = (),
    pinned: Collection[str] = (),
    compares: bool = False,
    is_gated: bool = False,
) -> tuple[Grid, DecodeOptions]:
    """-> the grid, and the options that its cells share. The `pinned` are dropped if unused."""
    found: dict[str, Any] = {}
    if options.recommended or compares:  # one search: that of `decode`
        asked = given_options(options)
        if options.recommended:
            if compares:
                log.info("every model is run with the recommended settings of the first")
            given = [*given, *(name for name, plural in _LISTS.items() if plural in lists)]
            options = with_recommended(options, decoder.pipeline.model.metadata, given)
        single = vars(options) | {"method": options.method_or(decoder.default_method)}
        single["strategy"] = None if options.strategy == "beam" else options.strategy
        found = {plural: [single[name]] for name, plural in _LISTS.items() if plural not in lists}
        pinned = {*pinned, *found, *(given_options(options).keys() - asked.keys())}
        options = without(options, SET_BY_THE_GRID)
    elif lists.keys() <= {"beams"} and not is_gated:
        # A gate judges every cell, so a check that passes must not gain any.
        found = {"default_method": decoder.default_method}
    grid = Grid.of(found | dict(lists), pinned)
    return grid, without(options, set(pinned).intersection(*(c.unused() for c in grid.cells())))
