import gc
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch

import beamcli
from beamcli import DecodeOptions
from beamcli.engine.batch import Batch
from tests import oracle
from tests.toy_models import END, PAD, EchoModel, random_transformer, save_toy, word_tokenizer


def only(decoder, line, **options):
    (result,) = decoder.decode([line], DecodeOptions(plain=True, **options))
    return result


def test_an_endless_input_is_decoded_lazily(echo):
    results = beamcli.load(echo).decode(itertools.cycle(["a\n", "b c\r\n"]))
    assert [result.text for result in itertools.islice(results, 3)] == ["a", "b c", "a"]


def test_threads_serve_every_call_until_the_decoder_is_closed(echo, job_threads):
    decoder = beamcli.load(echo, threads=1)
    assert only(decoder, "a").text == "a"
    (thread,) = job_threads()
    assert only(decoder, "b").text == "b"
    assert job_threads() == [thread]
    decoder.close()
    assert not job_threads()
    assert only(decoder, "c").text == "c"
    (thread,) = job_threads()
    del decoder
    gc.collect()
    thread.join(30)
    assert not job_threads()


def test_closing_the_results_ends_the_work(echo, monkeypatch):
    decoder, searched, search = beamcli.load(echo, threads=1), [], Batch.search
    closed = threading.Event()

    def counted(batch, *arguments):
        searched.append(batch)
        assert len(searched) == 1 or closed.wait(30)
        return search(batch, *arguments)

    monkeypatch.setattr(Batch, "search", counted)
    windows, options = [["a"], ["b"] * 50], DecodeOptions(batch_size=1)
    results = decoder.decode_windows(windows, options, read_ahead=True)
    assert next(results)[0].text == "a"
    results.close()
    closed.set()
    decoder.close()
    assert len(searched) <= 2


def test_options_are_prepared_once_and_again_when_their_file_changes(echo, tmp_path):
    decoder, bans = beamcli.load(echo), tmp_path / "bans"
    bans.write_text("a\n")
    first, second = (decoder.pipeline.prepare(DecodeOptions(ban_file=bans)) for _ in range(2))
    assert first is second
    assert "a" not in only(decoder, "a b", ban_file=bans).text
    bans.write_text("c\nd\n")
    assert only(decoder, "a b", ban_file=bans).text == "a b"


def test_ids_and_order_hold_across_windows(echo):
    decoder = beamcli.load(echo, device="cpu", threads=3)
    lines = [" ".join("abcd"[index % 4] * (index % 7)) for index in range(decoder.window_size + 9)]
    results = decoder.decode(lines, DecodeOptions(method="raw"))
    assert [(result.id, result.text) for result in results] == list(enumerate(lines))


def test_bad_options_raise_at_the_call(echo):
    with pytest.raises(beamcli.UsageError, match="--alpha"):
        beamcli.load(echo).decode([], DecodeOptions(method="raw", alpha=1))


def test_a_string_is_not_taken_for_its_characters(echo):
    with pytest.raises(TypeError, match="list"):
        beamcli.load(echo).decode("a b")
    with pytest.raises(TypeError, match="list"):
        list(beamcli.load(echo).decode_windows(["a b"]))


@pytest.mark.parametrize("prune", [None, 0.7])
@pytest.mark.parametrize(
    ("method", "stop"),
    {
        "raw": "exact",
        "length-norm": "beam",
        "gnmt": "beam",
        "word-reward": "beam",
        "bounded-reward": "exact",
        "adaptive-reward": "exact",
        "bp-norm": "predicted",
    }.items(),
)
def test_the_whole_path_equals_the_plain_search(transformer, method, stop, prune):
    model, lines = random_transformer(), ["a b", "d"]
    options = DecodeOptions(plain=True, beam=3, n_best=2, method=method, prune=prune)
    for result in beamcli.load(transformer, device="cpu", threads=1).decode(lines, options):
        source = [*word_tokenizer().encode(result.source), END]
        entries, end_steps = oracle.plain_search(
            oracle.model_after(model, source, start_id=PAD),
            oracle.Rule(method, expected=0.85 * 1.5 * len(source)),
            beam=3,
            n_best=2,
            stop=stop,
            prune=prune,
            cap=3 * len(source) + 10,
            end_id=END,
            forbidden=[PAD],
        )
        assert list(result.end_steps) == end_steps[:3]
        assert [hypothesis.ids for hypothesis in result.hypotheses] == [
            entry.ids for entry in entries
        ]
        scores = [entry.score for entry in entries]
        assert [hypothesis.score for hypothesis in result.hypotheses] == pytest.approx(
            scores, abs=1e-4
        )


@pytest.mark.slow_except("options3")
@pytest.mark.parametrize(
    "options",
    [{}, {"batch_size": 1}, {"length": "draft"}, {"beam": 1}, {"method": "gnmt", "prune": 1}],
)
def test_a_short_line_is_the_same_alone_and_beside_a_long_one(transformer, options):
    decoder = beamcli.load(transformer, device="cpu", threads=1)
    (alone,) = only(decoder, "c", **options).hypotheses
    _, beside, _ = decoder.decode(
        ["a b c d " * 4, "c", "b d " * 8], DecodeOptions(plain=True, **options)
    )
    assert beside.hypotheses[0].ids == alone.ids
    assert beside.hypotheses[0].score == pytest.approx(alone.score, abs=1e-4)


@pytest.mark.parametrize(
    ("line", "options", "expected"),
    [
        ("a b c", {}, 0.9 * 4),
        ("a b c", {"length_scale": 0.5, "prompt": "d d "}, 0.5 * 6),
        ("loop", {}, 0),
        ("a b c", {"length_ratio": 2}, 0.85 * 2 * 4),
        ("a b c", {"length_ratio": 2, "length_scale": 1, "prompt": "d d "}, 2 * 4),
    ],
)
def test_expected_length(echo, line, options, expected):
    result = only(beamcli.load(echo), line, method="bp-norm", **options)
    assert result.expected_length == pytest.approx(expected)


def test_the_default_method_follows_the_archive(echo, transformer):
    assert only(beamcli.load(echo), "a").expected_length is None
    assert only(beamcli.load(transformer), "a").expected_length == pytest.approx(0.85 * 1.5 * 2)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_stays_near_float32(dtype):
    wide, narrow = (
        only(beamcli.load(dtype=name), "Where is the station?").hypotheses[0]
        for name in ("float32", dtype)
    )
    assert narrow.ids == wide.ids
    assert 0 < abs(wide.logprob - narrow.logprob) < 0.2


def test_the_callers_thread_count_is_left_alone(echo):
    before = torch.get_num_threads()
    only(beamcli.load(echo, threads=before + 1), "a")
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.get_num_threads).result() == before


def test_option_types(echo):
    assert only(beamcli.load(echo), "a", beam=numpy.int64(3)).text == "a"
    for name in ("beam", "n_best", "on_error"):
        with pytest.raises(beamcli.UsageError, match="cannot be None"):
            DecodeOptions(**{name: None})


def test_a_tuned_value_replaces_a_default_and_a_flag_replaces_both(echo, tmp_path):
    tuned = save_toy(tmp_path / "tuned.pt", EchoModel(), tuned={"word-reward": {"reward": 0.25}})
    for model, flag, reward in [(echo, None, 1), (tuned, None, 0.25), (tuned, 0.5, 0.5)]:
        options = beamcli.DecodeOptions(beam=1, method="word-reward", reward=flag)
        (result,) = beamcli.load(model).decode(["a b"], options)
        assert result.hypotheses[0].score == pytest.approx(3 * reward, abs=1e-2)
