import csv
import hashlib
import io
import json
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import pytest
from sacrebleu import sentence_bleu

import beamcli

LISTS = [["the cat sat down", "a cat sat", "the cat sat"], ["good night", "night night"], ["yes"]]
REFERENCES = ["the cat sat", "good night all", "yes"]


def moses(order=(0, 1, 2)):
    return "".join(f"{n} ||| {text} ||| F0= -2 ||| -1\n" for n in order for text in LISTS[n])


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a").write_text(moses())
    Path("ref").write_text("".join(f"{line}\n" for line in REFERENCES))


@pytest.fixture
def report(run):
    def report(*arguments):
        code, out, err = run("diversity-stats", *arguments, "-f", "json")
        assert code == 0, err
        assert err == ""
        return json.loads(out)

    return report


def figures(record):
    return {name: record[name] for name in record.keys() - {"file", "signature", "format_version"}}


def test_the_report_of_one_file_is_flat(report):
    record = report("a", "--ref", "ref")
    pairs = list(zip(LISTS, REFERENCES, strict=True))
    for k in (1, 3):
        best = [max(sentence_bleu(t, [ref]).score for t in texts[:k]) for texts, ref in pairs]
        assert record["oracle_bleu"][str(k)] == round(fmean(best), 4)
    assert record["distinct"]["1"] == round(fmean([5 / 10, 2 / 4, 1]), 4)
    assert (record["format_version"], record["unique"], record["logprob"]) == (1, 1, -2)
    digest = hashlib.sha256(json.dumps(REFERENCES).encode()).hexdigest()[:12]
    assert record["signature"]["references"] == [digest]
    assert beamcli.diversity_stats("a", references=["ref"]).record() == record


def test_lists_out_of_order_meet_their_own_references(report):
    Path("b").write_text(moses((2, 0, 1)))
    first, second = report("a", "b", "--ref", "ref")["files"]
    assert figures(first) == figures(second) == figures(report("a", "--ref", "ref"))
    assert first["signature"]["input"] != second["signature"]["input"]


def test_every_format_of_decode_gives_the_same_figures(decode, report):
    Path("ref").write_text("a b\n\nb\nc a\n")
    for name in ("text", "jsonl", "moses"):
        sources = b"a b\n\n\xff\nc a b\n"
        done = decode(sources, "-f", name, "-o", name, "--on-error", "skip")
        assert done.code == 0, done.err
    text, jsonl, ours = map(figures, report("text", "jsonl", "moses", "-n1", "--ref=ref")["files"])
    assert jsonl == ours == text | {"logprob": jsonl["logprob"]}
    assert (text["lists"], text["blank"], text["length"], text["logprob"]) == (4, 2, 2.5, None)


def test_files_stand_side_by_side_under_their_own_names(run):
    name = "[bold]:smile:\x1b" + "x" * 90
    Path(name).write_text("same\nsame\n" * 3)
    code, out, err = run("diversity-stats", "a", name, "-n", 2, "--ref", "ref")
    lines = [line.split() for line in out.splitlines()]
    assert code == 0, err
    assert lines[0] == ["a", name.replace("\x1b", "\\x1b")]
    assert ["unique", "1.000", "0.500"] in lines
    assert ["logprob", "-2.00", "-"] in lines


def test_csv_has_a_row_for_each_file_with_every_k(run):
    Path("=b").write_text(moses().replace("0 ||| a cat sat ||| F0= -2 ||| -1\n", ""))
    out = run("diversity-stats", "a", "=b", "--ref", "ref", "-f", "csv").out
    first, second = csv.DictReader(io.StringIO(out))
    assert second["file"] == "'=b"
    assert first["oracle_bleu_3"] == second["oracle_bleu_3"] != ""


def test_rows_by_sentence_average_to_the_report(report):
    record = report("a", "--ref", "ref", "--per-sentence", "--oracle", "2,1")
    rows = record["rows"]
    assert [(row["id"], row["outputs"]) for row in rows] == [(0, 3), (1, 2), (2, 1)]
    for column, mean in [
        ("oracle_chrf_2", record["oracle_chrf"]["2"]),
        ("distinct_2", record["distinct"]["2"]),
        ("length", record["length"]),
    ]:
        assert fmean(row[column] for row in rows) == pytest.approx(mean, abs=1e-4)


@pytest.mark.parametrize(
    ("format_name", "head", "source"),
    [("table", 1, "=a|\\x1b"), ("csv", 1, "'=a|\\x1b"), ("markdown", 2, "=a\\|\\\\x1b |")],
)
def test_rows_have_one_header_and_keep_the_source_as_text(run, format_name, head, source):
    record = json.dumps({"source": "=a|\x1b", "hypotheses": [{"text": "yes"}]})
    Path("b").write_text(f"{record}\n" * 3)
    out = run("diversity-stats", "b", "--ref", "ref", "--per-sentence", "-f", format_name).out
    assert [line.endswith(source) for line in out.splitlines()] == [False] * head + [True] * 3


RULE = "; they must match line for line, but ref has"


@pytest.mark.parametrize(
    ("lists", "references", "message"),
    [
        (moses(), "a\nb\n", f"a, line 6: ref ends before this list (id 2, from 0){RULE} 2 lines"),
        (moses(), "a\nb\nc\nd\ne\n", f"ref, line 4: a ends before this line{RULE} 5 lines"),
        (moses((0, 2)), "a\nb\nc\n", "ref, line 2: a has no list for this line (id 1)"),
        (moses((0, 1, 0)), "a\nb\nc\n", "a, line 6: id 0 already had a list"),
        (moses(), "a\nb\0\nc\n", "ref, line 2: has a NUL"),
        (moses(), "\n\n\n", "ref has no text"),
        ("", "a\n", "a has no outputs with text"),
    ],
)
def test_bad_input_names_its_file_and_leaves_the_old_report(run, lists, references, message):
    for name, content in {"a": lists, "ref": references, "out": "old"}.items():
        Path(name).write_text(content)
    code, _, err = run("diversity-stats", "a", "--ref", "ref", "-o", "out")
    assert code == 2, err
    assert err.count("\n") == 1, err
    assert Path("out").read_text() == "old"
    assert err.startswith(f"beamcli: error: {message}")


def test_doubtful_input_gets_warnings(run):
    Path("b").write_text(moses((0, 2)))
    code, _, err = run("diversity-stats", "a", "b")
    assert code == 0, err
    assert "b has no list for 1 of the ids" in err
    assert "different numbers of lists: a 3, b 2" in err
    Path("ref").write_text("x\ny\nz\n")
    assert "next to nothing in common" in run("diversity-stats", "a", "--ref", "ref").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing", "cannot read missing: No such file"),
        ("a -o a", "a is also the input"),
        ("a --ref ref -o ref", "ref is also the reference"),
        ("- --ref -", "only one of the files can come from stdin"),
        ("a -n 0", "-n must be at least 1"),
        ("a --input-format text", "needs -n"),
        ("a --oracle 2", "--oracle needs references"),
        ("a --ref ref --oracle x", "--oracle must be numbers"),
        ("a --encoding nope", "--encoding 'nope' is unknown"),
        ("a --seed 0", "--seed needs --compare"),
        ("a --compare", "--compare needs two named files"),
        ("a a --compare --per-sentence", "--per-sentence does not go with --compare"),
        ("a a --compare", "a and a have the same lists"),
    ],
)
def test_bad_usage(run, arguments, message):
    code, out, err = run("diversity-stats", *arguments.split())
    assert code == 2, err
    assert out == ""
    assert message in err


def test_the_encoding_applies_to_every_file(report):
    expected = report("a", "--ref", "ref")
    for path in map(Path, ("a", "ref")):
        path.write_text(path.read_text(), "utf-16")
    assert report("a", "--ref", "ref", "--encoding", "utf-16") == expected


@pytest.mark.slow
def test_stdin_is_read_without_torch():
    command = [sys.executable, "-X", "importtime", "-m", "beamcli", "diversity-stats", "--ref=ref"]
    done = subprocess.run(command, input=moses(), capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.stdout.split()[:3] == ["stdin", "lists", "3"]
    assert imported & {"sacrebleu", "torch"} == {"sacrebleu"}


def test_files_side_by_side_have_the_same_oracles(report):
    Path("b").write_text(
        "".join(f"{n} ||| {texts[0]} ||| F0= -2 ||| -1\n" for n, texts in enumerate(LISTS))
    )
    longer, shorter = report("a", "b", "--ref", "ref")["files"]
    assert list(longer["oracle_bleu"]) == list(shorter["oracle_bleu"]) == ["1", "3"]
    assert shorter["oracle_bleu"]["3"] == longer["oracle_bleu"]["1"]
