from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sacrebleu import corpus_bleu, sentence_bleu, sentence_chrf
from sacrebleu.metrics import BLEU, CHRF

from beamcli.errors import UsageError
from beamcli.evaluation.metrics.diversity import DiversityMeter

WORDS = st.sampled_from(["a", "b", "cat", "cat,", "Dog.", "猫"])
SENTENCES = st.lists(WORDS, min_size=1, max_size=8).map(" ".join)
LISTS = st.lists(SENTENCES | st.just(""), min_size=1, max_size=12).filter(any)


@settings(max_examples=60)
@given(LISTS.filter(lambda texts: len(texts) > 1), st.sampled_from(["13a", "char", "zh"]))
def test_self_bleu_is_sacrebleus_against_the_others(texts, tokenize):
    scores = [
        sentence_bleu(text, texts[:at] + texts[at + 1 :], tokenize=tokenize).score
        for at, text in enumerate(texts)
    ]
    assert DiversityMeter(tokenize).add(texts).self_bleu == pytest.approx(fmean(scores))


@settings(max_examples=30)
@given(
    st.lists(st.tuples(LISTS, st.lists(SENTENCES, min_size=2, max_size=2)), min_size=1, max_size=4),
    st.sampled_from([None, [2, 3, 50]]),
)
def test_oracles_of_ragged_lists_are_sacrebleus(cases, ks):
    meter = DiversityMeter("13a", ks)
    for texts, references in cases:
        meter.add(texts, None, references)
    summary = meter.summary()

    longest = max(len(texts) for texts, _ in cases)
    assert list(summary.oracle_bleu) == (ks or [*(k for k in (1, 5, 10) if k < longest), longest])
    for k in summary.oracle_bleu:
        bleus = [{t: sentence_bleu(t, refs).score for t in texts[:k]} for texts, refs in cases]
        chrfs = [max(sentence_chrf(t, refs).score for t in texts[:k]) for texts, refs in cases]
        picks = [max(scores, key=scores.get) for scores in bleus]
        streams = list(zip(*(refs for _, refs in cases), strict=True))
        assert summary.oracle_bleu[k] == pytest.approx(
            fmean(max(scores.values()) for scores in bleus)
        )
        assert summary.oracle_chrf[k] == pytest.approx(fmean(chrfs))
        assert summary.oracle_corpus_bleu[k] == pytest.approx(corpus_bleu(picks, streams).score)


def test_counts_are_per_list_and_over_words():
    meter = DiversityMeter("13a")
    meter.add(["a b c d", "a b c d", "a  b c d", "a x"], [-1, -1, -1, -5], ["one two"])
    meter.add(["z"], [-4], ["one two three four"])
    summary = meter.summary()
    assert summary.distinct == pytest.approx(
        {1: (5 / 14 + 1) / 2, 2: 2 / 14, 3: 1 / 14, 4: 0.5 / 14}
    )
    assert (summary.unique, summary.length, summary.logprob) == (0.75, 2.25, -3)
    assert (summary.length_ratio, summary.lists, summary.outputs) == (0.75, 2, 5)


@pytest.mark.parametrize(("texts", "logprobs"), [([], None), ([], []), ([""], [0.0]), ([""], None)])
@pytest.mark.parametrize(("reference", "oracle"), [("", 100), ("lost line", 50)])
def test_a_blank_list_counts_only_against_a_reference_with_text(texts, logprobs, reference, oracle):
    meter = DiversityMeter("13a")
    meter.add(texts, logprobs, [reference])
    meter.add(["a b"], [-2.0], ["a b"])
    summary = meter.summary()
    assert (summary.blank, summary.length, summary.logprob, summary.distinct[1]) == (1, 2, -2, 1)
    assert [summary.oracle_bleu, summary.oracle_chrf] == [{1: pytest.approx(oracle)}] * 2


def test_an_empty_output_of_the_model_counts():
    meter = DiversityMeter("13a")
    meter.add([""], [-6.0])
    meter.add(["a b"], [-2.0])
    summary = meter.summary()
    assert (summary.blank, summary.length, summary.logprob, summary.self_bleu) == (0, 1, -4, None)
    assert (summary.oracle_bleu, summary.length_ratio) == ({}, None)


def test_a_mean_logprob_needs_every_list():
    meter = DiversityMeter("13a")
    meter.add(["a"], [-1.0])
    meter.add(["b"])
    assert meter.summary().logprob is None


def test_signatures_are_sacrebleus():
    meter = DiversityMeter("intl")
    meter.add(["a"], None, ["a", "b"])
    signatures, references = meter.signatures(), [["a"], ["b"]]
    assert signatures["bleu"] == str(BLEU(tokenize="intl", references=references).get_signature())
    assert signatures["chrf"] == str(CHRF(references=references).get_signature())
    assert signatures["self_bleu"].startswith("nrefs:var|case:mixed|eff:yes|tok:intl")


@pytest.mark.parametrize(("tokenize", "ks"), [("13b", None), ("13a", [0]), ("13a", [])])
def test_bad_settings_are_refused(tokenize, ks):
    with pytest.raises(UsageError, match="must be"):
        DiversityMeter(tokenize, ks)
