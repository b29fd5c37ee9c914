import json

import pytest

TEXT = "a b c\nd\n"


@pytest.fixture
def config(tmp_path):
    def config(content):
        (tmp_path / "repo").mkdir(exist_ok=True)
        path = tmp_path / "repo" / "beamcli.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return "--config", path

    return config


def test_flags_win_over_a_commands_table_and_that_over_the_top(decode, config):
    pins = config(
        "\ufeffn_best = 2\r\nformat = 'moses'\r\n[decode]\r\nn-best = 3\r\n[score]\r\nalpha = 1"
    )
    assert decode(TEXT, *pins) == decode(TEXT, "-n", 3, "-f", "moses")
    assert decode(TEXT, *pins, "-n", 1, "-f", "text") == decode(TEXT)


def test_a_flag_can_undo_what_is_pinned(decode, config):
    pins = config("truncate = true\nprune = 0.1\nn-best = 2")
    for flag, exit_code in (([], 0), (["--no-truncate"], 2)):
        done = decode("a " * 30, *pins, *flag)
        assert done.code == exit_code, done.err
    assert decode(TEXT, *pins, "--prune", "off") == decode(TEXT, "-n", 2) != decode(TEXT, *pins)


def test_options_of_other_methods_and_strategies_are_exempt(run, decode, config, echo, tmp_path):
    pins = config("reward = 2\ngroups = 4\nstrategy = 'beam'\nseed = 1\nmin-bleu = 0\nmax-drop = 1")
    assert decode(TEXT, *pins) == decode(TEXT)
    done = decode(TEXT, *pins, "--reward", 2)
    assert done.code == 2, done.err
    source = tmp_path / "input.txt"
    done = run("sweep-beam", source, "--ref", source, "-m", echo, "--beams", 2, *pins)
    assert done.code == 0, done.err
    done = run("score", "--source", source, "--target", source, "-m", echo, *pins)
    assert done.code == 0, done.err


def test_a_schedule_is_an_array(decode, config, transformer):
    flags = ("--strategy", "diverse", "-n", 5)
    pinned = decode(TEXT, *flags, *config("diversity-strength = [0, 9]"), model=transformer)
    assert pinned == decode(TEXT, *flags, "--diversity-strength", "0:9", model=transformer)


def test_a_sweep_takes_lists_and_paths_from_the_files_folder(run, config, echo, tmp_path):
    table = "[sweep-beam]\nfile = 'in'\nref = ['in', 'in']\nbeams = [1, 3]"
    pins = config(f"model = 'm.pt'\nmethod = 'gnmt'\nbeam = 9\nformat = 'json'\n{table}")
    (tmp_path / "repo" / "in").write_text(TEXT)
    (tmp_path / "repo" / "m.pt").write_bytes(echo.read_bytes())
    report = json.loads(run("sweep-beam", *pins).out)
    assert [(row["method"], row["beam"]) for row in report["rows"]] == [("gnmt", 1), ("gnmt", 3)]
    assert len(report["signature"]["references"]) == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("beem = 5", "'beem' is no option; is it beam?"),
        ("[decoder]", "'decoder' is no table; is it decode?"),
        ("[score]\nbeam = 5", "'beam' is no option of [score]"),
        ("beam = 'wide'", "beam: "),
        ("beam = [1, 2]", "beam takes one value"),
        ("truncate = 'yes'", "truncate must be true or false"),
        ("prompt = true", "prompt must be text or a number"),
        ("beam = 5\nmethod = raw", "line 2"),
        ("beam = 5".encode("utf-16-le"), "save the file as UTF-8"),
        ("#" * (1 << 21), "over the limit"),
    ],
    ids=range(10),
)
def test_a_bad_file_is_refused_by_name(decode, config, content, message):
    code, out, err = decode(TEXT, *config(content))
    assert code == 2, err
    assert out == ""
    assert "beamcli.toml: " in err
    assert message in err


def test_flags_replace_a_pinned_input_and_an_idle_gate_is_named(run, config, echo, tmp_path):
    pins = config("[score]\nsource = 'a'\ntarget = 'b'\nsummary = true\nmax-perplexity = 1")
    (tmp_path / "pairs").write_text("a\tb\n")
    code, out, err = run("score", tmp_path / "pairs", "-m", echo, "--no-summary", *pins)
    assert code == 0, err
    assert float(out) < 0
    assert "--max-perplexity is not checked" in err
