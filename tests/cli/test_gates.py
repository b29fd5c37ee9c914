import json
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.toy_models import random_transformer, save_toy

SOURCES = ["a b c d é", "", "d c b a a b", "b b é c", "c a d d b é a", "[red] a escape b c"]
REFERENCES = ["a b c d é a", "", "d c b a c b", "b b é c d", "c a d d b é a", "[red] a b c <&>"]
WORSE = ("--max-length", 5)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch, echo):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BEAMCLI_MODEL", str(echo))
    Path("source").write_text("\n".join(SOURCES) + "\n", "utf-8")
    Path("ref").write_text("\n".join(REFERENCES) + "\n", "utf-8")


@pytest.fixture
def sweep(run):
    grid = ("--beams", 1, "--methods", "raw")
    return lambda *arguments: run("sweep-beam", "source", "--ref", "ref", *grid, *arguments)


@pytest.fixture
def saved(sweep):
    done = sweep("-f", "json", "-o", "baseline", "--beams", "1,2", "--save", "old")
    assert done.code == 0, done.err
    return json.loads(Path("baseline").read_text())["rows"][0]


def sacrebleu(*arguments):
    command = [sys.executable, "-m", "sacrebleu", "ref", "-m", "bleu", "chrf", *arguments]
    return subprocess.check_output(command, stderr=subprocess.DEVNULL, encoding="utf-8")


@pytest.mark.slow
def test_figures_and_significance_are_the_sacrebleu_commands(sweep, saved):
    code, out, err = sweep("--baseline", "baseline", *WORSE, "--save", "new", "-f", "json")
    (row,), files = json.loads(out)["rows"], ["old/raw_b1_exact.txt", "new/raw_b1_exact.txt"]
    for ours, file in zip((saved, row), files, strict=True):
        assert [ours["bleu"], ours["chrf"]] == json.loads(sacrebleu("-i", file, "-b", "-w", "2"))
    theirs = sacrebleu("-i", *files, "--paired-bs", "-f", "text")
    p_values = [list(map(float, re.findall(r"\(p = ([0-9.]+)", text))) for text in (err, theirs)]
    assert code == 1, err
    assert len(p_values[0]) == 2
    assert p_values[0] == pytest.approx(p_values[1], abs=6e-4)
    assert f"BLEU fell by {round(saved['bleu'] - row['bleu'], 2):g}, " in err
    assert err.splitlines()[2].startswith("  line 5: BLEU 100 to ")


@pytest.mark.slow_except("--max-length-ratio-length_ratio--0.001")
@pytest.mark.parametrize(
    ("flag", "name", "step"),
    [
        ("--min-bleu", "bleu", 0.01),
        ("--min-chrf", "chrf", 0.01),
        ("--min-length-ratio", "length_ratio", 0.001),
        ("--max-length-ratio", "length_ratio", -0.001),
    ],
)
def test_a_limit_holds_at_the_reported_figure_and_no_further(sweep, saved, flag, name, step):
    done = sweep(flag, saved[name])
    assert done.code == 0, done.err
    code, out, err = sweep(flag, saved[name] + step, "--beams", "1,2", "-q")
    assert code == 1, err
    assert "BLEU" in out
    assert "\x1b" not in err
    assert err.count(f"is {saved[name]:g}, {abs(step)} ") == 2


def test_a_drop_may_be_as_large_as_max_drop(sweep, saved):
    (row,) = json.loads(sweep(*WORSE, "-f", "json").out)["rows"]
    drop = round(max(saved[name] - row[name] for name in ("bleu", "chrf")), 2)
    for max_drop, exit_code in ((drop, 0), (drop - 0.01, 1)):
        code, _, err = sweep("--baseline", "baseline", "--max-drop", max_drop, *WORSE)
        assert code == exit_code, err


@pytest.mark.slow
def test_a_baseline_may_be_another_models(sweep, saved, transformer):
    done = sweep("--baseline", "baseline", "-m", transformer)
    assert done.code == 1, done.err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_how_files_are_saved_does_not_make_them_other_data(sweep, saved, encoding):
    Path("baseline").write_text(Path("baseline").read_text(), encoding)
    Path("ref").write_text("\r\n".join(REFERENCES), "utf-8-sig")
    done = sweep("--baseline", "baseline")
    assert done.code == 0, done.err


@pytest.mark.parametrize(
    ("file", "content", "arguments", "message"),
    [
        ("source", "a\n" * 6, [], "made with other input"),
        ("ref", "a\n" * 6, [], "made with other references"),
        ("unused", "", ["--tokenize", "char"], "made with another --tokenize"),
        ("unused", "", ["--beams", 3], "has no cell --method raw -b 3"),
        ("unused", "", ["-o", "baseline"], "is also the baseline"),
        ("unused", "", ["--junit", "ref"], "is also the reference"),
        ("unused", "", ["--max-drop", "nan"], "--max-drop must be a number"),
        ("baseline", '{"format_version": 1}', [], "is not a report of `beamcli sweep-beam"),
        ("baseline", '{"format_version": 2}', [], "later beamcli"),
        ("baseline", "[", [], "is not a report"),
    ],
)
def test_a_baseline_that_does_not_fit_is_refused(sweep, saved, file, content, arguments, message):
    Path(file).write_text(content)
    code, out, err = sweep("--baseline", "baseline", *arguments)
    assert code == 2, err
    assert out == ""
    assert message in err


def test_gates_need_what_they_judge(run, sweep):
    assert "add --ref" in run("sweep-beam", "source", "--min-bleu", 0).err
    assert "needs --baseline" in sweep("--max-drop", 1).err
    assert "needs a gate" in sweep("--junit", "gates.xml").err


def test_junit_has_a_case_for_each_gate_and_cell(sweep):
    sweep("--beams", "1,2", "--min-bleu", 99, "--min-chrf", 1, "--junit", "gates.xml")
    suite = ElementTree.parse("gates.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("4", "2")
    assert [len(case) for case in suite.iter("testcase")] == [1, 0, 1, 0]
    assert "[red] a b c <&>" in suite.find("testcase/failure").text
    assert "model" in [element.get("name") for element in suite.iter("property")]


@pytest.mark.slow
def test_diversity_is_held_to_its_baseline(run, transformer):
    def stats(strength, *arguments, source="source"):
        search = ("--strategy", "diverse", "--diversity-strength", strength, "-n", 5, "-f", "jsonl")
        run("decode", source, "-m", transformer, *search, "-o", "lists")
        return run("diversity-stats", "lists", *arguments)

    stats(9, "--per-sentence", "-f", "json", "-o", "baseline")
    done = stats(9, "--baseline", "baseline", "--min-unique", 0.9)
    assert done.code == 0, done.err
    code, _, err = stats(0, "--baseline", "baseline", "--max-drop", 79, "--max-self-bleu", 99)
    assert code == 1, err
    assert "the unique share fell by 80 points, from 1 to 0.2" in err
    assert "self-BLEU is 100, 1 above --max-self-bleu 99\n  the difference" in err
    assert "other sources" in stats(9, "--baseline", "baseline", source="ref").err
    assert "add --ref" in stats(9, "--min-bleu", 1).err


@pytest.mark.slow
def test_perplexity_is_held_to_its_baseline(run, transformer, tmp_path):
    def summary(*arguments, target="ref"):
        return run("score", "--source", "source", "--target", target, "--summary", *arguments)

    summary("-m", transformer, "-f", "json", "-o", "baseline")
    done = summary("-m", transformer, "--baseline", "baseline")
    assert done.code == 0, done.err
    worse = save_toy(tmp_path / "worse.pt", random_transformer(output_scale=9.0))
    code, _, err = summary("-m", worse, "--baseline", "baseline")
    assert code == 1, err
    assert ": perplexity rose by" in err
    assert "is significant" in err
    assert "word perplexity rose" in summary("-m", "sample:en-de", "--baseline", "baseline").err
    assert "other input" in summary("--baseline", "baseline", target="source").err
    code, _, err = summary("-m", transformer, "--baseline", "baseline", "--max-perplexity", 1)
    assert code == 1, err
    assert "not significant" in err
    assert err.count("  line ") == 3, err


def test_oracles_are_compared_at_the_baselines_k(run):
    run("decode", "source", "-n", 5, "-f", "jsonl", "-o", "lists")
    stats = ("diversity-stats", "lists", "--ref", "ref")
    run(*stats, "--oracle", 2, "-f", "json", "-o", "baseline")
    code, out, err = run(*stats, "--baseline", "baseline", "-f", "json")
    assert code == 0, err
    assert list(json.loads(out)["oracle_bleu"]) == ["2"]
    assert "another --oracle" in run(*stats, "--baseline", "baseline", "--oracle", 1).err
    assert "from 0 to 1" in run(*stats, "--min-unique", 50).err
