import io
import json
import re
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

from beamcli.cli import diversity_compare
from beamcli.evaluation.diversity.preference import wilson_interval

FILES = ("alpha.jsonl", "beta.jsonl")


def write(name, word, ids=range(21), source="source"):
    records = (
        {"id": n, "source": f"{source} {n}", "hypotheses": [{"text": word if n else "twin"}]}
        for n in ids
    )
    Path(name).write_text("".join(f"{json.dumps(record)}\n" for record in records))


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(FILES[0], "apple")
    write(FILES[1], "pear\x1b[31m")


@pytest.fixture
def compare(run, monkeypatch):
    def compare(typed, *arguments, files=FILES):
        monkeypatch.setattr(diversity_compare, "open_input", lambda _: io.BytesIO(typed.encode()))
        return run("diversity-stats", *files, "--compare", "--answers=saved", *arguments)

    return compare


def shown_ids(screen):
    return [int(number) for number in re.findall(r"Source: +source (\d+)", screen)]


def test_lists_are_blind_and_answers_go_to_the_right_system(compare):
    screen = compare("s\n" * 20, "--seed", 1).err
    assert not re.search("alpha|beta|twin|\x1b", screen)
    assert shown_ids(screen) != sorted(shown_ids(screen)) == list(range(1, 21))
    apples = re.findall(r"List (\d)\n +apple", screen)
    assert set(apples) == {"1", "2"}

    typed = "\n".join([*apples[:17], "T", "what", "", "tie", "q", "1"])
    record = json.loads(compare(typed, "--seed", 1, "-f", "json").out)
    counts = ("a_preferred", "b_preferred", "ties", "unanswered", "identical", "a_share")
    assert [record[name] for name in counts] == [17, 0, 2, 1, 1, 1]
    assert record["verdict"] == (
        "alpha.jsonl was preferred in 17 of 17 answers, ties apart: "
        "100% (95% interval 82% to 100%)."
    )


def test_a_comparison_resumes_even_with_the_files_swapped(compare):
    first = compare("1\n1\n2\n", "-f", "json")
    Path("saved").write_text(Path("saved").read_text().rstrip())
    second = compare("t\n" * 17, "-f", "json", files=FILES[::-1])
    before, after = json.loads(first.out), json.loads(second.out)
    assert sorted(shown_ids(first.err)[:3] + shown_ids(second.err)) == list(range(1, 21))
    assert (after["b_preferred"], after["unanswered"]) == (before["a_preferred"], 0)
    assert "    17 tied\n" in compare("").out


@pytest.mark.slow
def test_an_answer_outlives_a_killed_process():
    command = [sys.executable, "-m", "beamcli", "diversity-stats", *FILES, "--compare"]
    with subprocess.Popen(command, stdin=PIPE, stderr=PIPE, bufsize=0) as process:
        process.stdin.write(b"t\n")
        next(line for line in process.stderr if b"2 of 20" in line)
        process.kill()
    [saved] = Path().glob("answers-*.jsonl")
    header, answer = map(json.loads, saved.read_text().splitlines())
    assert (header["format_version"], answer["preferred"]) == (1, None)


@pytest.mark.parametrize("format_name", ["table", "json", "csv", "markdown"])
def test_no_answers_give_no_figure_and_no_file(compare, format_name):
    code, out, err = compare("", "-f", format_name)
    assert code == 0, err
    assert "%" not in out
    assert "beta.jsonl" in out
    assert not Path("saved").exists()


def test_sources_and_references_are_shown_from_their_own_files(compare):
    for name, content in {"a": "x\ny\n", "b": "x\nz\n", "s": "s0\ns1\n", "r": "r0\nr1\n"}.items():
        Path(name).write_text(content)
    screen = compare("", "-n", 1, "--source", "s", "--ref", "r", files="ab").err
    assert "Source:    s1\nReference: r1\n" in screen


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda saved: "notes\n", "saved is not a file of answers"),
        (lambda saved: saved + '{"id": 3, "sho', "saved, line 3: not an answer"),
        (lambda saved: saved.replace('"format_version": 1', '"format_version": 2'), "upgrade"),
        (lambda saved: saved.replace('["', '["0'), "saved has answers about other lists"),
    ],
)
def test_other_files_of_answers_are_refused_and_kept(compare, spoil, message):
    compare("1\n")
    spoiled = spoil(Path("saved").read_text())
    Path("saved").write_text(spoiled)
    code, _, err = compare("1\n")
    assert code == 2, err
    assert Path("saved").read_text() == spoiled
    assert message in err


def test_the_report_cannot_replace_the_answers(compare):
    code, _, err = compare("1\n", "-o", "saved")
    assert code == 2, err
    assert err == "beamcli: error: --answers and --output are both saved\n"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ids": range(22)}, "beta.jsonl, line 22: alpha.jsonl has no list with id 21"),
        ({"source": "other"}, "alpha.jsonl, line 1: the source differs"),
    ],
)
def test_lists_of_other_sources_are_refused(compare, changes, message):
    write(FILES[1], "pear", **changes)
    code, _, err = compare("1\n")
    assert code == 2, err
    assert message in err


@pytest.mark.parametrize(("wins", "trials"), [(81, 263), (15, 148), (0, 20), (1, 29), (5, 5)])
def test_the_interval_ends_where_the_score_test_rejects(wins, trials):
    low, high = wilson_interval(wins, trials)
    assert 0 <= low <= wins / trials + 1e-12
    assert low < high <= 1
    for end in (low, high):
        variance = end * (1 - end) / trials
        assert (wins / trials - end) ** 2 == pytest.approx(1.959964**2 * variance)
