"""Word alignment and its uses, on a model whose attention is known."""

import json
import re

import numpy as np
import pytest
import tokenizers
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import Tensor, nn

import beamcli
from beamcli import DecodeOptions, ScoreOptions
from beamcli.pipeline.aligning import _WORDS as NAMES
from beamcli.pipeline.aligning import Aligner
from beamcli.pipeline.term_places import place_of_rival
from beamcli.text.alignment import Attention, links

WORDS = {"small": "kleine", "cats": "Katzen", "chase": "jagen", "black": "schwarze"}
WORDS |= {"birds": "Vögel", "while": "derweil", "horses": "Pferde", "sleep": "schlafen"}
PIECES = ["<pad>", "</s>", "<unk>", "▁", ".", ","]
PIECES += [f"▁{word}" for word in (*WORDS, *WORDS.values(), *NAMES, "gutes", "Hotel")]
TWINS = [PIECES.index(f"▁{WORDS[p[1:]]}") if p[1:] in WORDS else i for i, p in enumerate(PIECES)]
LINE, GERMAN = "small cats chase black birds", "Vögel schwarze jagen Katzen kleine"


class Reverser(nn.Module):
    """It translates word by word from the end, and attends to the twin of its last token."""

    def __init__(self):
        super().__init__()
        self.twins = torch.tensor(TWINS)

    def encode(self, source: Tensor, mask: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        return [self.twins[source], mask], [source[:, 0]]

    def step(
        self, tokens: Tensor, position: Tensor, memory: list[Tensor], state: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        place = memory[1].sum(1) - 2 - position
        word = memory[0].gather(1, place.clamp(min=0)[:, None])[:, 0].masked_fill(place < 0, 1)
        return 20.0 * nn.functional.one_hot(word, len(self.twins)), [tokens]

    def attention(self, memory: list[Tensor], state: list[Tensor]) -> Tensor:
        scores = 20.0 * (memory[0] == state[0][:, None]) + 10.0 * (memory[0] == 1)
        return scores.masked_fill(~memory[1], -1e9).softmax(1)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reverser")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram([(p, -1.0) for p in PIECES], 2))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    tokenizer.decoder = tokenizers.decoders.Metaspace()
    tokenizer.save(str(folder / "tokenizer.json"))
    path = folder / "toy-en-de.pt"
    beamcli.export(Reverser(), path, tokenizer=folder / "tokenizer.json", start_id=0)
    return path


@pytest.fixture(scope="module")
def decoder(archive):
    with beamcli.load(archive, threads=1) as decoder:
        yield decoder


def translated(decoder, line, **options):
    return next(decoder.decode([line], DecodeOptions(target_lang="de", beam=1, **options)))


def test_every_format_has_the_links(decode, run, archive, tmp_path):
    def printed(name):
        return decode(f"{LINE}\n\n", "--align", "-b", 1, "-f", name, model=archive).out

    pairs = "0-4 1-3 2-2 3-1 4-0"
    assert printed("text") == f"{GERMAN} ||| {pairs}\n ||| \n"
    assert printed("moses").splitlines()[0].split(" ||| ")[4] == pairs
    assert "birds→Vögel  black→schwarze" in printed("pretty")
    records = [json.loads(line)["hypotheses"][0] for line in printed("jsonl").splitlines()]
    assert [record["alignment"] for record in records] == [[[i, 4 - i] for i in range(5)], []]
    (tmp_path / "pairs").write_text("black cats\tKatzen  und schwarze\n")
    assert run("score", tmp_path / "pairs", "-m", archive, "--align").out.endswith("\t0-2 1-0\n")


def test_links_count_the_words_of_the_whole_line_in_decode_and_score(decoder):
    line = "https://a.org/cats \t small {the_name} cats\tblack <i>birds</i>"
    result = translated(decoder, line, align=True)
    read, written = line.split(), result.text.split()
    assert [(read[i], written[j]) for i, j in result.hypotheses[0].alignment] == [
        ("https://a.org/cats", "https://a.org/cats"),
        ("small", "kleine"),
        ("{the_name}", "{the_name}"),
        ("cats", "Katzen"),
        ("black", "schwarze"),
        ("<i>birds</i>", "<i>Vögel</i>"),
    ]
    (scored,) = decoder.score([result], ScoreOptions(align=True))
    assert scored.hypotheses[0].alignment == result.hypotheses[0].alignment


def test_tags_go_around_the_linked_words(decoder):
    result = translated(decoder, "<b>small <i>cats</i></b> chase [black birds](x)")
    assert result.text == "[Vögel schwarze](x) jagen <b><i>Katzen</i> kleine</b>"


@pytest.mark.parametrize(
    ("target", "codes"),
    [
        ("kleine Katzen jagen Vögel, derweil schwarze Pferde schlafen.", ()),
        ("Katzen jagen Vögel, derweil schwarze Pferde schlafen.", ()),
        ("kleine Katzen jagen Vögel.", ("omission",)),
        ("gutes Hotel.", ("hallucination",)),
    ],
)
def test_a_lost_clause_and_an_invented_text_get_warnings(decoder, target, codes):
    pair = "small cats chase birds, while black horses sleep.", target
    (result,) = decoder.score([pair], ScoreOptions(align=True, target_lang="de"))
    assert result.warnings == codes


def test_the_heads_are_chosen_once(decode, archive, monkeypatch):
    first = decode("small cats\n", "--align", model=archive)
    monkeypatch.setattr(Aligner, "_chosen_heads", None)
    assert decode("small cats\n", "--align", model=archive) == first


def test_what_cannot_be_aligned_is_refused(decode):
    assert "needs an `attention` method" in decode("a\n", "--align").err
    done = decode("Hi.\n", "--align", "--input-format", "markdown", model="sample:en-de")
    assert "no room for alignments" in done.err


@pytest.mark.parametrize(("line", "term"), [("The dog is sleeping.", "Garten"), ("Go!", "Haus")])
def test_a_term_stays_inside_its_sentence(decode, line, term):
    text = decode(f"{line}\n", "--term", term, model="sample:en-de").out
    assert re.fullmatch(rf"[^.!]*{term}[^.!]*[.!]\n", text)


def test_a_late_term_finds_the_word_that_it_is_to_replace():
    source, output = ["My", " bag", "."], ["Meine", " Ta", "sche", ".", " Ranzen"]
    assert place_of_rival(Attention(np.eye(3)[[0, 1, 1, 2, 1]], source, output), range(4, 5)) == 1
    assert (
        place_of_rival(Attention(np.eye(3)[[0, 1, 1, 2, 2]], source, output), range(4, 5)) is None
    )


@given(st.lists(st.text("ab é", max_size=3), max_size=6), st.text("ab <é", max_size=12))
def test_links_name_only_words_that_exist(pieces, text):
    found = links([Attention(np.eye(len(pieces)), pieces, pieces)], "".join(pieces), text)
    assert all(i < len("".join(pieces).split()) and j < len(text.split()) for i, j in found)
