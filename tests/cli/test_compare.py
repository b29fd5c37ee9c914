"""Models side by side, further metrics, and what a sweep tries and says by default."""

import json
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu.metrics import BLEU
from sacrebleu.significance import PairedTest

import beamcli
from beamcli.evaluation.metrics.rouge import rouge
from tests.toy_models import EchoModel, save_toy

LINES = ["a b c d a", "d c b a b c", "b b c a d", "c a d d b a", "a a b c d"] * 2
METRICS = """
def words(sources, outputs, references):
    return [len(output.split()) for output in outputs]

class Size:
    name, higher_is_better = "size", False

    def __call__(self, sources, outputs, references):
        return sum(map(len, outputs))

def by_index(sources, outputs, references):
    return dict.fromkeys(range(len(outputs)), 0.5)

def bleu_p(sources, outputs, references):
    return 1

def distinct_words(sources, outputs, references):
    return len(outputs[0].split())

def broken(sources, outputs, references):
    return [1]
"""


@pytest.fixture
def sweep(run, tmp_path, monkeypatch):
    """The model good.pt echoes, and bad.pt puts a word before that."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("in").write_text("".join(f"{line}\n" for line in LINES))
    Path("my_metrics.py").write_text(METRICS)
    save_toy(tmp_path / "good.pt", EchoModel())
    save_toy(tmp_path / "bad.pt", EchoModel(), prompt="é é ")

    def sweep(flags, code=0):
        done = run("sweep-beam", "in", "--ref", "in", "--threads", 1, *flags.split())
        assert done.code == code, done.err
        return done

    return sweep


ONE_CELL = "--beams 2 --methods raw"


def test_each_model_has_its_own_figures_and_sacrebleus_p_value(sweep):
    report = json.loads(sweep("-m bad.pt --compare good.pt --metric rouge -f json").out)
    (first, second), outputs = report["rows"], report["outputs"]
    for row in first, second:
        flags = f"-m {row['model']} --beams 5 --methods length-norm -f json"
        assert row["bleu"] == json.loads(sweep(flags).out)["rows"][0]["bleu"]
    assert (first["bleu_difference"], first["bleu_p"]) == (None, None)
    assert second["bleu_difference"] == pytest.approx(second["bleu"] - first["bleu"], abs=0.01)
    _, results = PairedTest(
        list(zip("ab", outputs, strict=True)), {"BLEU": BLEU()}, [LINES], "bs"
    )()
    assert second["bleu_p"] == pytest.approx(results["BLEU"][1].p_value, abs=1e-4)
    assert second["rouge_l_p"] < 0.05
    assert report["verdict"].startswith("The best is good.pt")


@pytest.mark.slow
def test_a_comparison_is_shown_plotted_saved_and_gated(sweep):
    flags = "-m good.pt --compare bad.pt --beams 1,2 --save cells"
    table = sweep(f"{flags} --plot plot.svg").out
    assert table.count("bad.pt") == 2
    assert "bad.pt" in Path("plot.svg").read_text()
    assert sweep(f"{flags} -f csv").out == sweep(f"{flags} -f csv").out  # so nothing is decoded
    sweep("-m good.pt --beams 1,2 -f json -o baseline")
    err = sweep(f"{flags} --baseline baseline", code=1).err
    assert "gate failed: -m bad.pt" in err
    assert "gate failed: -m good.pt" not in err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--compare good.pt", "names a model twice"),
        ("--compare none.pt", "there is no model at 'none.pt'"),
        ("--metric bertscore", "rouge or pkg.module:Name"),
        ("--min-metric comet=0.8", "no --metric has that name"),
        ("--min-metric comet", "NAME=X"),
    ],
)
def test_bad_usage(sweep, flags, message):
    assert message in sweep(f"-m good.pt {flags}", code=2).err


def test_an_ensemble_says_that_it_is_no_comparison(sweep):
    assert "use --compare" in sweep(f"-m good.pt -m bad.pt {ONE_CELL}").err


@pytest.mark.slow
@given(st.lists(st.text("abC1 .-'", max_size=30), min_size=2, max_size=3))
def test_rouge_equals_googles_package(texts):
    from rouge_score.rouge_scorer import RougeScorer

    output, *references = texts
    expected = RougeScorer(["rouge1", "rouge2", "rougeL"]).score_multi(references, output)
    found = [rouge(order, output, references) for order in (1, 2, None)]
    assert found == pytest.approx([100 * score.fmeasure for score in expected.values()])


def test_rouge_counts_the_words_of_any_script():
    assert rouge(1, "Größe zählt", ["größe"]) == pytest.approx(200 / 3)
    assert rouge(2, "我很累", ["我很好"]) == 50


def test_metrics_are_reported_and_gated(sweep):
    flags = f"{ONE_CELL} --metric my_metrics:words --metric my_metrics:Size"
    sweep(f"-m good.pt {flags} --min-rouge-l 100 --min-metric words=5.4 -f json -o baseline")
    (row,) = json.loads(Path("baseline").read_text())["rows"]
    assert (row["words"], row["size"], row["rouge_2"]) == (5.4, sum(map(len, LINES)), 100)
    err = sweep(f"-m bad.pt {flags} --max-metric words=7 --min-rouge-1 99", code=1).err
    assert "words is 7.4, 0.4 above --max-metric words 7" in err
    assert "ROUGE-1 is" in err
    err = sweep(f"-m bad.pt {flags} --metric rouge --baseline baseline", code=1).err
    assert "size rose by 40" in err
    assert "words is 7.4 against the baseline's 5.4 (+2)" in err
    assert "ROUGE-1 fell" in err
    assert (
        "one for each of the 10"
        in sweep(f"-m good.pt {ONE_CELL} --metric my_metrics:broken", 3).err
    )


def test_a_metric_in_python_needs_no_references(echo):
    def same(sources, outputs, references):
        return [source == output for source, output in zip(sources, outputs, strict=True)]

    with beamcli.load(echo, threads=1) as decoder:
        grid = beamcli.Grid(beams=[1], methods=["raw"])
        report = beamcli.sweep_beam(decoder, ["a b", "", "zzz"], grid=grid, metrics=[same])
    assert report.record()["rows"][0]["same"] == 0.5


def test_a_better_run_shows_both_figures_even_with_another_single_cell(sweep):
    sweep(f"-m bad.pt {ONE_CELL} -f json -o baseline")
    before = json.loads(Path("baseline").read_text())["rows"][0]["bleu"]
    err = sweep(f"-m good.pt {ONE_CELL} --fast --baseline baseline").err
    assert f"BLEU is 100 against the baseline's {before} (+{100 - before:g})" in err
    assert "is significant (p = 0.001" in err


def test_one_cell_has_no_chart_and_no_advice(sweep):
    out = sweep(f"-m good.pt {ONE_CELL}").out
    assert "bars" not in out
    assert out.endswith("The outputs score 100 BLEU, 100 chrF.\n")


def test_the_default_sweep_adds_the_models_method_and_pruning_unless_it_is_gated(sweep):
    def cells(flags):
        rows = json.loads(sweep(f"-m good.pt --beams 2 -f json {flags}").out)["rows"]
        return [(row["method"], row["prune"]) for row in rows]

    released = [("raw", None), ("bp-norm", None)]
    assert cells("") == [*released, ("length-norm", None), ("length-norm", 1.5)]
    assert cells("--min-bleu 1") == released


def test_a_metric_cannot_give_a_wrong_figure_in_silence(sweep):
    flags = f"-m good.pt {ONE_CELL} --metric my_metrics:"
    assert "one finite number" in sweep(f"{flags}by_index", 3).err
    assert "already has a column" in sweep(f"{flags}bleu_p", 2).err


def test_a_metrics_name_does_not_make_it_a_share(sweep):
    flags = f"-m good.pt {ONE_CELL} --metric my_metrics:distinct_words"
    report = json.loads(sweep(f"{flags} -f json").out)
    report["rows"][0]["distinct_words"] += 0.5
    Path("baseline").write_text(json.dumps(report))
    sweep(f"{flags} --baseline baseline --max-drop 1")
    assert "add its --metric" in sweep(f"-m good.pt {ONE_CELL} --baseline baseline", 2).err
