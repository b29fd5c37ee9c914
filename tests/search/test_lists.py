"""--margin, --exclude-source and --distinct."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import beamcli
from beamcli import DecodeOptions
from beamcli.search.spelling import Spelling

TEXTS = ["", " ", " a", "a", "b", " ab", "ab", "é"]
IDS = st.lists(st.integers(0, len(TEXTS) - 1), max_size=5)
LINES = ["Tom and Mary.", "Could you open the window?", "The package arrived late.", "Tom!"]
STRATEGIES = {
    "beam": {},
    "groups": {"strategy": "diverse", "groups": 3, "diversity_strength": 1},
    "lone-beams": {"strategy": "diverse", "diversity_strength": 4},
    "sample": {"strategy": "sample", "seed": 1},
}


@pytest.fixture(scope="module")
def lists():
    with beamcli.load(device="cpu") as decoder:
        yield lambda lines, **options: [
            result.hypotheses for result in decoder.decode(lines, DecodeOptions(**options))
        ]


@given(IDS, IDS)
def test_keys_are_equal_for_equal_texts(first, second):
    spelling = Spelling(TEXTS).on(torch.zeros(1, dtype=torch.long))
    keys = [
        int(spelling.keys(torch.tensor([*ids, 4]), torch.tensor([len(ids)])))
        for ids in (first, second)
    ]
    texts = ["".join(TEXTS[token] for token in ids).strip() for ids in (first, second)]
    assert (keys[0] == keys[1]) == (texts[0] == texts[1])
    assert keys == [spelling.key(first), spelling.key(second)]


def within(pool, margin):
    floor = pool[0].logprob / pool[0].length - margin
    return [found for found in pool if found.logprob / found.length >= floor]


@pytest.mark.parametrize("name", STRATEGIES)
def test_every_entry_is_within_the_margin(lists, name):
    options = {"beam": 6, "n_best": 6, **STRATEGIES[name]}
    pools = lists(LINES, margin=0.5, **options)
    assert all(within(pool, 0.5) == list(pool) for pool in pools)
    if name in ("lone-beams", "sample"):  # where filtering afterwards leaves the most holes
        filtered = [within(pool, 0.5) for pool in lists(LINES, **options)]
        assert sum(map(len, pools)) > sum(map(len, filtered))
    assert lists(LINES, margin=1000, **options) == lists(LINES, **options)


@pytest.mark.parametrize("name", STRATEGIES)
def test_no_output_is_its_source_and_none_is_missing(lists, name):
    options = {"beam": 6, "n_best": 6, **STRATEGIES[name]}
    assert "Tom!" in [found.text for found in lists(["Tom!"], **options)[0]]
    (pool,) = lists(["Tom!"], exclude_source=True, **options)
    assert len(pool) == 6
    assert "Tom!" not in [found.text for found in pool]


def test_excluding_the_source_gives_the_next_best(lists):
    options = {"beam": 20, "method": "raw"}
    first, second = lists(["Tom!"], n_best=2, **options)[0]
    assert first.text == "Tom!"
    assert lists(["Tom!"], exclude_source=True, **options)[0][0].text == second.text


@pytest.mark.parametrize("stop", ["beam", "exact"])
def test_distinct_fills_a_list_with_the_best_of_each_text(lists, stop):
    options = {"beam": 8, "n_best": 8, "strategy": "diverse", "groups": 2, "stop": stop}
    plain, filled = lists(LINES, **options), lists(LINES, distinct=True, **options)
    assert any(len({found.text for found in pool}) < 8 for pool in plain)
    assert [len({found.text for found in pool}) for pool in filled] == [8] * len(LINES)
    assert [pool[0].text for pool in filled] == [pool[0].text for pool in plain]
    assert filled == [lists([line], distinct=True, **options)[0] for line in LINES]
