import gc
import os
import signal
import threading
from typing import NamedTuple

import pytest
import torch
from hypothesis import settings

from beamcli.cli.app import app
from tests.toy_models import EchoModel, random_transformer, save_toy

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # before anything imports Triton
# A script's background job ignores SIGINT, and so would each program that a test starts and then
# interrupts. A handler, unlike that, is not inherited.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

MAX_WORKERS = 8  # each imports torch and transformers


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config):
    """Unless files are named, leave out the slow tests and use every core. `-m` and `-n` win.

    As `addopts`, these would also hold for `python -m benchmarks.gpu`, which must run all of its
    tests, in one process, where xdist may be missing.
    """
    options = config.option
    if not any(argument.partition("::")[0].endswith(".py") for argument in config.args):
        options.markexpr = options.markexpr or "not slow"
        may_start_workers = not (hasattr(config, "workerinput") or options.usepdb)
        if may_start_workers and getattr(options, "numprocesses", 0) is None:
            options.numprocesses, options.dist = min(usable_cores(), MAX_WORKERS), "worksteal"
    if getattr(options, "numprocesses", None):
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # for the workers and what they start
    return (yield)


def pytest_configure(config):
    config.addinivalue_line("markers", "slow_except(*ids): slow, but for the cases with these ids")


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        quick_cases = item.get_closest_marker("slow_except")
        if quick_cases and item.callspec.id not in quick_cases.args:
            item.add_marker(pytest.mark.slow)


def usable_cores():
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


class Run(NamedTuple):
    code: int
    out: str
    err: str


def _no_hub(*arguments, **named):
    raise OSError("no test reaches the real hub")


@pytest.fixture(autouse=True)
def _isolated_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("BEAMCLI_CACHE", str(tmp_path / "cache"))
    for name in ("BEAMCLI_MODEL", "NO_COLOR", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", _no_hub)


@pytest.fixture(scope="session")
def echo(tmp_path_factory):
    return save_toy(tmp_path_factory.mktemp("models") / "echo.pt", EchoModel())


@pytest.fixture(scope="session")
def transformer(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "transformer.pt"
    return save_toy(path, random_transformer(), length_ratio=1.5)


@pytest.fixture
def job_threads():
    """Gives the running threads of this test's jobs."""
    older = set(threading.enumerate())
    return lambda: [t for t in set(threading.enumerate()) - older if t.name.startswith("beamcli")]


@pytest.fixture
def run(capfd, job_threads):
    """The command line, in this process."""

    def run(*arguments):
        capfd.readouterr()
        older = set(job_threads())
        with pytest.raises(SystemExit) as stopped:
            app([str(argument) for argument in arguments], prog_name="beamcli")
        assert set(job_threads()) <= older  # the program's exit would wait for their batches
        return Run(stopped.value.code, *capfd.readouterr())

    return run


@pytest.fixture
def decode(run, echo, tmp_path):
    """`beamcli decode` on a file with this content, by default with the echo model."""

    def decode(content, *arguments, model=echo):
        path = tmp_path / "input.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return run("decode", path, "-m", model, *arguments)

    return decode


def pytest_sessionfinish():
    gc.unfreeze()  # as the command leaves it; Triton would report its objects as leaks
