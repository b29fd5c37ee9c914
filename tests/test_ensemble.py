import math

import pytest
import torch

import beamcli
from tests.toy_models import WORDS, TableModel, save_toy

LINES = ["a b", "c d a", "é"]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """With a padded output layer, and no `teacher_force`."""
    logits = torch.randn(97, len(WORDS) + 2, generator=torch.Generator().manual_seed(0))
    path = tmp_path_factory.mktemp("models") / "a table.pt"
    return save_toy(path, TableModel(logits), forbidden_ids=[0, len(WORDS), len(WORDS) + 1])


def logprobs(results):
    return [
        value
        for result in results
        for hypothesis in result.hypotheses
        for value in hypothesis.token_logprobs
    ]


def test_each_token_has_the_mean_of_the_members_probabilities(transformer, table):
    ensemble = beamcli.load([table, transformer], device="cpu")
    results = list(ensemble.decode(LINES, beamcli.DecodeOptions(n_best=3, max_length=6)))
    each = [
        logprobs(beamcli.load(member, device="cpu").score(results))
        for member in (table, transformer)
    ]
    means = [math.log((math.exp(a) + math.exp(b)) / 2) for a, b in zip(*each, strict=True)]
    assert logprobs(results) == pytest.approx(means, abs=1e-4)
    assert logprobs(ensemble.score(results)) == pytest.approx(means, abs=1e-4)
    assert ensemble.model_hash.count("+") == 1


def test_a_model_with_itself_is_that_model(transformer):
    options = beamcli.DecodeOptions(method="gnmt", n_best=2)
    alone, twice = (beamcli.load([transformer] * count, device="cpu") for count in (1, 2))
    expected = list(alone.decode(LINES, options))
    for results in (twice.decode(LINES, options), twice.score(expected)):
        assert logprobs(results) == pytest.approx(logprobs(expected), abs=1e-5)


def test_other_vocabularies_are_refused(decode):
    code, _, err = decode("a\n", "-m", "sample:en-de")
    assert code == 2, err
    assert "cannot be an ensemble" in err


def test_the_variable_holds_one_path_with_spaces(run, table, tmp_path, monkeypatch):
    (tmp_path / "in").write_text("a\n")
    monkeypatch.setenv("BEAMCLI_MODEL", str(table))
    done = run("decode", tmp_path / "in")
    assert done.code == 0, done.err
