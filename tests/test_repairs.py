"""Each remedy, on the sample model or on one whose faults are known."""

import json
import re
from itertools import permutations

import pytest
import tokenizers
import torch
from torch import nn

import beamcli
from beamcli import DecodeOptions
from tests.toy_models import WORDS

LONG = "the dogs sleep here, and the cats eat there"
FILLERS = ["hier", "dort", "und", "die", "rote", "alte", "Tom", "sagt", "meint", "ruhen"]
# By source: its outputs, each with its probability
OUTPUTS = {
    "save changes": {"Änderungen speichern": 0.9, "änderungen speichern": 1e-3},
    "save {it} changes": {},
    "save Tom changes.": {"Tom Änderungen speichern.": 0.9, "Tom änderungen speichern.": 1e-3},
    "cheap oil": {"billiges Öl": 0.9, "billiges öl": 1e-3, "billiges äl": 1e-6},
    "one l oil": {"ein l Öl": 0.9, "ein l öl": 1e-3, "ein l äl": 1e-6},
    "pip install numpy": {"pip install numpy": 0.4, "pip hier numpy": 0.39},
    "red apples": {"rote Äpfel": 0.9, "rote Apfel": 1e-3},
    "dogs sleep here": {"dogs sleep here": 0.4, "Hunde schlafen hier": 0.35, "Hunde ruhen": 0.2},
    "Tom: the dogs sleep here": {
        "Tom sagt: the dogs sleep here": 0.4,
        "Tom meint: die Hunde schlafen": 0.3,
        "Tom meint: die Hunde ruhen": 0.2,
    },
    "the dogs eat": {"gutes Hotel": 0.012}
    | {f"die Hunde essen {a} {b}": 0.01 for a, b in permutations(FILLERS, 2)},
    "old ovens": {"alte Öfen": 0.9, "alte öfen": 1e-3, "alte äfen": 5e-4},
    "cats eat there": {"cats eat there": 0.9, "Katzen essen dort": 1e-3},
    "Hunde schlafen hier": {"Hunde schlafen hier": 0.4, "gutes Hotel": 0.3, "gutes Essen": 0.2},
    ".": {"gutes Hotel": 0.5, "gutes Essen": 0.4},
    LONG: {"Hunde": 0.9},
    "the dogs sleep here,": {"die Hunde schlafen hier.": 0.9},
    "and the cats eat there": {"und die Katzen essen dort": 0.9},
    "here and there": {"hier dort " * 40: 0.9, "hier und dort": 1e-4},
}
TEXT = " ".join(" ".join([source, *outputs]) for source, outputs in OUTPUTS.items())
PIECES = ["<pad>", "</s>", "<unk>", "▁", "nderungen", "pfel"]
PIECES += sorted({f"▁{word}" for word in re.findall(r"\b[A-Za-z]+\b", TEXT)})
PIECES += sorted(set(TEXT + TEXT.upper()) - set("ÄÖ {}"))
TOKENIZER = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0) for piece in PIECES], 2))
TOKENIZER.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
TOKENIZER.decoder = tokenizers.decoders.Metaspace()


class Scripted(nn.Module):
    """It writes each listed output with its probability, and anything else hardly ever."""

    def forward(self, source, target):
        logits = torch.full([*target.shape, len(PIECES)], 1e-14)
        for row, (read, written) in enumerate(zip(source.tolist(), target.tolist(), strict=True)):
            text = TOKENIZER.decode([token for token in read if token > 1]).removeprefix("to ")
            for output, probability in OUTPUTS.get(text, {}).items():
                ids = [*TOKENIZER.encode(output).ids, 1]
                for at in range(min(len(ids), len(written))):
                    if ids[:at] == written[1 : at + 1]:
                        logits[row, at, ids[at]] += probability
        return logits.log()


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    TOKENIZER.save(str(path := tmp_path_factory.mktemp("scripted") / "tokenizer.json"))
    with beamcli.load(Scripted(), tokenizer=path, start_id=0, threads=1) as decoder:

        def result(line, **options):
            options = DecodeOptions(prompt="to ", target_lang="de", method="raw", **options)
            return next(decoder.decode([line], options))

        yield result


@pytest.fixture(scope="module")
def sample():
    with beamcli.load(device="cpu", threads=1) as decoder:
        yield lambda line, **options: next(decoder.decode([line], DecodeOptions(**options)))


@pytest.mark.parametrize(
    ("line", "code", "text"),
    [
        ("save changes", "unknown-output", "Änderungen speichern"),
        ("save {it} changes", "unknown-output", "{it} Änderungen speichern"),
        ("cheap oil", "unknown-output", "billiges Öl"),
        ("one l oil", "unknown-output", "ein l Öl"),
        ("dogs sleep here", "copy", "Hunde schlafen hier"),
        ("Tom: the dogs sleep here", "copy", "Tom meint: die Hunde schlafen"),
        (LONG, "short", "die Hunde schlafen hier, und die Katzen essen dort"),
    ],
)
def test_a_fault_is_repaired_and_recorded(scripted, line, code, text):
    result = scripted(line)
    assert (result.text, result.warnings) == (text, ())
    assert code in result.repairs
    assert scripted(line, n_best=3).text == text
    for options in {"plain": True}, {"repair": False}:
        unrepaired = scripted(line, **options)
        assert unrepaired.text != text
        assert unrepaired.repairs == ()
        assert code in unrepaired.warnings or "{" in line


@pytest.mark.parametrize(
    ("line", "text"), [("red apples", "rote Apfel"), ("old ovens", "alte Öfen")]
)
def test_a_doubtful_letter_is_still_a_warning(scripted, line, text):
    result = scripted(line)
    assert (result.text, result.warnings, result.repairs) == (text, ("unknown-output",), ())


@pytest.mark.parametrize("line", ["Hunde schlafen hier", "cats eat there", "pip install numpy"])
def test_a_copy_gives_way_to_no_stock_phrase_and_no_unlikely_text(scripted, line):
    result = scripted(line)
    assert (result.text, result.warnings, result.repairs) == (line, ("copy",), ())


def test_a_stock_phrase_gives_way_to_a_translation(scripted):
    assert scripted("the dogs eat", plain=True).text == "gutes Hotel"
    result = scripted("the dogs eat")
    assert result.text.startswith("die Hunde essen")
    assert result.repairs == ("hallucination",)


def test_a_repaired_list_stays_full(scripted):
    texts = [found.text for found in scripted("dogs sleep here", n_best=3).hypotheses]
    assert texts == ["Hunde schlafen hier", "Hunde ruhen", "dogs sleep here"]


def test_a_loop_is_repaired_but_a_sample_is_left_as_it_fell(scripted):
    repaired = scripted("here and there", beam=1)
    assert "loop" in repaired.repairs
    assert repaired.text.count("hier dort") <= 2
    options = {"strategy": "sample", "seed": 1, "beam": 1}
    result = scripted("here and there", **options)
    assert result == scripted("here and there", plain=True, **options)
    assert "loop" in result.warnings


def test_a_loop_is_repaired_outside_a_translation_too(decode):
    record = json.loads(decode("loop\n", "-f", "jsonl", "-b", 1).out)
    assert record["repairs"] == ["loop", "capped"]
    assert "warnings" not in record


class OnlyLoop(beamcli.HardRule):
    def forbidden(self, step):
        return torch.arange(len(WORDS)) != WORDS.index("loop")


def test_a_repair_that_finds_no_output_leaves_the_first(echo):
    with beamcli.load(echo, threads=1) as decoder:
        (result,) = decoder.decode(["loop"], DecodeOptions(beam=1, rule=[OnlyLoop()]))
    assert result.text.startswith("loop loop loop loop")
    assert result.warnings == ("loop", "capped")


@pytest.mark.parametrize(
    ("line", "number"),
    [
        ("The company earned 3.5 billion dollars.", r"3[.,]5 Milliarden"),
        ("It costs 1,050.75 dollars.", r"1,050\.75|1\.050,75"),
        ("The total is 12,005.50 euros.", r"12,005\.50|12\.005,50"),
        ("I have 347 books and 1,200 stamps.", r"347 .* 1[.,]200"),
        ("Call 555-0123 or 1-800-555-0199.", r"555-0123 .* 1-800-555-0199"),
    ],
)
def test_a_number_keeps_its_value(sample, line, number):
    result, plain = sample(line), sample(line, plain=True)
    assert re.search(number, result.text)
    assert (result.repairs, result.warnings) == (("number",), ())
    assert "number" in plain.warnings
    assert not re.search(number, plain.text)


def test_the_notes_name_a_number_that_is_still_lost(decode):
    line = "I am tired.\nIt costs 1,050.75 dollars.\n"
    err = decode(line, "--no-repair", model="sample:en-de").err
    assert "1 output lost or changed a number" in err
    assert "line 2" in err
