import gzip
import json
import os
import random
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path
from subprocess import PIPE

import pytest

from beamcli.jobs.ledger import Ledger

BEAMCLI = [sys.executable, "-m", "beamcli"]


def sentences(count):
    chance = random.Random(0)
    return [" ".join(chance.choices("abcdé", k=chance.randint(0, 6))) for _ in range(count)]


@pytest.fixture
def job(tmp_path, echo, run):
    """A command's arguments, its output file, and the bytes of an unbroken run."""

    def job(command="decode", count=1100, *flags, name="out"):
        lines = sentences(count)
        if command == "score":
            lines = [f"{line}\t{line[2:]}" for line in lines]
        (tmp_path / "in").write_text("".join(f"{line}\n" for line in lines), "utf-8")
        arguments = [command, tmp_path / "in", "-m", echo, "--threads", "1", *flags]
        done = run(*arguments, "-o", tmp_path / f"whole-{name}")
        assert done.code == 0, done.err
        whole = (tmp_path / f"whole-{name}").read_bytes()
        return [*arguments, "-o", tmp_path / name, "--resume"], tmp_path / name, whole

    return job


def grown_to(process, path, size):
    while process.poll() is None and not (path.exists() and path.stat().st_size >= size):
        time.sleep(0.001)


@pytest.mark.slow
def test_a_job_killed_at_several_points_ends_with_the_same_bytes(job, run):
    arguments, out, whole = job("decode", 8000, "-f", "jsonl", "-n", "2")
    stops = [
        (0, signal.SIGKILL),
        (0.1, signal.SIGKILL),
        (0.3, signal.SIGTERM),
        (0.5, signal.SIGKILL),
    ]
    for share, stop in stops:
        with subprocess.Popen([*BEAMCLI, *arguments, "-q"]) as process:
            grown_to(process, out, share * len(whole))
            process.send_signal(stop)
        assert process.returncode == (143 if stop == signal.SIGTERM else -9)
        assert whole.startswith(out.read_bytes())
    code, _, err = run(*arguments)
    assert code == 0, err
    assert "resuming after" in err
    assert out.read_bytes() == whole


@pytest.mark.slow
def test_a_full_disk_leaves_whole_lines_to_go_on_from(job, run):
    arguments, out, whole = job()

    def fill_up():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(whole) // 2,) * 2)

    done = subprocess.run([*BEAMCLI, *arguments], preexec_fn=fill_up, stderr=PIPE, text=True)
    assert done.returncode == 3, done.stderr
    assert "cannot write" in done.stderr
    assert out.read_bytes().endswith(b"\n")
    resumed = run(*arguments)
    assert resumed.code == 0, resumed.err
    assert out.read_bytes() == whole


def interrupt(monkeypatch, run, arguments, window):
    """Between writing a window and noting it."""
    calls, advance = iter(range(1, 99)), Ledger.advance

    def stopping(*given):
        if next(calls) == window:
            raise KeyboardInterrupt
        advance(*given)

    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "advance", stopping)
        done = run(*arguments)
        assert done.code == 130, done.err


@pytest.mark.slow_except("decode-flags1-out.gz-3")
@pytest.mark.parametrize("window", [1, 3])
@pytest.mark.parametrize(
    ("command", "flags", "name"),
    [
        ("decode", ["-f", "moses"], "out"),
        ("decode", ["--shard", "2/2"], "out.gz"),
        ("score", ["-f", "csv"], "out"),
    ],
)
def test_what_follows_the_last_mark_is_done_again(
    job, run, monkeypatch, window, command, flags, name
):
    arguments, out, whole = job(command, 1100, *flags, name=name)
    interrupt(monkeypatch, run, arguments, window)
    with out.open("ab") as file:
        file.write(b"half a rec")
    for _ in range(2):  # and a finished job stays as it is
        done = run(*arguments)
        assert done.code == 0, done.err
        assert out.read_bytes() == whole


@pytest.mark.parametrize(
    ("command", "step"),
    [
        ("decode", "Diagnosis.add"),
        ("score", "jobs.score.line_warnings"),
        ("score", "jobs.score.render_scores"),
        ("score --summary", "ScoreSummary.add"),
        ("sweep-beam", "evaluation.sweep.rows.Winner.of"),
    ],
)
def test_ctrl_c_between_results_ends_the_jobs_threads(
    run, echo, tmp_path, monkeypatch, job_threads, command, step
):
    def stopping(*_):
        assert job_threads()
        raise KeyboardInterrupt

    (tmp_path / "in").write_text("a\tb\n")
    monkeypatch.setattr(f"beamcli.{step}", stopping)
    code, _, err = run(*command.split(), tmp_path / "in", "-m", echo)
    assert code == 130, err
    assert err == ""
    assert job_threads() == []


@pytest.mark.slow
def test_any_change_is_refused_and_loses_nothing(job, run, monkeypatch, transformer):
    arguments, out, _ = job()
    interrupt(monkeypatch, run, arguments, 3)
    source, ledger, begun = arguments[1], Path(f"{out}.resume"), out.read_bytes()

    def refusal(*flags, command=arguments):
        before = out.read_bytes()
        code, _, err = run(*command, *flags)
        assert code == 2, err
        assert out.read_bytes() == before
        return err

    assert "-b changed" in refusal("-b", 2)
    assert "--format changed" in refusal("-f", "moses")
    assert "the model changed" in refusal("-m", transformer)
    for path, damage, cause in [
        (source, lambda data: data + b"a\n", "the input changed"),
        (out, lambda data: b"x" + data[1:], "changed or cut"),
        (out, lambda data: data[:9], "changed or cut"),
        (ledger, lambda data: data[:30], "damaged"),
    ]:
        data = path.read_bytes()
        path.write_bytes(damage(data))
        assert cause in refusal()
        path.write_bytes(data)
    ledger.unlink()
    assert "not empty" in refusal()
    assert out.read_bytes() == begun
    assert "also the input" in run(*arguments, "-o", source).err
    assert "needs -o" in run(*arguments[:-3], "--resume").err


@pytest.mark.slow
def test_a_pipe_is_resumed_only_with_the_same_lines(echo, tmp_path):
    def resume(text):
        command = [*BEAMCLI, "decode", "-m", echo, "-o", tmp_path / "out", "--resume", "-q"]
        return subprocess.run(command, input=text, stderr=PIPE).returncode

    assert [resume(b"a\nb\n"), resume(b"a\nc\nd\n"), resume(b"a\nb\nd\n")] == [0, 2, 0]
    assert (tmp_path / "out").read_text() == "a\nb\nd\n"


def test_a_job_stopped_by_a_bad_line_can_skip_it(decode, tmp_path):
    text, flags = "a\n" * 300 + "boom\nb\n", ["-o", tmp_path / "out", "--resume", "--threads", 1]
    done = decode(text, *flags)
    assert done.code == 3, done.err
    assert "line 301 skipped" in decode(text, *flags, "--on-error", "skip").err
    assert (tmp_path / "out").read_text() == "a\n" * 300 + "\nb\n"


def test_a_bad_line_may_be_mended_but_no_line_that_is_done(decode, tmp_path):
    text, flags = "a\n" * 300, ["-o", tmp_path / "out", "--resume", "--threads", 1]
    done = decode(f"{text}\0\n", *flags)
    assert done.code == 2, done.err
    assert "the input changed" in decode(f"b{text}c\n", *flags).err
    done = decode(f"{text}c\n", *flags)
    assert done.code == 0, done.err
    assert (tmp_path / "out").read_text() == f"{text}c\n"


def test_what_was_added_to_a_finished_output_is_kept(job, run):
    arguments, out, whole = job("decode", 3)
    run(*arguments)
    assert "was finished" in run(*arguments).err
    out.write_bytes(whole + b"mine\n")
    done = run(*arguments)
    assert done.code == 2, done.err
    assert out.read_bytes() == whole + b"mine\n"


@pytest.mark.slow
def test_two_jobs_cannot_share_an_output(echo, tmp_path, decode):
    flags = "-o", tmp_path / "out", "--resume"
    with subprocess.Popen([*BEAMCLI, "decode", "-m", echo, *flags], stdin=PIPE) as process:
        grown_to(process, tmp_path / "out.resume", 1)
        for other_flags in (flags, flags[:2]):
            assert "another job" in decode("a\n", *other_flags).err


@pytest.mark.slow_except("2-score-csv")
@pytest.mark.parametrize(("command", "form"), [("decode", "jsonl"), ("score", "csv")])
@pytest.mark.parametrize("count", [2, 700])
def test_the_shards_join_into_the_whole(job, run, command, form, count):
    arguments, _, whole = job(command, count, "-f", form)
    parts = [run(*arguments[:-3], "--shard", f"{index}/3").out for index in (1, 2, 3)]
    assert "".join(parts).encode() == whole
    assert "from 1 to N" in run(*arguments[:-3], "--shard", "0/3").err


def test_gzip_in_and_out(run, echo, tmp_path):
    source, out = tmp_path / "in.gz", tmp_path / "out.gz"
    text = "".join(f"{line}\n" for line in sentences(700)).encode()
    source.write_bytes(gzip.compress(text))
    done = run("decode", source, "-m", echo, "-o", out, "--threads", 1, "-b", 1)
    assert done.code == 0, done.err
    assert gzip.decompress(out.read_bytes()) == text
    scores = run("score", "--source", source, "--target", out, "-m", echo).out
    assert scores.count("\n") == 700
    source.write_bytes(source.read_bytes()[:-20])
    code, printed, err = run("decode", source, "-m", echo, "-b", 1)
    assert code == 2, err
    assert text.decode().startswith(printed)
    assert "cut short" in err
    (tmp_path / "empty").touch()
    for flags in ([], ["--resume"]):
        out.unlink()
        for _ in range(2):
            done = run("decode", tmp_path / "empty", "-m", echo, "-o", out, *flags)
            assert done.code == 0, done.err
        assert subprocess.run(["gzip", "-t", out]).returncode == 0


@pytest.mark.slow_except("decode", "score", "sweep-beam")
@pytest.mark.parametrize("command", ["decode", "score", "sweep-beam", "decode --device cpu,cpu"])
def test_a_line_without_end_is_refused_at_once(run, echo, tmp_path, command):
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(1 << 40)  # a terabyte, which takes no space and could never be read
    for source in (tmp_path / "huge", "/dev/zero"):
        code, _, err = run(*command.split(), source, "-m", echo)
        assert code == 2, err
        assert "line 1" in err


def test_a_long_line_is_split_and_rejoined(decode):
    parts = ["I am tired.", "Where is the station?", "Mr. Smith bought a new car."]
    each = decode("\n".join(parts), model="sample:en-de").out.splitlines()
    text = f"Go.\n{' '.join(parts * 20)}\n"
    assert "--split-long" in decode(text, "--plain", model="sample:en-de").err
    out = decode(text, "--plain", "--split-long", "-f", "jsonl", model="sample:en-de").out
    _, (joined,) = (json.loads(line)["hypotheses"] for line in out.splitlines())
    assert joined["text"] == " ".join(each * 20)
    assert joined["logprob"] == pytest.approx(sum(joined["token_logprobs"]), abs=1e-3)
    assert "line 1" in decode("a " * 30, "--split-long").err


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_whole_lines_even_with_a_stalled_reader(echo, tmp_path, stop):
    (tmp_path / "in").write_text("a b c d\n" * 5000)
    command = [*BEAMCLI, "decode", tmp_path / "in", "-m", echo, "-f", "jsonl"]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, bufsize=0) as process:
        first = os.read(process.stdout.fileno(), 1)
        time.sleep(0.3)  # for the pipe to fill
        process.send_signal(stop)
        assert process.wait(60) == 128 + stop
        out, err = process.communicate()
    assert err == b""
    assert all(map(json.loads, (first + out).splitlines()))
    assert out[-1:] == b"\n"


@pytest.mark.parametrize("bad_line", [11, 15])
def test_a_shard_is_not_resumed_once_its_borders_have_moved(decode, tmp_path, bad_line):
    lines = ["a b\n"] * 20
    flags = "--shard", "2/2", "--resume", "-o", tmp_path / "part"
    before, after = "".join(lines[: bad_line - 1]), "".join(lines[bad_line:])
    assert decode(f"{before}{'a ' * 30}\n{after}", *flags).code == 2
    code, _, err = decode(before + after, *flags)
    assert code == 2, err
    assert "had 20 lines and now has 19" in err
    code, _, err = decode(f"{before}\n{after}", *flags)
    assert code == 0, err
    assert (tmp_path / "part").read_text().count("\n") == 10


@pytest.mark.slow
def test_a_forked_child_loads_a_model_after_its_parent():
    script = """
import os, beamcli
def translate():
    print(next(beamcli.load(threads=2).decode(["I am tired."])).text, flush=True)
translate()
os.wait() if os.fork() else (translate(), os._exit(0))
"""
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    command = ["timeout", "-s", "KILL", "60", sys.executable, "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.stdout == "Ich bin müde.\n" * 2, done.stderr
