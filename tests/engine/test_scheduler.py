"""Sentences join and leave a running step, and none of them notices."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import beamcli
from beamcli import DecodeInput, DecodeOptions
from beamcli.engine.interface import Priority
from beamcli.models.compiled import CompiledStepper

LINES = [
    *("I am tired.", "Hi!", "Where is the station?", "Hello {name}, you have %d new messages."),
    "My brother has not bought a new house, because he does not have enough money.",
    DecodeInput("The dog is sleeping.", terms=["Garten"]),
    DecodeInput("Good morning.", prefix="Hallo"),
]
OPTIONS = [
    DecodeOptions(),
    DecodeOptions(beam=1),
    DecodeOptions(beam=8, n_best=3, method="raw", prune=3),
    DecodeOptions(ban=["müde", "ist"], no_repeat_ngram=2, min_length=6),
    DecodeOptions(strategy="diverse", beam=6, groups=3, n_best=6),
    DecodeOptions(length="draft", stop_text=[","]),
    DecodeOptions(strategy="sample", seed=1),
]


@pytest.fixture(scope="module")
def decoder():
    with beamcli.load(device="cpu", threads=2) as decoder:
        yield decoder


@pytest.fixture(scope="module")
def alone():
    with beamcli.load(device="cpu", threads=1) as decoder:
        return [[next(decoder.decode([line], each)) for line in LINES] for each in OPTIONS]


@pytest.fixture
def steps(monkeypatch):
    """The positions of each step's rows."""
    seen, step = [], CompiledStepper.step

    def watched(stepper, rows):
        seen.append(list(rows.positions.values()))
        return step(stepper, rows)

    monkeypatch.setattr(CompiledStepper, "step", watched)
    return seen


places = st.lists(st.integers(0, len(LINES) - 1), min_size=1, max_size=40)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, len(OPTIONS) - 1), places), min_size=1, max_size=6))
def test_arrival_order_and_neighbours_change_no_bit(decoder, alone, callers):
    def call(caller):
        kind, lines = caller
        return list(decoder.decode([LINES[line] for line in lines], OPTIONS[kind]))

    with ThreadPoolExecutor(len(callers)) as pool:
        for (kind, lines), results in zip(callers, pool.map(call, callers), strict=True):
            assert [r.hypotheses for r in results] == [alone[kind][at].hypotheses for at in lines]


def test_waiting_sentences_take_the_rows_that_others_have_freed(steps):
    with beamcli.load(device="cpu", threads=1) as decoder:
        lines = [f"Tom has {count} {'very ' * (count % 4)}old books." for count in range(60)]
        list(decoder.decode(lines, DecodeOptions(beam=1, batch_size=10, plain=True)))
    assert max(map(len, steps)) == 10
    assert any(0 in positions and max(positions) > 3 for positions in steps)


def test_an_urgent_line_overtakes_a_long_job_and_shares_no_step_with_it(steps):
    with beamcli.load(device="cpu", threads=1) as decoder:
        pipeline, options = decoder.pipeline, DecodeOptions(beam=2, plain=True)
        front_end, abandoned = pipeline.prepare(options), Event()
        sources = front_end.read(LINES[4], 0).sources * 2000
        job = pipeline.scheduler.submit(front_end.plan, sources, abandoned, Priority.USUAL)
        job[0].result()
        first = len(steps)
        assert next(decoder.decode(["I am tired."], options)).text == "Ich bin müde."
        assert not job[-1].done()
        assert [0] in steps[first:]
        abandoned.set()
    assert all(answer.done() for answer in job)


def test_a_sentence_that_fails_in_a_shared_step_fails_alone(decoder):
    pipeline = decoder.pipeline
    front_end = pipeline.prepare(DecodeOptions(plain=True))
    (good,) = front_end.read("I am tired.", 0).sources
    bad = type(good)([10**9], 1)
    answers = pipeline.scheduler.submit(front_end.plan, [good, bad] * 9, Event(), Priority.USUAL)
    assert ["embeddings" in str(answer.result()) for answer in answers] == [False, True] * 9


def test_closing_beside_other_callers_loses_no_line(alone):
    decoder = beamcli.load(device="cpu", threads=2)
    with ThreadPoolExecutor(4) as pool:
        answers = [pool.submit(lambda: next(decoder.decode(LINES[:1]))) for _ in range(60)]
        while not answers[-1].done():
            decoder.close()
    assert all(answer.result() == alone[0][0] for answer in answers)


def test_an_abandoned_search_frees_its_caches_at_once():
    def steppers():
        return sum(type(each) is CompiledStepper for each in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = steppers()
        with beamcli.load(device="cpu", threads=1) as decoder:
            results = decoder.decode_windows([LINES[:1], LINES[:5] * 99], read_ahead=True)
            next(results)
            results.close()
        assert steppers() == before
    finally:
        gc.enable()


@pytest.mark.slow
def test_the_second_run_of_a_built_in_model_imports_no_torch(tmp_path):
    program = """import sys, beamcli
decoder, lines = beamcli.load(device="cpu"), ["Hi {name}! It costs 1,050.75 dollars."]
results = list(decoder.decode(lines))
list(decoder.decode(lines, beamcli.DecodeOptions(strategy="diverse", ban=["Es"])))
print(results[0].text, len(list(decoder.score(results))), "torch" in sys.modules)"""
    first, second = (subprocess.check_output([sys.executable, "-c", program]) for _ in range(2))
    assert second.endswith(b"False\n")
    assert first == second.replace(b"False", b"True")


def test_a_damaged_or_unusable_cache_changes_no_result(alone, tmp_path, monkeypatch):
    def check():
        with beamcli.load(device="cpu") as decoder:
            assert next(decoder.decode(LINES)) == alone[0][0]

    check()
    (path,) = (tmp_path / "cache").glob("*.packed")
    whole = path.read_bytes()
    for damaged in b"", whole[:-9], whole[99:]:
        path.write_bytes(damaged)
        check()
        assert path.read_bytes() == whole
    path.write_bytes(whole[:999] + bytes(10**6) + whole[999 + 10**6 :])
    beamcli.info(check=True)
    check()
    monkeypatch.setenv("BEAMCLI_CACHE", str(path))  # which is no folder
    check()
