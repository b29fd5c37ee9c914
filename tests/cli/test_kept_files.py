"""No slip on the command line costs a file, or mixes two jobs in one."""

import json
from pathlib import Path

import pytest

import beamcli
from beamcli.io.locks import claimed
from beamcli.io.output import open_output

SWEEP = "sweep-beam in --ref in --beams 1 --methods raw"
WRITERS = [
    "decode in -o",
    "decode in --input-format markdown -o",
    "score --source in --target in -o",
    "score --source in --target in --summary -o",
    f"{SWEEP} -o",
    f"{SWEEP} --min-bleu 0 --junit",
    "diversity-stats in -n 1 -o",
    "calibrate --source in --ref in -o",
    "explain a --html",
]


@pytest.fixture(autouse=True)
def _folder(tmp_path, echo, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BEAMCLI_MODEL", str(echo))
    Path("in").write_text("a b\n")


@pytest.mark.parametrize("name", ["old", "old.gz"])
@pytest.mark.parametrize("command", ["decode bad", "score --source in --target bad"])
@pytest.mark.parametrize("good", [b"", b"a\n"])
def test_a_run_that_fails_leaves_the_old_output(run, command, name, good):
    Path("bad").write_bytes(good + b"\xe9a\n")
    Path(name).write_text("earlier work\n")
    assert run(*command.split(), "-o", name).code == 2
    assert Path(name).read_text() == "earlier work\n"


@pytest.mark.parametrize("text", ["", "a\n"])
def test_a_run_that_succeeds_replaces_all_of_it(decode, text):
    Path("old").write_text("earlier work\n")
    assert decode(text, "-o", "old").code == 0
    assert Path("old").read_text() == text


def test_a_half_done_job_is_kept_until_it_is_resumed_or_deleted(run, decode):
    assert decode(b"a\n\xe9\n", "-o", "out", "--resume").code == 2
    for command in WRITERS:
        code, _, err = run(*command.split(), "out")
        assert (code, Path("out").read_text()) == (2, "a\n")
        assert "Add --resume to go on with it, or delete out" in err
    Path("out").unlink()
    assert [decode("b\n", "-o", "out").code for _ in range(2)] == [0, 0]


def test_a_finished_job_may_be_replaced(decode):
    decode("a\n", "-o", "out", "--resume")
    assert decode("b\n", "-o", "out").code == 0
    assert Path("out").read_text() == "b\n"


@pytest.mark.parametrize("command", WRITERS)
def test_the_config_file_is_no_output(run, command):
    Path("c.toml").write_text("quiet = true\n")
    code, _, err = run(*command.split(), "./c.toml", "--config", "c.toml")
    assert (code, Path("c.toml").read_text()) == (2, "quiet = true\n")
    assert "is also the config file" in err


@pytest.mark.parametrize("command", WRITERS)
@pytest.mark.parametrize("other", [claimed, lambda path: open_output(path, {})], ids=["a", "b"])
def test_two_runs_do_not_share_an_output(run, command, other):
    with other("out"):
        code, _, err = run(*command.split(), "out")
    assert code == 2
    assert "another job is writing out" in err
    assert not list(Path().glob(".*"))


def test_a_document_holds_its_output_while_it_is_translated(run, monkeypatch):
    def read(*file):
        with claimed("out"):
            pytest.fail("the output was free")

    monkeypatch.setattr("beamcli.jobs.document._read", read)
    assert "another job is writing out" in run(*WRITERS[1].split(), "out").err


def test_a_job_is_not_resumed_after_a_listed_file_changed(run):
    command = "decode", "list", "--input-format", "paths", "-o", "out", "--resume"
    Path("list").write_text("in\n")
    run(*command)
    assert "was finished" in run(*command).err
    Path("in").write_text("b a\n")
    code, _, err = run(*command)
    assert (code, Path("out").read_text()) == (2, "a b\n")
    assert "a file that the input lists changed" in err

    state = json.loads(Path("out.resume").read_text())
    del state["mark"]["listed_hash"]  # as earlier releases wrote it
    Path("out.resume").write_text(json.dumps(state))
    assert "was finished" in run(*command).err


def test_a_job_whose_glossary_took_the_inputs_encoding_goes_on(run, echo):
    Path("g").write_bytes("a\té\n".encode("cp1252"))
    job = beamcli.DecodeJob(file="in", output="out", resume=True, encoding="cp1252")
    with beamcli.load(echo) as decoder:  # as the command of earlier releases called it
        beamcli.decode_file(
            decoder, job, beamcli.DecodeOptions(glossary="g", file_encoding="cp1252")
        )
    flags = "--glossary", "g", "--encoding", "cp1252", "-o", "out", "--resume"
    assert "was finished" in run("decode", "in", *flags).err
