"""The repairs of speech, with a script in place of the model's searches."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

import beamcli
from beamcli.engine.interface import Outcome
from beamcli.io.voice import Piece
from beamcli.options import DecodeInput
from beamcli.pipeline.attempts import Task
from beamcli.pipeline.listener import REMEDIES, Listener
from beamcli.pipeline.repairs import repaired
from beamcli.results import Hypothesis
from tests.io.recordings import RATE
from tests.models.whisper import save_whisper

SAID = list(enumerate("abcdefghijklmnop"))  # a word in each second
SPANS = (10.0, 14.0), (20.0, 24.0), (30.0, 34.0), (40.0, 44.0)  # in the recording
FAULTY = {
    "omission": [*SAID[:5], *SAID[8:]],
    "hallucination": [*SAID[:6], *((5.5, word) for word in "vwxyz"), *SAID[6:]],
}


@pytest.fixture(scope="module")
def setting(tmp_path_factory):
    save_whisper(folder := tmp_path_factory.mktemp("listener") / "whisper")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BEAMCLI_CACHE", str(folder.with_name("cache")))
        decoder = beamcli.load(folder, device="cpu", threads=1)
    with decoder:
        yield decoder.pipeline.prepare(beamcli.DecodeOptions())._for_prompt("", False)


def outcome(setting, words, start, end):
    """Of the words between those seconds."""
    model, words = setting.model, [(at - start, word) for at, word in words if start <= at < end]
    tokens = [(at, token) for at, word in words for token in model.tokenizer.encode(f" {word}")]
    times, ids = zip(*tokens, (end - start - 0.1, model.metadata.end_id), strict=True)
    found = Hypothesis.of_tokens(-1.0, -len(ids), ids, [-1.0] * len(ids))
    times = tuple(pairwise([*times, end - start]))
    return Outcome([replace(found, text=model.targets.text(ids), token_times=times)], None)


def heard(setting, at_first, later, spans=SPANS, **steering):
    """-> the attempt, its words, and the seconds of each sound that was heard again"""
    piece = Piece(np.arange(16 * RATE) / RATE, spans)  # each sample tells its time
    given, sounds = DecodeInput("talk.wav", **steering), []
    listener = Listener(setting, given, piece, "en")
    rounds, answers = repaired(listener, Task(given), REMEDIES), None
    while True:
        try:
            asked = [source.media.samples for source in rounds.send(answers)]
        except StopIteration as done:
            return done.value, listener.words(done.value.hypotheses[0]), sounds[1:]
        asked = [(samples[0], samples[0] + len(samples) / RATE) for samples in asked]
        answers = [outcome(setting, later if sounds else at_first, *times) for times in asked]
        sounds += asked


@pytest.mark.parametrize("fault", FAULTY)
def test_only_the_stretch_with_the_fault_is_heard_again(setting, fault):
    attempt, words, sounds = heard(setting, FAULTY[fault], SAID)
    assert sounds == [(4, 8)]
    assert (+attempt.faults, attempt.repairs) == ({}, {fault})
    output = attempt.hypotheses[0]
    assert output.text.split() == [word for _, word in SAID]
    assert output.ids.index(setting.model.metadata.end_id) == output.length - 1
    assert output.logprob == -output.length
    assert [word.start for word in words] == [start + at for start, _ in SPANS for at in range(4)]


@pytest.mark.parametrize("word", ["zebra", "d.", "é", "猫"])
def test_the_words_beside_the_cuts_stay_whole(setting, word):
    said = [(at, word if at in (3, 4, 7, 8) else own) for at, own in SAID]
    attempt, _, sounds = heard(setting, [*said[:5], *said[8:]], said)
    assert sounds == [(4, 8)]
    assert attempt.hypotheses[0].text.split() == [word for _, word in said]


def test_two_faults_at_the_ends_are_both_repaired(setting):
    attempt, _, sounds = heard(setting, SAID[4:13], SAID)
    assert sounds == [(0, 4), (12, 16)]
    assert attempt.hypotheses[0].text.split() == [word for _, word in SAID]


def test_a_loop_is_heard_again_from_its_start(setting):
    loop = [(9 + count / 100, "xy"[count % 2]) for count in range(60)]
    attempt, _, sounds = heard(setting, [*SAID[:9], *loop], SAID)
    assert sounds == [(8, 12), (12, 16)]
    assert "loop" in attempt.repairs
    assert attempt.hypotheses[0].text.split() == [word for _, word in SAID]


def test_speech_without_pauses_is_cut_where_words_start(setting):
    attempt, _, sounds = heard(setting, [*SAID[:7], *SAID[10:]], SAID, spans=((0.0, 16.0),))
    assert sounds == [(5, 11)]
    assert attempt.hypotheses[0].text.split() == [word for _, word in SAID]


def test_the_first_output_stays_if_the_second_is_no_better(setting):
    other = [(at, word.upper()) for at, word in FAULTY["omission"]]
    attempt, _, sounds = heard(setting, FAULTY["omission"], other)
    assert (sounds, +attempt.faults, attempt.repairs) == ([(4, 8)], {"omission": 1}, set())
    assert attempt.hypotheses[0].text.split() == [word for _, word in FAULTY["omission"]]


@pytest.mark.parametrize(("words", "steering"), [(SAID, {}), (FAULTY["omission"], {"prefix": "a"})])
def test_a_faultless_or_steered_output_is_not_heard_again(setting, words, steering):
    assert heard(setting, words, SAID, **steering)[2] == []
