from hypothesis import given
from hypothesis import strategies as st

from beamcli.engine.batching import Budget, choose_budget, make_batches


@given(
    st.lists(st.integers(1, 200), max_size=60),
    st.integers(1, 60),
    st.integers(1, 4),
    st.none() | st.integers(1, 9),
)
def test_every_sentence_is_in_one_batch_within_the_limits(lengths, beam, workers, batch_size):
    budget = Budget(rows=50, tokens=900, forced_tokens=1)
    batches = [batch for batch, _ in make_batches(lengths, beam, budget, workers, batch_size)]
    order = [index for batch in batches for index in batch]
    assert sorted(order) == list(range(len(lengths)))
    assert [lengths[index] for index in order] == sorted(lengths, reverse=True)
    for batch in batches:
        rows = len(batch) * beam
        if batch_size:
            assert len(batch) <= batch_size
        elif len(batch) > 1:
            assert rows <= 50
            assert rows * lengths[batch[0]] <= 900


def test_a_short_input_is_shared_among_the_workers():
    assert make_batches([5] * 4, 1, Budget(50, 900, 1), 2, None) == [([0, 1], 50), ([2, 3], 50)]


def test_a_large_models_cache_fits_the_free_memory():
    slot_bytes, free = 24 * 2 * 2048 * 2, 70 * 10**9  # NLLB-3.3B in bfloat16
    (first, _), *_ = make_batches([43] * 999, 5, choose_budget(free, 58_101, slot_bytes), 1, None)
    assert 0.1 < len(first) * (5 * 256 + 64) * slot_bytes / free < 0.5
