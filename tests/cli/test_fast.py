import json

import pytest

import beamcli
from beamcli.engine import backend, machine

LINES = [
    "I am tired.",
    "She bought a new car yesterday, although she has no money and cannot drive.",
    "Where is the station?",
    "Go.",
]
TEXT = "".join(f"{line}\n" for line in LINES)


def signature_and_row(run, tmp_path, *arguments):
    (tmp_path / "in.txt").write_text("Go.\n")
    flags = "--beams", 2, "--methods", "raw", "-f", "json"
    report = json.loads(run("sweep-beam", tmp_path / "in.txt", *flags, *arguments).out)
    return report["signature"]["dtype"], report["rows"][0]["prune"]


@pytest.mark.slow
def test_fast_is_int8_with_the_models_own_pruning(decode):
    def printed(*arguments):
        return decode(TEXT, "-f", "jsonl", "-n", 5, *arguments, model="sample:en-de")

    assert printed("--fast") == printed("--dtype", "int8", "--prune", 2.5) != printed()
    assert printed("--fast", "--prune", "off", "--dtype", "float32") == printed()
    done = printed("--fast", "--strategy", "sample")
    assert done.code == 0, done.err


def test_a_sweep_means_the_same_by_fast(run, tmp_path, echo):
    assert signature_and_row(run, tmp_path, "--fast") == ("int8", 2.5)
    assert signature_and_row(run, tmp_path, "--fast", "--prune", "off") == ("int8", None)
    assert signature_and_row(run, tmp_path, "--fast", "-m", echo) == ("float32", 1.0)


def test_int8_is_refused_for_a_model_with_its_own_code(decode):
    code, out, err = decode("a\n", "--dtype", "int8")
    assert code == 2, err
    assert out == ""
    assert "code of its own" in err


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_line_has_the_same_bits_in_any_batch_and_on_any_threads(dtype):
    def hypotheses(lines, threads):
        decoder = beamcli.load(device="cpu", dtype=dtype, threads=threads)
        results = decoder.decode(lines, beamcli.DecodeOptions(n_best=5, method="length-norm"))
        return [result.hypotheses for result in results]

    assert hypotheses(LINES, 1) == [hypotheses([line], 2)[0] for line in LINES]


def test_the_kernels_agree_with_plain_torch(monkeypatch):
    def logprobs(results):
        return [value for result in results for value in result.hypotheses[0].token_logprobs]

    native = list(beamcli.load(device="cpu").decode(LINES))
    int8 = list(beamcli.load(device="cpu", dtype="int8").score(native))
    for module in (machine, backend):
        monkeypatch.setattr(module, "cpu_library", lambda: None)
    plain = list(beamcli.load(device="cpu", dtype="fastest").decode(LINES))
    assert [result.text for result in native] == [result.text for result in plain]
    assert logprobs(native) == pytest.approx(logprobs(plain), abs=2e-5)
    assert logprobs(int8) == pytest.approx(logprobs(plain), abs=0.05)
    with pytest.raises(beamcli.UsageError, match="install beamcli again"):
        beamcli.load(device="cpu", dtype="int8")


def test_reading_ahead_loses_no_window_before_a_failure(echo):
    def windows():
        yield from (["a"], ["b"])
        raise OSError("unreadable")

    answers = beamcli.load(echo).decode_windows(windows(), read_ahead=True)
    assert [next(answers)[0].text for _ in range(2)] == ["a", "b"]
    with pytest.raises(OSError, match="unreadable"):
        next(answers)
