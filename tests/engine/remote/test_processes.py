"""Several devices, for which `cpu,cpu` stands in."""

import json
import os
import signal
import subprocess
import time
from contextlib import closing, suppress
from itertools import repeat
from pathlib import Path
from subprocess import PIPE
from threading import Event

import pytest

import beamcli
from beamcli.engine.interface import Capabilities, Priority
from beamcli.engine.remote.fleet import Fleet, WorkerLost
from beamcli.engine.remote.worker import StartOrder, Worker
from tests.cli.test_long_jobs import BEAMCLI, sentences

LINES, GREEDY = sentences(1500), beamcli.DecodeOptions(beam=1)


@pytest.fixture(scope="module")
def fleet(echo):
    with beamcli.load(echo, device="cpu,cpu", threads=1) as decoder:
        yield decoder


def test_it_answers_as_one_device_does(fleet, echo, tmp_path):
    (tmp_path / "glossary").write_text("d\ta\n")
    alone = beamcli.load(echo, device="cpu")
    options = beamcli.DecodeOptions(n_best=2, glossary=tmp_path / "glossary")
    results = list(fleet.decode(LINES, options))
    assert results == list(alone.decode(LINES, options))
    assert list(fleet.score(results)) == list(alone.score(results))


def test_errors_keep_their_kind_line_and_order(fleet):
    results = fleet.decode([*LINES[:700], "boom", *LINES], GREEDY)
    assert [next(results).text for _ in range(700)] == LINES[:700]
    with pytest.raises(beamcli.RunError, match=r"line 701: .*boom"):
        next(results)
    with pytest.raises(beamcli.UsageError, match="at most 512"):
        fleet.decode([], beamcli.DecodeOptions(max_length=999))


def test_the_work_in_flight_is_bounded(fleet):
    read = []
    windows = (read.append(index) or ["a"] for index in range(99))
    next(fleet.decode_windows(windows, read_ahead=True))
    assert read == [0, 1]


@pytest.mark.slow
def test_a_killed_workers_lines_are_done_again(fleet):
    texts = []
    for result in fleet.decode(LINES * 2, GREEDY):
        texts.append(result.text)
        if result.id == 0:
            for child in list(fleet.pipeline.scheduler._launcher._children.values()):
                child.kill()
    assert texts == LINES * 2


@pytest.mark.slow
def test_a_bad_device_is_one_message(decode):
    code, _, err = decode("a\n", "--device", "cuda:98,cuda:99")
    assert code == 2, err
    assert err.count("\n") == 1, err
    assert "cuda:9" in err


class Doomed:
    """Each worker in turn dies in the methods that are named for it."""

    name, places = "cpu", (("cpu", 1),)

    def __init__(self, fates):
        self.fates = iter(fates)
        self.stop_workers = self.disconnect = lambda: None

    def launch(self, place):
        fatal = next(self.fates).split()

        def call(method, argument):
            if method in fatal:
                raise WorkerLost("killed")
            return (
                Capabilities("cpu", "float32", True, 1, frozenset(), False)
                if method == "start"
                else ["done"]
            )

        return call


class EmptyPlan:
    has_plugins = False


def answer_of(fates):
    with closing(Fleet(Doomed(fates), [], "auto")) as scheduler:
        (future,) = scheduler.submit(EmptyPlan(), ["a source"], Event(), Priority.USUAL)
        return [future.result()]


def test_waiting_for_a_worker_has_an_end(monkeypatch):
    launcher, stopped = Doomed([""]), Event()
    launcher.launch, launcher.stop_workers = lambda place: stopped.wait(), stopped.set
    monkeypatch.setattr("beamcli.engine.remote.fleet.PATIENCE", 0.01)
    with pytest.raises(beamcli.RunError, match="no worker has been ready"):
        Fleet(launcher, [], "auto")


def test_workers_that_keep_dying_are_an_error_and_no_hang():
    with pytest.raises(beamcli.RunError, match="died on the same lines"):
        answer_of(repeat("answer"))
    for method in ("start", "ping"):
        with pytest.raises(beamcli.RunError, match="die whenever they start"):
            answer_of(repeat(method))


def test_workers_that_died_while_idle_cost_no_attempt():
    assert answer_of(["ping answer", "answer", "ping answer", "answer", ""]) == ["done"]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/proc"), reason="finds processes in /proc")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_live_pipe_is_answered_and_no_worker_outlives_the_command(echo, stop):
    command = [*BEAMCLI, "decode", "-m", echo, "--device", "cpu,cpu", "-f", "jsonl"]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, bufsize=0) as process:
        for index in range(2):
            process.stdin.write(b"a b\n")
            assert json.loads(process.stdout.readline())["id"] == index
        children = []
        for status in Path("/proc").glob("[0-9]*/status"):
            with suppress(OSError):
                children += [status.parent.name] * (f"PPid:\t{process.pid}\n" in status.read_text())
        process.send_signal(stop)
        assert len(children) == 2
        assert process.stderr.read() == b""
    deadline = time.monotonic() + 30
    while any(map(is_running, children)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_running, children))


def test_a_worker_refuses_a_file_that_has_changed(echo):
    order = StartOrder([lambda folder: echo], ["another hash"], "auto", "cpu", 1)
    assert "has changed since the job began" in str(Worker().start(order))
