"""What `decode` reads and writes. The echo model repeats its source."""

import json
import math

import pytest
import torch

from tests.toy_models import WORDS

CLEAN = "a é\n\nb c\n"


def records(out):
    return [json.loads(line, parse_constant=pytest.fail) for line in out.splitlines()]


def test_text_has_n_lines_for_each_input_line(decode):
    assert decode("a b\n\n \t\nc\n") == (0, "a b\n\n\nc\n", "")
    lines = decode("a b\n\nc\n", "-n", 3).out.splitlines()
    assert (len(lines), lines[0], lines[3:6], lines[6]) == (9, "a b", ["", "", ""], "c")


def test_no_input_gives_no_output(decode):
    assert decode("") == decode("\ufeff") == (0, "", "")


def test_jsonl_record(decode):
    logprob = pytest.approx(-math.log1p((len(WORDS) - 1) * math.exp(-12)), abs=2e-6)
    first, blank = records(decode("a\n\n", "-f", "jsonl", "--prompt", "b ").out)
    assert first == {
        "id": 0,
        "source": "a",
        "prompt": "b ",
        "vocabulary": blank["vocabulary"],
        "expected_length": None,
        "hypotheses": [
            {
                "text": "b a",
                "score": logprob,
                "logprob": pytest.approx(3 * logprob.expected, abs=2e-6),
                "length": 3,
                "finished": True,
                "ids": [4, 3, 1],
                "token_logprobs": [logprob] * 3,
                "group": 0,
            }
        ],
    }
    assert (blank["id"], blank.keys()) == (1, first.keys())
    assert [(hypothesis["text"], hypothesis["length"]) for hypothesis in blank["hypotheses"]] == [
        ("", 0)
    ]


def test_moses_has_four_fields_and_every_id(decode):
    out = decode("a ||| b\n\nnan\n", "-f", "moses", "--on-error", "skip").out
    rows = [line.split(" ||| ") for line in out.splitlines()]
    assert [row[:2] for row in rows] == [["0", "a &#124;&#124;&#124; b"], ["1", ""], ["2", ""]]
    name, logprob, *length = rows[0][2].split()
    assert (name, length) == ("logprob=", ["length=", "4"])
    assert float(rows[0][3]) == pytest.approx(float(logprob) / 4, abs=1e-6)


def test_bars_stay_in_text(decode):
    assert decode("a ||| b").out == "a ||| b\n"


@pytest.mark.parametrize("word", ["newline", "tab", "separator"])
def test_a_separator_from_the_model_becomes_a_space(decode, word):
    assert decode(f"a {word}\nb").out == "a x y\nb\n"
    assert decode(word, "-f", "moses").out.startswith("0 ||| x y ||| ")
    assert records(decode(word, "-f", "jsonl").out)[0]["hypotheses"][0]["text"] == "x y"


@pytest.mark.parametrize("inner", ["\u2028", "\x85", "\f", "\r"])
def test_only_a_newline_ends_a_line(decode, inner):
    (record,) = records(decode(f"a{inner}b\n", "-f", "jsonl").out)
    assert record["source"] == f"a{inner}b"


def test_a_file_with_carriage_returns_alone_gets_one_warning(decode):
    assert decode("a\rb\rc\nd\ra\n").err.count("carriage return") == 1


def test_an_unknown_token_is_counted_and_shown(decode):
    code, out, err = decode("a zzz b\n")
    assert code == 0, err
    assert out == "a b\n"
    assert "1 output had the unknown token" in err
    assert "a⁇ b" in decode("a zzz b\n", "-f", "pretty").out


def test_pretty_shows_markup_and_escapes_as_text(decode):
    source, first, second, _ = decode("[red] escape", "-f", "pretty", "-n", 2).out.splitlines()
    assert source == "1: [red] escape"
    assert first.split() == ["1.", "score", "-0.000", "logprob", "-0.00", "[red]", "\\x1b[2J"]
    assert second.split()[0] == "2."


@pytest.mark.parametrize(
    "saved",
    [CLEAN.replace("\n", "\r\n"), "\ufeff" + CLEAN, CLEAN[:-1], CLEAN.replace("é", "e\u0301")],
)
def test_a_file_as_editors_save_it_equals_the_clean_one(decode, saved):
    assert decode(saved, "-f", "jsonl") == decode(CLEAN, "-f", "jsonl")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "latin-1"])
def test_another_encoding_needs_its_flag(decode, encoding):
    code, out, err = decode(CLEAN.encode(encoding))
    assert code == 2, err
    assert out == ""
    assert "input.txt, line 1" in err
    assert "--encoding" in err
    assert decode(CLEAN.encode(encoding), "--encoding", encoding) == (0, CLEAN, "")


BAD_LINES = [
    (b"\xff", 2, "--encoding"),
    (b"a " * 20, 2, "21 tokens, but the model reads 20"),
    (b"a" * 100_001, 2, "100,000 characters"),
    (b"a nan", 3, "NaN"),
    (b"boom", 3, "it went boom"),
]
BAD_NAMES = ["bytes", "tokens", "characters", "nan", "raises"]


@pytest.mark.parametrize(("bad", "exit_code", "cause"), BAD_LINES, ids=BAD_NAMES)
def test_stop_writes_the_lines_before_the_bad_one(decode, bad, exit_code, cause):
    code, out, err = decode(b"a\nb c\n" + bad + b"\nd\n\xff\n", "--threads", 1)
    assert code == exit_code, err
    assert out == "a\nb c\n"
    assert err.count("\n") == 1, err
    assert "input.txt, line 3: " in err
    assert cause in err


@pytest.mark.parametrize(("bad", "exit_code", "cause"), BAD_LINES, ids=BAD_NAMES)
def test_skip_gives_a_blank_and_a_warning(decode, bad, exit_code, cause):
    content = b"a\n" + bad + b"\nd\n"
    code, out, err = decode(content, "--on-error", "skip", "--threads", 1)
    assert code == 0, err
    assert out == "a\n\nd\n"
    assert "line 2 skipped" in err
    _, skipped, _ = records(decode(content, "--on-error", "skip", "-f", "jsonl").out)
    assert skipped["hypotheses"] == []
    assert cause in skipped["error"]


def test_truncate_cuts_with_a_warning(decode):
    assert decode("a " * 19).err == ""
    code, out, err = decode("b\n" + "a " * 30, "--truncate", "-b", 1)
    assert code == 0, err
    assert out.split() == ["b"] + ["a"] * 19
    assert "line 2: cut" in err


def test_output_at_the_cap_is_flagged_and_counted(decode):
    code, out, err = decode("loop\na\nloop b\n", "-f", "jsonl", "-b", 1, "--no-repair")
    best = [record["hypotheses"][0] for record in records(out)]
    assert [(hypothesis["length"], hypothesis["finished"]) for hypothesis in best] == [
        (16, False),
        (2, True),
        (19, False),
    ]
    assert best[0]["token_logprobs"][-1] == pytest.approx(-12, abs=0.01)
    assert code == 0, err
    assert "2 outputs reached the length cap" in err
    assert decode("loop", "-b", 1, "--max-length", 3, "-q") == (0, "loop loop\n", "")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-b 0", "--beam"),
        ("-b 1025", "at most 1024"),
        ("-b 2 -n 3", "add -b 3"),
        ("--method dbs", "--strategy diverse"),
        ("--method best", "raw, length-norm, gnmt"),
        ("--method bp-norm --alpha 1", "belongs to --method length-norm"),
        ("--method raw --length-scale 1", "bp-norm and to --stop predicted"),
        ("--method bp-norm --reward 1", "belongs to --method word-reward or bounded-reward"),
        ("--method raw --beta 0", "belongs to --method gnmt"),
        ("--method gnmt --beta 0.2", "exports `attention`"),
        ("--method bp-norm --length predictor", "beamcli calibrate"),
        ("--prune -1", "--prune"),
        ("--method bp-norm --length ratio", "no length ratio"),
        ("--method bp-norm --length draft --length-ratio 1", "belongs to --length ratio"),
        ("--alpha nan", "--alpha"),
        ("--max-length 513", "at most 512"),
        ("--encoding hex", "--encoding"),
        ("--device tpu", "--device"),
        ("--threads 0", "--threads"),
        ("-f xml", "text, jsonl, moses, pretty"),
    ],
)
def test_bad_usage_gets_one_message_and_keeps_the_output_file(decode, tmp_path, arguments, cause):
    kept = tmp_path / "kept.txt"
    kept.write_text("earlier work")
    code, out, err = decode("a", "-o", kept, *arguments.split())
    assert code == 2, err
    assert out == ""
    assert err.count("\n") == 1, err
    assert kept.read_text() == "earlier work"
    assert cause in err


def test_cuda_without_a_gpu(decode, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    code, out, err = decode("a", "--device", "cuda")
    assert code == 2, err
    assert out == ""
    assert "use --device cpu" in err


def test_output_file(decode, tmp_path):
    assert decode("é\n", "-o", tmp_path / "out.txt") == (0, "", "")
    assert (tmp_path / "out.txt").read_bytes() == "é\n".encode()


def test_output_never_overwrites_the_input_or_the_model(decode, echo, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "input.txt")
    assert "also the input" in decode("a\n", "-o", tmp_path / "link").err
    assert (tmp_path / "input.txt").read_text() == "a\n"
    assert "also the model" in decode("a\n", "-o", echo).err


def test_a_missing_input(run, tmp_path):
    code, _, err = run("decode", tmp_path / "[b]none.txt")
    assert code == 2, err
    assert "[b]none.txt: No such file" in err


def test_the_model_can_come_from_the_environment(run, echo, monkeypatch):
    monkeypatch.setenv("BEAMCLI_MODEL", str(echo))
    assert json.loads(run("info", "-f", "json").out)["path"] == str(echo)


def test_info_table(run, transformer):
    rows = [line.split() for line in run("info", transformer).out.splitlines()]
    assert ["default", "method", "bp-norm"] in rows
    assert (
        "methods encode, step, step_beams, attention, encoder_states, embeddings, teacher_force"
        in map(" ".join, rows)
    )
    assert ["pad", "id", "0"] in rows


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "arguments", "ending"),
    [
        ("a b", [], "0 are empty and 5 mostly copy their source; try --prune 1.5"),
        ("a b", ["--prune", 1], "check --prompt, and that the model reads this language"),
        ("?", [], "5 are empty and 0 mostly copy their source; try --method bp-norm"),
    ],
)
def test_many_empty_or_copied_outputs_get_one_last_line(decode, line, arguments, ending):
    assert decode(f"{line}\n\n" * 5, *arguments).err.endswith(f"{ending}\n")
    assert "copy" not in decode(f"{line}\n" * 5 + "tab\n" * 50, *arguments).err
    assert decode(f"{line}\n" * 5, *arguments, "-q").err == ""
