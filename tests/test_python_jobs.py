"""What the commands do, done from Python and held to the commands."""

import json
import logging
import math
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

import beamcli
from beamcli import DecodeJob, DecodeOptions, Gates, Grid, ScoreJob, ScoreOptions

SOURCES = ["a b c d é", "", "d c b a a b", "b b é c", "c a d d b é a"]
REFERENCES = ["a b c d é a", "", "d c b a c b", "b b é c d", "c a d d b é a"]
PAIRS = {"source": "source", "target": "ref"}


def write(name, lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines), "utf-8")


def sentences(number):
    chance = random.Random(0)
    return [" ".join(chance.choices("abcdé", k=chance.randint(1, 6))) for _ in range(number)]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("source", SOURCES)
    write("ref", REFERENCES)


@pytest.fixture(scope="module")
def decoder(echo):
    with beamcli.load(echo, threads=1) as decoder:
        yield decoder


@pytest.fixture
def command(run, echo):
    """The stdout of a command that succeeds, with the model and threads of `decoder`."""

    def command(line):
        model = [] if line.startswith("diversity-stats") else ["-m", echo, "--threads", 1]
        code, out, err = run(*line.split(), *model)
        assert code == 0, err
        return out

    return command


def written(name="out"):
    return Path(name).read_bytes().decode()


@pytest.mark.parametrize("format", ["text", "jsonl", "moses", "pretty"])
def test_decode_file_writes_what_decode_prints(decoder, command, format):
    job = DecodeJob(file="source", output="out", format=format)
    beamcli.decode_file(decoder, job, DecodeOptions(method="raw", n_best=2))
    assert "é" in written()
    assert written() == command(f"decode source -f {format} --method raw -n 2")


@pytest.mark.parametrize("format", ["text", "jsonl", "moses", "csv"])
def test_score_file_writes_what_score_prints(decoder, command, format):
    job = ScoreJob(**PAIRS, output="out", format=format)
    beamcli.score_file(decoder, job, ScoreOptions(method="gnmt"))
    assert written().count("\n") >= len(SOURCES)
    assert written() == command(f"score --source source --target ref -f {format} --method gnmt")


def test_score_file_reranks_lists_as_score_does(decoder, command):
    write("source", ["a b"])
    write("lists", [f"0 ||| {text} ||| F0= -1 ||| -1" for text in ("c d", "a c", "a b")])
    job = ScoreJob(source="source", n_best_file="lists", output="out", rerank=True, n_best=2)
    beamcli.score_file(decoder, job)
    assert [line.split(" ||| ")[1] for line in written().splitlines()] == ["a b", "a c"]
    assert written() == command("score --source source --n-best-file lists --rerank -n 2")
    with pytest.raises(beamcli.UsageError, match="--rerank needs lists"):
        beamcli.score_file(decoder, ScoreJob(source="source", target="source", rerank=True))


JOBS = pytest.mark.parametrize(
    ("do", "job", "line"),
    [
        (beamcli.decode_file, DecodeJob(file="source", format="jsonl"), "decode source -f jsonl"),
        (
            beamcli.score_file,
            ScoreJob(**PAIRS, format="jsonl"),
            "score --source source --target ref -f jsonl",
        ),
    ],
    ids=["decode", "score"],
)


@JOBS
def test_shards_are_the_commands_and_add_up_to_the_whole(decoder, command, do, job, line):
    for part in "12":
        do(decoder, replace(job, output=part, shard=f"{part}/2"))
        assert written(part)
        assert written(part) == command(f"{line} --shard {part}/2")
    assert written("1") + written("2") == command(line)


class Counter(beamcli.Progress):
    lines = 0

    def advance(self, lines):
        self.lines += lines


@JOBS
@pytest.mark.parametrize("finisher", ["Python", "the command"])
def test_a_job_that_a_bad_line_stopped_goes_on(
    decoder, command, run, echo, do, job, line, finisher
):
    lines = sentences(decoder.window_size + 9)
    write("ref", lines)
    write("source", [*lines[:-1], "a \0"])
    job = replace(job, output="out", resume=True)
    with pytest.raises(beamcli.InputError, match=f"line {len(lines)}"):
        do(decoder, job)
    assert written().count("\n") == len(lines) - 1

    write("source", lines)
    if finisher == "Python":
        do(decoder, job, progress=(counter := Counter()))
        assert counter.lines == 9
    else:
        code, _, err = run(*line.split(), "-m", echo, "--threads", 1, "-o", "out", "--resume")
        assert code == 0, err
        assert "resuming after" in err
    assert written() == command(line)


def test_a_job_is_not_resumed_with_other_options(decoder):
    job = DecodeJob(file="source", output="out", resume=True)
    beamcli.decode_file(decoder, job)
    finished = written()
    with pytest.raises(beamcli.UsageError, match="-b changed since it was begun"):
        beamcli.decode_file(decoder, job, DecodeOptions(beam=2))
    assert written() == finished


@JOBS
def test_a_job_does_not_write_over_its_input(decoder, do, job, line):
    with pytest.raises(beamcli.UsageError, match="is also the"):
        do(decoder, replace(job, output="source"))
    assert written("source").splitlines() == SOURCES


def test_scored_lines_add_up_to_a_summary_and_write_nothing(decoder):
    results = list(beamcli.scored_lines(decoder, ScoreJob(**PAIRS, output="out")))
    assert results == list(decoder.score(zip(SOURCES, REFERENCES, strict=True)))
    assert not Path("out").exists()
    summary = beamcli.ScoreSummary(decoder)
    with pytest.raises(beamcli.InputError, match="nothing to sum up"):
        summary.record()
    for result in results:
        summary.add(result)
    logprobs = [value for result in results for value in result.hypotheses[0].token_logprobs]
    record = summary.record()
    assert (record["lines"], record["targets"], record["tokens"]) == (5, 4, len(logprobs))
    assert record["perplexity"] == pytest.approx(math.exp(-fmean(logprobs)), abs=1e-3)


# A report of each kind that gates can judge. Given `worse`, it is of the same data.


def sweep_report(decoder, worse=False):
    grid, options = Grid(beams=[1], methods=["raw"]), DecodeOptions(max_length=4 if worse else None)
    return beamcli.sweep_beam(decoder, SOURCES, [REFERENCES], grid=grid, options=options)


def diversity_report(decoder, worse=False):
    texts = ["a b c d", "a b c d" if worse else "é d é b"]
    write("lists", [f"0 ||| {text} ||| F0= -1 ||| -1" for text in texts])
    return beamcli.diversity_stats("lists")


def score_summary(decoder, worse=False):
    options = ScoreOptions(prompt="d " if worse else None)
    summary = beamcli.ScoreSummary(decoder, options)
    for result in beamcli.scored_lines(decoder, ScoreJob(**PAIRS), options):
        summary.add(result)
    return summary


@pytest.mark.parametrize(
    ("make", "gates", "flag"),
    [
        (sweep_report, Gates(min_bleu=60), "--min-bleu"),
        (diversity_report, Gates(min_unique=0.9), "--min-unique"),
        (score_summary, Gates(max_perplexity=100), "--max-perplexity"),
    ],
)
def test_a_report_is_held_to_a_limit(decoder, make, gates, flag):
    (passed,) = beamcli.judge(make(decoder), gates)
    assert (passed.name, passed.failure) == (flag, None)
    (failed,) = beamcli.judge(make(decoder, worse=True), replace(gates, junit="gates.xml"))
    assert flag in failed.failure
    assert ElementTree.parse("gates.xml").find(".//failure").get("message") == failed.failure
    assert beamcli.judge(make(decoder, worse=True), Gates()) == []


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (sweep_report, "BLEU fell by"),
        (diversity_report, "the unique share fell by 50 points"),
        (score_summary, "perplexity rose by"),
    ],
)
def test_a_report_is_held_to_a_baseline(decoder, make, message):
    def failures(report, **gates):
        checks = beamcli.judge(report, Gates(baseline="baseline", **gates))
        assert checks
        return "\n".join(check.failure for check in checks if check.failure)

    good, worse = make(decoder), make(decoder, worse=True)
    Path("baseline").write_text(good.render("json"))
    assert failures(good) == ""
    assert message in failures(worse)
    assert failures(worse, max_drop=1e9) == ""
    Path("baseline").write_text('{"format_version": 1}')
    with pytest.raises(beamcli.InputError, match=f"not a report of `beamcli {good.command}"):
        failures(good)


def test_a_limit_on_a_figure_that_the_report_lacks_fails(decoder):
    (check,) = beamcli.judge(diversity_report(decoder), Gates(min_bleu=1))
    assert check.failure == "there is no oracle BLEU to hold to --min-bleu"


@pytest.fixture
def _steady_clock(monkeypatch):
    """A sweep's report has its speed."""
    monkeypatch.setattr(
        "beamcli.evaluation.sweep.run.time", SimpleNamespace(perf_counter=count().__next__)
    )


@pytest.mark.usefixtures("_steady_clock")
@pytest.mark.parametrize(
    ("make", "line"),
    [
        (sweep_report, "sweep-beam source --ref ref --beams 1 --methods raw"),
        (diversity_report, "diversity-stats lists"),
        (score_summary, "score --source source --target ref --summary"),
    ],
    ids=["sweep", "diversity", "score"],
)
def test_a_report_renders_as_its_command_prints(decoder, command, make, line):
    report = make(decoder)
    assert report.render() == command(line)
    for format in ("json", "csv", "markdown"):
        assert report.render(format) == command(f"{line} -f {format}")


@pytest.mark.slow
def test_a_calibration_renders_as_its_command_prints(echo, command):
    lines = list(dict.fromkeys(sentences(80)))
    write("source", lines)
    report = beamcli.calibrate(echo, lines, [lines], "new.pt", beam=2, threads=1)
    assert report.render() == command("calibrate --source source --ref source -o new.pt -b 2")


def test_a_diagnosis_gives_the_warnings_of_decode(decoder, run, echo):
    lines = ["a b", "loop", "nan", "a " * 30, "unspellable"]
    options = DecodeOptions(beam=1, on_error="skip", truncate=True, repair=False)
    diagnosis = beamcli.Diagnosis(decoder, options, "source")
    by_line = [diagnosis.add(result) for result in decoder.decode(lines, options)]
    assert list(map(len, by_line)) == [0, 0, 1, 1, 0], by_line
    (skipped,), (cut,), notes = *by_line[2:4], diagnosis.summary()
    assert skipped.startswith("source, line 3 skipped: ")
    assert cut.startswith("source, line 4: cut ")
    assert any(note.startswith("1 output reached the length cap") for note in notes), notes
    assert any(note.startswith("1 output had the unknown token") for note in notes), notes
    write("source", lines)
    err = run(
        "decode", "source", "-m", echo, "-b", 1, "--on-error", "skip", "--truncate", "--no-repair"
    ).err
    warnings = [line.removeprefix("beamcli: warning: ") for line in err.splitlines()]
    assert warnings == [skipped, cut, *notes]


def test_a_diagnosis_tells_of_copies_once_they_are_many(decoder):
    diagnosis = beamcli.Diagnosis(decoder)
    for result in decoder.decode(["a b c d a b"] * 5):
        assert diagnosis.summary() == []
        diagnosis.add(result)
    (warning,) = diagnosis.summary()
    assert "5 mostly copy their source" in warning


def test_decode_file_warns_through_the_logger(decoder, caplog, monkeypatch):
    logger = logging.getLogger("beamcli")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])  # not an earlier command's
    monkeypatch.setattr(logger, "propagate", False)
    write("source", ["loop"])
    with caplog.at_level(logging.WARNING, "beamcli"):
        beamcli.decode_file(
            decoder, DecodeJob(file="source", output="out"), DecodeOptions(beam=1, repair=False)
        )
    assert "1 output reached the length cap" in caplog.text


@pytest.mark.parametrize("check", [False, True])
def test_info_is_what_the_command_prints(run, transformer, check):
    code, out, err = run("info", transformer, "-f", "json", *["--check"] * check)
    assert code == 0, err
    facts = beamcli.info(transformer, check=check)
    assert facts == json.loads(out)
    assert set(facts.get("checks", {}).values()) == ({"ok"} if check else set())


@pytest.mark.parametrize("threads", [pytest.param(1, marks=pytest.mark.slow), 2])
def test_several_threads_share_a_decoder(transformer, threads):
    lines = sentences(6)
    calls = [
        lambda decoder: decoder.decode(lines, DecodeOptions(beam=1)),
        lambda decoder: decoder.decode(lines[::-1], DecodeOptions(beam=4, n_best=3)),
        lambda decoder: decoder.decode(iter(lines), DecodeOptions(no_repeat_ngram=2)),
        lambda decoder: decoder.decode(lines, DecodeOptions(strategy="sample", seed=1)),
        lambda decoder: decoder.score(zip(lines, lines[::-1], strict=True)),
    ]
    start = threading.Barrier(len(calls))

    def with_the_others(call):
        start.wait(60)
        return [list(call(shared)) for _ in range(2)]

    # The shared one is new, so that the threads also race to prepare it.
    with beamcli.load(transformer, device="cpu", threads=threads) as alone:
        expected = [[list(call(alone))] * 2 for call in calls]
    with (
        beamcli.load(transformer, device="cpu", threads=threads) as shared,
        ThreadPoolExecutor(len(calls)) as pool,
    ):
        assert list(pool.map(with_the_others, calls)) == expected


def test_judge_neither_overwrites_its_baseline_nor_passes_without_one(decoder):
    report = score_summary(decoder)
    Path("baseline").write_text(saved := report.render("json"))
    with pytest.raises(beamcli.UsageError, match="is also the baseline"):
        beamcli.judge(report, Gates(baseline="baseline", junit="baseline"))
    assert written("baseline") == saved
    with pytest.raises(beamcli.UsageError, match="needs --baseline"):
        beamcli.judge(report, Gates(max_drop=1))
