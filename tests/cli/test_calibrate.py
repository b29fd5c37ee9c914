import json
import random
import shlex

import pytest
import sacrebleu

import beamcli

_generator = random.Random(0)
SOURCES = list({" ".join(_generator.choices("abcd", k=4 + n % 3)): 0 for n in range(60)})
# A source's length does not tell its reference's; its words do.
REFERENCES = [source.replace("a", "a a a a") for source in SOURCES]


@pytest.fixture
def calibrate(run, transformer, tmp_path):
    def calibrate(*arguments, sources=SOURCES, references=REFERENCES, model=transformer):
        for name, lines in (("source", sources), ("reference", references)):
            (tmp_path / name).write_text("\n".join(lines), "utf-8")
        files = ("--source", tmp_path / "source", "--ref", tmp_path / "reference")
        output = ("-o", tmp_path / "my model.pt")
        return run("calibrate", *files, *output, "-m", model, "-b", 2, *arguments)

    return calibrate


def expected_length(model, line, **options):
    (result,) = beamcli.load(model).decode([line], beamcli.DecodeOptions(**options))
    return result.expected_length


@pytest.mark.slow
def test_the_command_that_it_gives_scores_what_it_reports(calibrate, run, transformer, tmp_path):
    report = json.loads(calibrate("-f", "json", "--prompt", "d ").out)
    held = tmp_path / "held"
    held.write_text("\n".join(SOURCES[3::4]))
    assert (report["tuning_lines"] + report["held_out_lines"]) == len(SOURCES)
    before = ["decode", "-m", transformer, "-b", 2, "--prompt", "d "]
    for name, command in (("before", before), ("after", shlex.split(report["command"])[1:])):
        outputs = run(*command, "--plain", held).out.splitlines()
        chrf = sacrebleu.corpus_chrf(outputs, [REFERENCES[3::4]]).score
        assert report[name]["chrf"] == pytest.approx(chrf)
        assert chrf > 0


@pytest.mark.slow
def test_the_new_archive_predicts_lengths_and_flags_still_win(calibrate, run, tmp_path):
    report = json.loads(calibrate("-f", "json").out)
    model = tmp_path / "my model.pt"
    facts = json.loads(run("info", model, "-f", "json").out)
    assert report["length"] == "predictor"
    assert facts["length_predictor"] is True
    assert facts["tuned"] == report["tuned"]
    assert facts["recommended"] == report["recommended"] | {"beam": 2}

    long, short = (expected_length(model, line, length_scale=1) for line in ("a a b a", "c d b c"))
    assert long > 1.5 * short
    scale = report["tuned"]["bp-norm"]["length_scale"]
    assert expected_length(model, "a a b a") == pytest.approx(scale * long)
    assert expected_length(model, "a a b a", length_ratio=2) == pytest.approx(0.85 * 2 * 5)


@pytest.mark.slow
def test_it_says_when_the_lines_cannot_be_trusted(calibrate, echo):
    assert "BLEU is near 0" in calibrate(model=echo, references=["é é"] * len(SOURCES)).err
    assert "so few lines" in calibrate(model=echo, references=SOURCES).err


def test_a_plain_model_gets_the_ratio(calibrate, echo, tmp_path):
    code, out, err = calibrate(model=echo)
    assert code == 0, err
    assert "needs a model that exports `encoder_states`" in out
    tuned_on = [line for line in range(len(SOURCES)) if line % 4 != 3]
    source, target = (
        sum(len(side[line].split()) + 1 for line in tuned_on) for side in (SOURCES, REFERENCES)
    )
    length = expected_length(tmp_path / "my model.pt", "a b", length_scale=1)
    assert length == pytest.approx(3 * target / source, abs=1e-3)


@pytest.mark.slow
def test_calibrating_again_replaces_the_predictor(calibrate, tmp_path):
    calibrate()
    first = (tmp_path / "my model.pt").rename(tmp_path / "first.pt")
    assert json.loads(calibrate("-f", "json", model=first, references=SOURCES).out)["length"] == (
        "ratio"
    )
    assert expected_length(tmp_path / "my model.pt", "a a b a", length_scale=1) == 5


@pytest.mark.parametrize(
    ("changes", "exit_code", "cause"),
    [
        ({"references": REFERENCES[:7]}, 2, f"has {len(SOURCES)} lines and"),
        ({"sources": SOURCES[:9], "references": SOURCES[:9]}, 2, "at least 40"),
        ({"sources": ["a " * 30, *SOURCES[1:]]}, 2, "line 1"),
        ({"sources": [*SOURCES[:5], "nan", *SOURCES[6:]]}, 3, "line 6"),
    ],
)
def test_a_failure_leaves_the_old_file(calibrate, echo, tmp_path, changes, exit_code, cause):
    (tmp_path / "my model.pt").write_text("old")
    code, out, err = calibrate(model=echo, **changes)
    assert code == exit_code, err
    assert out == ""
    assert cause in err
    assert (tmp_path / "my model.pt").read_text() == "old"


def test_it_overwrites_neither_the_model_nor_the_text(calibrate, transformer, tmp_path):
    assert "is also the model" in calibrate("-o", transformer).err
    assert "is also the reference" in calibrate("-o", tmp_path / "reference").err
