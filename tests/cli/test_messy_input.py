"""Glossaries, records, lists and references as people really have them."""

import bz2
import gzip
import json
import lzma
from dataclasses import fields

import pytest

import beamcli
from beamcli.cli.progress import ProgressBar
from tests.toy_models import EchoModel, save_toy


@pytest.fixture
def file(tmp_path):
    def file(name, text):
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return file


@pytest.mark.parametrize("beam", [1, 4])
def test_either_target_of_a_glossary_meets_it(decode, file, beam):
    flags = "--glossary", file("glossary", "a\tb c\na\td\n"), "-b", beam
    assert decode("a b c\na d\n", *flags) == (0, "a b c\na d\n", "")
    forced = decode("a\n", *flags, "-n", beam).out.splitlines()
    assert all("b c" in text or "d" in text for text in filter(None, forced)), forced


def test_an_entry_that_cannot_be_written_is_reported_on_loading(decode, file):
    glossary = file("glossary", "a\tb\nc\tzzz\n")
    for text in ("d\n", "c\n"):
        code, out, err = decode(text, "--glossary", glossary)
        assert (code, out) == (0, text), err
        assert err.count("glossary, line 2 is ignored: the term 'zzz'") == 1, err


def test_a_glossary_ignores_the_part_that_was_cut(decode, file):
    flags = "--truncate", "--glossary", file("glossary", "b\td\n")
    assert "d" not in decode("a " * 25 + "b\n", *flags).out
    assert "d" in decode("b " + "a " * 25 + "\n", *flags).out


def test_a_line_has_its_own_prompt_and_other_options_get_a_warning(decode):
    lines = [{"prompt": "c "}, {}, {"ban": ["a"], "n-best": 2}, {"prompt": "", "hypotheses": []}]
    text = "".join(json.dumps({"source": "a", **line}) + "\n" for line in lines)
    _, out, err = decode(text, "--input-format", "jsonl", "--prompt", "b ", "-f", "jsonl")
    records = list(map(json.loads, out.splitlines()))
    assert [record["hypotheses"][0]["text"] for record in records] == ["c a", "b a", "b a", "b a"]
    assert [record["prompt"] for record in records] == ["c ", "b ", "b ", "b "]
    ban, n_best = err.splitlines()
    assert 'line 3 has the key "ban", which is only copied; --ban sets it' in ban
    assert "--n-best" in n_best


@pytest.mark.parametrize(("name", "packer"), [("gzip", gzip), ("xz", lzma), ("bzip2", bz2)])
def test_compressed_input_is_named(decode, name, packer):
    code, _, err = decode(packer.compress(b"a b\n"))
    assert code == 2, err
    assert f"is {name} data" in err
    assert "--encoding" not in err


@pytest.mark.parametrize("line", ["0||| a b ||| d: 0 lm: -2.5 ||| -3", "0|||a b|||F0= -3|||-3"])
def test_a_moses_list_needs_no_spaces_around_its_bars(run, file, line):
    clean, tight = (
        file(name, f"{text}\n") for name, text in [("a", "0 ||| a b ||| ||| -3"), ("b", line)]
    )
    assert beamcli.diversity_stats(tight).record()["outputs"] == 1
    assert (
        beamcli.diversity_stats(tight).record()["distinct"]
        == beamcli.diversity_stats(clean).record()["distinct"]
    )


@pytest.mark.parametrize(
    "line",
    [
        "sweep-beam SOURCE --ref REFERENCE --beams 1 --methods raw -f json",
        "score --source SOURCE --target REFERENCE",
        "score --source REFERENCE --target SOURCE",
        "diversity-stats SOURCE -n 1 --ref REFERENCE -f json",
    ],
)
def test_blank_lines_at_a_references_end_change_nothing(run, echo, file, line):
    def output(ending):
        paths = {
            "SOURCE": file("source", "a b\nc\n"),
            "REFERENCE": file("ref", f"a b\nd\n{ending}"),
        }
        model = [] if line.startswith("diversity") else ["-m", echo]
        code, out, _ = run(*(paths.get(word, word) for word in line.split()), *model)
        return code, out.partition('"sentences_per_second"')[0]

    assert output("\n \r\n") == output("")
    assert output("")[0] == 0
    assert output("\nd\n")[0] == 2


@pytest.mark.parametrize("kind", [beamcli.DecodeOptions, beamcli.Gates, beamcli.DecodeJob])
def test_an_option_of_the_wrong_type_is_a_usage_error(kind):
    for entry in fields(kind):
        if entry.metadata and not entry.metadata["flag"].takes_objects:
            with pytest.raises(beamcli.UsageError):
                kind(**{entry.name: object()})
    with pytest.raises(beamcli.UsageError, match="prefix must be text, not 5"):
        beamcli.DecodeOptions(prefix=5)


def test_the_default_beam_grows_to_hold_the_list(decode):
    assert decode("a b\n", "-n", 10) == decode("a b\n", "-n", 10, "-b", 10)
    assert "add -b 10" in decode("a b\n", "-n", 10, "-b", 5).err
    assert beamcli.DecodeOptions(n_best=7, strategy="diverse", groups=4).beam == 8


def test_pretty_wraps_at_spaces_under_its_text(decode, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    _, first, second, *_ = decode("[red] " * 8, "-f", "pretty").out.splitlines()
    assert second.index("[red]") == first.index("[red]")
    assert max(len(first), len(second)) <= 60
    assert set(second.split()) == {"[red]"}


def test_a_long_label_leaves_room_for_the_bar(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    with ProgressBar(True) as bar:
        for done in 0, 100:
            bar.update("3/12 --method bp-norm --strategy diverse " * 2 + "-b 20", done, 200)
        with bar._bar.console.capture() as capture:
            bar._bar.console.print(bar._bar.get_renderable())
    for part in "3/12", "-b 20", "━━━", "100/200 lines", ":--":
        assert part in capture.get()


def test_a_paraphrase_is_not_told_to_prune(decode, tmp_path):
    model = save_toy(tmp_path / "paraphraser.pt", EchoModel(), prompt="zzz ")
    err = decode("a b c\n" * 5, model=model).err
    assert "other wordings with --strategy diverse" in err
    assert "--prune" not in err
    assert "copy" not in decode("a b c\n" * 5, "--prompt", "d ", model=model).err
