"""Behaviour that only a real process shows: pipes, signals, terminals and imports."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from subprocess import PIPE

import pytest
from torch import Tensor

from tests.toy_models import EchoModel, save_toy

BEAMCLI = [sys.executable, "-m", "beamcli"]


@pytest.fixture
def process(echo):
    command = [*BEAMCLI, "decode", "-m", echo]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, bufsize=0) as process:
        yield process
        process.kill()


def ask(process, line):
    process.stdin.write(line)
    return process.stdout.readline()


def test_a_line_is_answered_while_stdin_stays_open(process):
    assert [ask(process, line) for line in (b"a b\n", b"\n", b"c\n")] == [b"a b\n", b"\n", b"c\n"]
    assert (*process.communicate(), process.returncode) == (b"", b"", 0)


@pytest.mark.slow
def test_a_reader_that_leaves_gives_141_silently(process):
    ask(process, b"a\n")
    process.stdout.close()
    process.stdin.write(b"b\n")
    assert process.wait(60) == 141
    assert process.stderr.read() == b""


@pytest.mark.slow
def test_an_interrupt_gives_130_silently(process):
    ask(process, b"a\n")
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert process.stderr.read() == b""


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_gives_3(decode):
    code, _, err = decode("a\n", "-o", "/dev/full")
    assert code == 3, err
    assert err == "beamcli: error: cannot write /dev/full: No space left on device\n"


@pytest.mark.slow
def test_output_is_utf8_in_any_locale(echo):
    environment = os.environ | {"LC_ALL": "C", "PYTHONIOENCODING": "ascii"}
    command = [*BEAMCLI, "decode", "-m", echo]
    assert subprocess.check_output(command, input="é\n".encode(), env=environment) == "é\n".encode()


@pytest.mark.slow
@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_a_progress_bar_and_colour(echo, tmp_path, no_color):
    (tmp_path / "input.txt").write_text("a\nb\n")
    screen, terminal = pty.openpty()
    command = [*BEAMCLI, "decode", tmp_path / "input.txt", "-m", echo, "-f", "pretty"]
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": no_color}
    shown = b""
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=environment):
        os.close(terminal)
        with suppress(OSError):  # how Linux says that the other side has closed
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert b"2/2" in shown
    assert (b"\x1b[32m" in shown) == (not no_color)


@pytest.mark.parametrize("arguments", [["--help"], ["decode", "--help"], ["--version"], ["info"]])
def test_quick_commands_do_not_import_torch(arguments, echo):
    done = subprocess.run(
        [*BEAMCLI, *arguments],
        env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1", "BEAMCLI_MODEL": str(echo)},
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert "torch" not in imported


@pytest.mark.slow
def test_a_pair_is_scored_while_stdin_stays_open(echo):
    command = [*BEAMCLI, "score", "-m", echo]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, bufsize=0) as process:
        assert float(ask(process, b"a\ta\n")) > float(ask(process, b"a\tb\n"))


class Chatty(EchoModel):
    def encode(self, source: Tensor, mask: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        print("left over from debugging")
        state: list[Tensor] = []
        return [source], state


@pytest.mark.slow
def test_what_a_model_prints_stays_out_of_the_data(tmp_path):
    command = [*BEAMCLI, "decode", "-b", "1", "-m", save_toy(tmp_path / "chatty.pt", Chatty())]
    done = subprocess.run(command, input=b"a b\n", capture_output=True)
    assert done.stdout == b"a b\n"
    assert done.stderr == b"left over from debugging\n"


def test_the_shell_completes_a_flag():
    typed = {"COMP_WORDS": "beamcli decode --resu", "COMP_CWORD": "2"}
    environment = os.environ | typed | {"_BEAMCLI_COMPLETE": "complete_bash"}
    assert subprocess.check_output([*BEAMCLI], env=environment) == b"--resume\n"
