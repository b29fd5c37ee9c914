import csv
import io
import json
import math
import unicodedata
from pathlib import Path

import pytest
import torch

import beamcli
from beamcli.engine.backend import Backend
from beamcli.engine.forcing import chunks
from tests import oracle
from tests.toy_models import END, PAD, random_transformer, save_toy, word_tokenizer

PAIRS = [("a b c", "b é"), ("", ""), ("d", ""), ("", "a"), ("b b é c a d", "a b c d a b c d a")]
SOURCES = "".join(f"{source}\n" for source, _ in PAIRS)
TARGETS = "".join(f"{target}\n" for _, target in PAIRS)
TSV = "".join(f"{source}\t{target}\n" for source, target in PAIRS)


def plainly(source, target):
    """Each token's log-probability, a step at a time."""
    model, encode = random_transformer(), word_tokenizer().encode
    ids = [*encode(target), END]
    after = oracle.model_after(model, [*encode(source), END], PAD)
    return [float(after(tuple(ids[:at]))[0][token]) for at, token in enumerate(ids)]


@pytest.fixture
def score(run, transformer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def score(content, *arguments, model=transformer, flag=(), **other_files):
        for name, data in {"input": content, **other_files}.items():
            Path(name).write_bytes(data.encode() if isinstance(data, str) else data)
            arguments += (f"--{name}", name) if name != "input" else (*flag, name)
        return run("score", *arguments, "-m", model)

    return score


def numbers(result):
    assert result.code == 0, result.err
    assert result.err == ""
    return [float(line) if line else None for line in result.out.splitlines()]


def records(result):
    assert result.code == 0, result.err
    return [json.loads(line) for line in result.out.splitlines()]


def test_totals_and_tokens_equal_the_plain_models(score):
    lines = score(TSV, "--per-token").out.splitlines()
    assert lines.pop(1) == ""
    for line, pair in zip(lines, PAIRS[:1] + PAIRS[2:], strict=True):
        total, *tokens = map(float, line.split())
        assert [total, *tokens] == pytest.approx([sum(plainly(*pair)), *plainly(*pair)], abs=1e-4)


@pytest.mark.slow_except("<lambda>0")
@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: unicodedata.normalize("NFD", text).removesuffix("\n").encode(),
    ],
)
def test_each_form_of_input_gives_the_same_however_it_is_saved(score, save):
    moses = "".join(f"{n} ||| {text} ||| F0= -1 ||| -1\n" for n, (_, text) in enumerate(PAIRS))
    jsonl = "".join(
        json.dumps({"source": source, "hypotheses": [{"text": text}]}, ensure_ascii=False) + "\n"
        for source, text in PAIRS
    )
    clean = pytest.approx(numbers(score(TSV)), abs=1e-4)  # batches differ, and so rounding
    assert numbers(score(save(TSV))) == clean
    assert numbers(score(save(jsonl))) == clean
    assert numbers(score(save(TARGETS), flag=["--target"], source=save(SOURCES))) == clean
    assert numbers(score(save(moses), flag=["--n-best-file"], source=save(SOURCES))) == clean


@pytest.mark.slow_except("search0-method0-True", "search4-method4-True")
@pytest.mark.parametrize("one_pass", [True, False])
@pytest.mark.parametrize(
    ("search", "method"),
    [
        ([], ["--method", "bp-norm"]),
        (["--max-length", 3], ["--method", "gnmt"]),
        (["--strategy", "diverse"], ["--method", "bounded-reward", "--length", "draft"]),
        (["--strategy", "sample", "--top-k", 9, "--seed", 1], ["--method", "word-reward"]),
        (["--sibling-penalty", 1, "--prompt", "d d "], ["--method", "length-norm"]),
    ],
)
def test_it_reproduces_what_decode_found(
    score, decode, transformer, monkeypatch, one_pass, search, method
):
    if not one_pass:
        monkeypatch.delattr(type(random_transformer()), "teacher_force")
    text = SOURCES + "a " * 30
    decoded = decode(
        text, "-n", 4, "-f", "jsonl", "--truncate", *search, *method, model=transformer
    )
    scored = records(score(decoded.out, "-f", "jsonl", *method))
    for before, after in zip(records(decoded), scored, strict=True):
        for old, new in zip(before.pop("hypotheses"), after.pop("hypotheses"), strict=True):
            for name in ("score", "logprob", "token_logprobs"):
                assert new.pop(name) == pytest.approx(old.pop(name), abs=1e-3)
            assert new == old
        for key in "warnings", "repairs":  # they are about the search
            before.pop(key, None)
        assert after == before


def test_a_plain_torchscript_model_is_scored_step_by_step():
    decoder = beamcli.load("sample:zh-en", device="cpu")
    decoded = list(decoder.decode(["我很累。", "", "车站在哪里"], beamcli.DecodeOptions(n_best=3)))
    for old, new in zip(decoded, decoder.score(decoded), strict=True):
        logprobs = [hypothesis.logprob for hypothesis in old.hypotheses]
        assert [hypothesis.logprob for hypothesis in new.hypotheses] == pytest.approx(
            logprobs, abs=1e-3
        )


def test_a_source_is_encoded_once_for_a_list_of_many_chunks(transformer, monkeypatch):
    monkeypatch.setattr("beamcli.engine.forcing.chunks", lambda sizes, _: chunks(sizes, 5))
    encode, sizes = Backend.encode, []
    monkeypatch.setattr(
        Backend, "encode", lambda b, s, *r: sizes.append(len(s)) or encode(b, s, *r)
    )
    targets = ["a", "b c d a b c", "", "é é"]
    (result,) = beamcli.load(transformer, device="cpu").score([("a b", iter(targets))])
    assert sizes == [1]
    expected = [sum(plainly("a b", target)) for target in targets]
    assert [hypothesis.logprob for hypothesis in result.hypotheses] == pytest.approx(
        expected, abs=1e-4
    )


def test_reranking_keeps_each_entrys_other_fields(score):
    texts = ["a b c d a b", "b", "c a"]
    moses = "".join(
        f"0 ||| {t} ||| 0-{n} ||| F0= -{n} ||| -9 ||| 1-1\n" for n, t in enumerate(texts)
    )
    given = {"flag": ["--n-best-file"], "source": "a b\n"}
    ranked = sorted(texts, key=lambda text: -sum(plainly("a b", text)))
    assert ranked != texts
    out = score(moses, "--rerank", **given).out
    for line, text in zip(out.splitlines(), ranked, strict=True):
        n = texts.index(text)
        assert line.startswith(f"0 ||| {text} ||| 0-{n} ||| F0= -{n} logprob= ")
        assert line.endswith(" ||| 1-1")
    assert score(out, "--rerank", **given).out == out
    assert score(moses, "--rerank", "-f", "text", **given).out == f"{ranked[0]}\n"


def test_moses_lists_may_span_windows_and_come_in_any_order(score):
    moses = "".join(f"{n} ||| a ||| F0= -1 ||| -1\n" * 700 for n in (1, 0))
    found = records(score(moses, "-f", "jsonl", flag=["--n-best-file"], source="a\nb\n"))
    assert [(record["source"], len(record["hypotheses"])) for record in found] == [
        ("b", 700),
        ("a", 700),
    ]


def test_the_summary_is_the_corpus_perplexity(score):
    tokens = [logprob for pair in PAIRS if any(pair) for logprob in plainly(*pair)]
    (report,) = records(score(TSV, "--summary", "-f", "json"))
    assert report["perplexity"] == pytest.approx(math.exp(-sum(tokens) / len(tokens)), rel=1e-4)
    assert (report["lines"], report["targets"], report["tokens"]) == (5, 4, len(tokens))
    assert {"beamcli", "model", "dtype", "options"} <= report["signature"].keys()
    for name in ("table", "csv", "markdown"):
        assert report["signature"]["model"] in score(TSV, "--summary", "-f", name).out


def test_text_stays_text_in_csv(score):
    (row,) = csv.DictReader(io.StringIO(score('=1+1\t@a,"b"\rc\n', "-f", "csv").out))
    assert row["source"] == "'=1+1"
    assert row["target"] == '\'@a,"b" c'
    assert float(row["score"]) < 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"a b", "has no tab"),
        (b"a\tb\tc", "has 2 tabs"),
        (b"a\t\xe9", "--encoding"),
        (b"a " * 30 + b"\tb", "its source: 31 tokens"),
        (b"a\t" + b"b " * 600, "its target: 601 tokens"),
    ],
)
def test_a_bad_line_stops_the_run_or_is_skipped(score, line, message):
    content, good = b"a\tb\n" + line + b"\na\tb\n", score("a\tb").out
    code, out, err = score(content)
    assert code == 2, err
    assert out == good
    assert "input, line 2: " in err
    assert message in err
    code, out, err = score(content, "--on-error", "skip")
    assert code == 0, err
    assert out.split("\n")[1] == ""
    assert len(out.split()) == 2
    assert "line 2 skipped" in err


def test_a_cut_target_is_marked(score):
    result = score("a\t" + "b " * 600, "--truncate", "-f", "jsonl")
    ((record,), warning) = records(result), result.err
    assert record["hypotheses"][0]["length"] == 512
    assert record["truncated"] is True
    assert "line 1: cut" in warning


@pytest.mark.parametrize(
    ("targets", "sources", "message"),
    [
        ("a\nb\n", "a\n", "input, line 2: source ends before this line"),
        ("a\n", "a\n\nb\n", "source, line 3: input ends before this line"),
    ],
)
def test_files_of_unequal_length_are_refused(score, targets, sources, message):
    code, out, err = score(targets, "--on-error", "skip", flag=["--target"], source=sources)
    assert code == 2, err
    assert out.count("\n") == 1, out
    assert message in err


@pytest.mark.parametrize(
    ("change", "of_hypothesis", "message"),
    [
        ({"vocabulary": "0000"}, {}, "another vocabulary"),
        ({}, {"ids": [999, 1]}, "another vocabulary"),
        ({}, {"text": "b"}, "do not spell its text"),
    ],
)
def test_ids_that_do_not_fit_need_by_text(score, change, of_hypothesis, message):
    (record,) = records(score("a\ta", "-f", "jsonl"))
    record["hypotheses"][0] |= of_hypothesis
    line = json.dumps(record | change)
    code, _, err = score(line)
    assert code == 2, err
    assert "line 1" in err
    assert message in err
    assert score(line, "--by-text") == score(f"a\t{record['hypotheses'][0]['text']}")


def test_a_line_that_decode_skipped_stays_skipped(score, decode, transformer):
    decoded = decode(b"\xff\na\n", "--on-error", "skip", "-f", "jsonl", model=transformer).out
    first, second = records(score(decoded, "-f", "jsonl"))
    assert first["hypotheses"] == []
    assert "error" in first
    assert len(second["hypotheses"]) == 1


def test_a_models_failure_names_its_line(score, echo):
    code, out, err = score("a\ta\nnan\ta\n", model=echo)
    assert code == 3, err
    assert out.count("\n") == 1, out
    assert "line 2: the model returned NaN" in err


def test_the_pad_id_changes_nothing(score, tmp_path):
    other = save_toy(tmp_path / "other.pt", random_transformer(), pad_id=5)
    scores = [list(map(float, r.out.split())) for r in (score(TSV), score(TSV, model=other))]
    torch.testing.assert_close(*scores, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--method", "adaptive-reward"], "steps of a beam"),
        (["--reward", 1], "--reward belongs to"),
        (["--rerank"], "--rerank needs lists"),
        (["-n", 1], "needs --rerank"),
        (["--max-perplexity", 9], "needs --summary"),
        (["-f", "json"], "--format without --summary"),
        (["--input-format", "moses"], "give them with --source"),
        (["-o", "input"], "is also the input"),
    ],
)
def test_what_cannot_be_used_is_refused(score, arguments, message):
    code, out, err = score(TSV, *arguments)
    assert code == 2, err
    assert out == ""
    assert message in err


def test_a_search_before_changes_no_score():
    decoder, pairs = beamcli.load(device="cpu"), [("I am tired.", "Ich bin ein Hund.")]
    (before,) = decoder.score(pairs)
    list(decoder.decode(["Hello."]))
    (after,) = decoder.score(pairs)
    assert after.hypotheses[0].logprob == pytest.approx(before.hypotheses[0].logprob, abs=1e-4)


def test_rounding_does_not_add_up_over_long_outputs():
    decoder = beamcli.load(device="cpu")
    options = beamcli.DecodeOptions(
        method="word-reward", reward=9, stop="never", max_length=100, n_best=5
    )
    (decoded,) = decoder.decode(["I know that Tom is not alone."], options)
    (scored,) = decoder.score([decoded])
    assert sum(hypothesis.length for hypothesis in scored.hypotheses) > 400
    for old, new in zip(decoded.hypotheses, scored.hypotheses, strict=True):
        assert new.logprob == pytest.approx(old.logprob, abs=3e-4)
