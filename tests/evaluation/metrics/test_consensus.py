import random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu import sentence_chrf

from beamcli.pipeline.consensus import expected_chrf


def by_sacrebleu(texts):
    return [fmean(sentence_chrf(text, [other]).score for other in texts) for text in texts]


@given(st.lists(st.text("aab ü\u3000\x1c我😀", max_size=14), min_size=1, max_size=6))
def test_equals_sacrebleu(texts):
    assert expected_chrf(texts) == pytest.approx(by_sacrebleu(texts))


def test_equals_sacrebleu_on_texts_that_need_several_products():
    texts = ["".join(random.Random(seed).choices("abcdefgh", k=3000)) for seed in (0, 1, 2, 0)]
    assert expected_chrf(texts) == pytest.approx(by_sacrebleu(texts))
