"""A whole search in one call, outside the scheduler."""

from beamcli.models.stepping import Stepper
from beamcli.search.driver import Run
from beamcli.search.settings import Searched, SearchSettings
from beamcli.search.state import Sentences
from beamcli.search.step import Rankings, Search
from beamcli.search.strategies import Strategy


def beam_search(
    stepper: Stepper,
    settings: SearchSettings,
    strategy: Strategy,
    sentences: Sentences,
    rankings: Rankings,
) -> list[Searched]:
    search = Search(settings, strategy, sentences, rankings)
    run = Run(stepper, search, settings.lead_ids)
    while not search.is_done:
        run.step()
    return search.results()
