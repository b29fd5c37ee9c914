"""Users' own methods, rules and rerankers, held to what they should do and to built-in twins."""

import json
import math
import sys
from dataclasses import dataclass, replace
from functools import partial

import pytest
import torch

import beamcli
from beamcli import DecodeOptions
from beamcli.engine.capture import Recorder
from beamcli.plugins import describe
from tests.engine.test_graphs import Counting, with_graphs
from tests.toy_models import END, WORDS

LINES = ["a b c", "", "d d", "c a é b"]
MODULE = """
from dataclasses import dataclass
import beamcli
from beamcli.plugins import describe
import torch
from functools import partial
from dataclasses import dataclass

@dataclass(frozen=True)
class Norm(beamcli.Method):
    alpha: float = 1.0
    unheard_of: float = 0.0

    def score(self, logprob, length, expected):
        return logprob / length**self.alpha

class NoB(beamcli.HardRule):
    def for_vocabulary(self, texts):
        self.ids = [token for token, text in enumerate(texts) if text.strip() == "b"]
        return self

    def forbidden(self, step):
        return step.written.new_tensor(self.ids)

class Shortest:
    def __call__(self, sources, lists):
        return [[-len(found.text) for found in pool] for pool in lists]

class Unfinished(beamcli.HardRule):
    pass
"""


@pytest.fixture
def module(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("mine", None)


@pytest.fixture(scope="module")
def decoder(transformer):
    return beamcli.load(transformer, device="cpu", threads=1)


def decoded(decoder, **options):
    return list(decoder.decode(LINES, DecodeOptions(**{"beam": 4, "n_best": 4} | options)))


class Power(beamcli.Method):
    def __init__(self, exponent):
        self.exponent = exponent

    def score(self, logprob, length, expected):
        return logprob / length**self.exponent


@dataclass(frozen=True)
class Reward(beamcli.SoftRule):
    token: int
    amount: float

    def adjust(self, scores, step):
        scores[:, self.token] += self.amount
        return scores


class OnlyOnce(beamcli.HardRule):
    """Its state is the tokens that were used."""

    def start(self, position):
        return torch.zeros(len(WORDS), dtype=torch.bool)

    def follow(self, state, tokens):
        return state.scatter(1, tokens[:, None], True)

    def forbidden(self, step):
        return step.state


def test_a_method_object_equals_its_built_in_twin(decoder):
    for exponent in (0.5, 2.0):
        twin = decoded(decoder, method="length-norm", alpha=exponent)
        for result, expected in zip(decoded(decoder, method=Power(exponent)), twin, strict=True):
            for found, wanted in zip(result.hypotheses, expected.hypotheses, strict=True):
                # The search in C may round a power's last bit the other way.
                assert found == replace(wanted, score=pytest.approx(wanted.score, rel=1e-6))
    scored = decoder.score(twin, beamcli.ScoreOptions(method=Power(2.0)))
    assert [found.score for result in scored for found in result.hypotheses] == pytest.approx(
        [found.score for result in twin for found in result.hypotheses], abs=1e-4
    )


@pytest.mark.parametrize("strategy", ["beam", "diverse"])
def test_a_rule_with_a_state_equals_its_built_in_twin(decoder, strategy):
    twin = decoded(decoder, no_repeat_ngram=1, strategy=strategy)
    assert decoded(decoder, rule=[OnlyOnce()], strategy=strategy) == twin
    assert twin != decoded(decoder, strategy=strategy)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"strategy": "diverse"},
        {"strategy": "sample", "seed": 1},
        {"term": ["d"], "prefix": "c"},
    ],
    ids=str,
)
@pytest.mark.parametrize("amount", [-2.0, 9.0, -math.inf])
def test_a_soft_rule_changes_outputs_and_never_their_logprob(decoder, options, amount):
    options = options | {"max_length": 6}
    results = decoded(decoder, rule=[Reward(END, amount)], **options)
    assert results != decoded(decoder, **options)
    for result, scored in zip(results, decoder.score(results), strict=True):
        for found, expected in zip(result.hypotheses, scored.hypotheses, strict=True):
            assert found.token_logprobs == pytest.approx(expected.token_logprobs, abs=1e-4)
            assert found.logprob == pytest.approx(expected.logprob, abs=1e-4)


def test_a_soft_rule_counts_in_the_score(decoder):
    token = WORDS.index("a")
    results = decoded(decoder, rule=[Reward(token, -0.25)], method="raw", prefix="a")
    for found in results[0].hypotheses:
        assert found.score == pytest.approx(found.logprob - 0.25 * found.ids.count(token), abs=1e-4)


def test_a_reranker_gets_batches_of_sources_with_their_whole_beams(decoder):
    calls = []

    def reverse(sources, lists):
        calls.append(dict(zip(sources, lists, strict=True)))
        return torch.arange(4.0).repeat(len(lists), 1)

    results = decoded(decoder, n_best=1, select=reverse, prompt="d ", plain=True)
    whole = [result for result in decoded(decoder, prompt="d ", plain=True) if result.source]
    assert calls == [{result.source: list(result.hypotheses) for result in whole}]
    assert results[0].hypotheses == (replace(whole[0].hypotheses[-1], score=3.0),)


@pytest.mark.parametrize("answer", [None, [[1.0]], [[math.nan] * 4] * 3, [["high"] * 4] * 3])
def test_a_reranker_must_score_every_hypothesis(decoder, answer):
    with pytest.raises(beamcli.RunError, match="a finite number for each hypothesis"):
        decoded(decoder, select=lambda sources, lists: answer)


def test_a_signature_tells_objects_apart(decoder):
    options = DecodeOptions(method=Power(2.0), rule=[Reward(3, 0.5)])
    assert json.loads(json.dumps(decoder.signature(options)))["options"] == {
        "method": f"{__name__}:Power(exponent=2.0)",
        "rule": [f"{__name__}:Reward(token=3, amount=0.5)"],
    }


def test_users_code_is_never_captured_in_a_graph(transformer, decoder):
    fixed = with_graphs(transformer, recorder := Counting())
    decoded(fixed, rule=[OnlyOnce()])
    decoded(fixed, method=Power(1.0))
    assert recorder.steps == []
    assert decoded(with_graphs(transformer, Recorder()), rule=[OnlyOnce()])[0].text == (
        decoded(decoder, rule=[OnlyOnce()])[0].text
    )


@pytest.mark.parametrize("device", ["cpu", pytest.param("cpu,cpu", marks=pytest.mark.slow)])
def test_names_on_the_command_line(module, decode, transformer, device):
    def outputs(*flags):
        done = decode("\n".join(LINES), "-n", 5, "--device", device, *flags, model=transformer)
        assert done.code == 0, done.err
        return done.out.splitlines()

    twin = outputs("--method", "length-norm", "--alpha", 2, "--ban", "b")
    flags = "--method", "mine:Norm", "--alpha", 2, "--rule", "mine:NoB", "--select", "mine:Shortest"
    assert outputs(*flags)[:5] == sorted(twin[:5], key=len)


def test_a_sweep_saves_and_reuses_a_users_method(module, run, transformer, tmp_path):
    (tmp_path / "in").write_text("a b\nc\n")
    command = (
        "sweep-beam in --ref in --beams 2 --methods length-norm,mine:Norm --save cells -f json"
    )
    first, second = (run(*command.split(), "-m", transformer).out for _ in range(2))
    assert first == second
    built_in, custom = json.loads(first)["outputs"]
    assert custom == built_in


@pytest.mark.slow
def test_workers_get_objects_and_outlive_their_errors(transformer, decoder):
    class Local(beamcli.SoftRule):  # as in a script or a notebook: no worker can import it
        def __init__(self, divisor):
            self.divisor = divisor

        def adjust(self, scores, step):
            return scores * (1 / self.divisor)

    with beamcli.load(transformer, device="cpu,cpu", threads=1) as fleet:
        with pytest.raises(beamcli.RunError, match="ZeroDivisionError"):
            decoded(fleet, rule=[Local(0)])
        with pytest.raises(beamcli.UsageError, match="cannot be sent to the workers"):
            decoded(fleet, rule=[Local(divisor for divisor in ())])
        assert decoded(fleet, rule=[Local(2)]) == decoded(decoder, rule=[Local(2)])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--rule NoB", "like pkg.module:Name"),
        ("--rule missing:NoB", "No module named 'missing'"),
        ("--rule mine:Missing", "has no attribute 'Missing'"),
        ("--rule mine:Norm", "needs a HardRule or SoftRule"),
        ("--rule mine:Unfinished", "abstract"),
        ("--method mine:NoB", "needs a Method"),
        ("--method mine:Norm --reward 1", "--reward belongs to"),
        ("--select mine:NoB", "needs a Callable"),
        ("--select comet", "best, mbr, pkg.module:Name"),
    ],
)
def test_a_bad_name_gets_one_message(module, decode, flags, message):
    code, out, err = decode("a\n", *flags.split())
    assert message in err
    assert code == 2, err
    assert out == ""
    assert err.count("\n") == 1, err


def test_a_mistake_in_a_plugin_is_named(decoder):
    class Forgetful(beamcli.SoftRule):
        def adjust(self, scores, step):
            scores += 1

    with pytest.raises(beamcli.RunError, match="Forgetful returned NoneType, not a tensor"):
        decoded(decoder, rule=[Forgetful()])
    with pytest.raises(beamcli.RunError, match=r"test_plugins.py, line \d+ \(IndexError"):
        decoded(decoder, rule=[Reward(9999, 1.0)])
    with pytest.raises(beamcli.RunError, match=r"test_plugins.py, line \d+ \(KeyError"):
        decoded(decoder, select=lambda sources, lists: {}["x"])


@dataclass
class Bias(beamcli.SoftRule):
    values: torch.Tensor

    def adjust(self, scores, step):
        return scores.double() + self.values.sum()


class Typo(beamcli.HardRule):
    def forbidden(self, step):
        return step.writen


def test_rules_that_hold_tensors_are_told_apart(decoder):
    for values in torch.zeros(3), -torch.ones(3):
        options = beamcli.DecodeOptions(rule=[Bias(values)])
        assert next(decoder.decode(["a b"], options)).text


def test_a_bug_in_a_rule_is_not_skipped(decoder):
    with pytest.raises(beamcli.RunError, match="AttributeError"):
        list(decoder.decode(["a b"], beamcli.DecodeOptions(rule=[Typo()], on_error="skip")))


def test_a_plugins_data_are_part_of_its_identity():
    data = [{12: 0}, {12: 50}, {"a"}, {"b"}, torch.zeros(99), torch.ones(99)]
    plugins = [*map(Bias, data), partial(max, default=1), partial(max, default=-1)]
    assert len(set(map(describe, plugins))) == len(plugins)
