import struct
import unicodedata

import pytest

from beamcli.errors import InputError
from beamcli.io.word_vectors import token_vectors
from beamcli.store.locate import open_archive
from tests.toy_models import WORDS, word_tokenizer

CLEAN = "3 2\nunused 9 9\né 0.5 -2\na 1 0\n"
BINARY = b"2 2\n" + "é ".encode() + struct.pack("<2f", 0.5, -2) + b"\na " + struct.pack("<2f", 1, 0)


def read(tmp_path, content, name="vectors.txt", tokenizer=None):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return token_vectors(tmp_path / name, tokenizer or word_tokenizer()).tolist()


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (CLEAN, "clean.txt"),
        (CLEAN.partition("\n")[2], "glove.txt"),
        (CLEAN.replace("\n", " \r\n") + "\r\n", "windows.txt"),
        ("\ufeff" + unicodedata.normalize("NFD", CLEAN).strip(), "edited.txt"),
        (CLEAN.replace(" ", "\t"), "tabs.txt"),
        (BINARY, "vectors.bin"),
    ],
)
def test_each_way_to_save_vectors_gives_the_same(tmp_path, content, name):
    known = {"a": [1, 0], "é": [0.5, -2]}
    assert read(tmp_path, content, name) == [known.get(word, [0, 0]) for word in WORDS]


def test_a_piece_takes_its_words_vector(tmp_path):
    tokenizer = open_archive("sample:en-de").tokenizer
    table = read(tmp_path, "ich 1 1\nbin 2 2\n▁bin 3 3\n", tokenizer=tokenizer)
    assert [table[token] for token in tokenizer.encode("Ich bin müde")] == [[1, 1], [3, 3], [0, 0]]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("a 1 2\nb 1\n", "v.txt", "line 2: expected a word and 2 numbers, but found 1"),
        ("a 1 2\nb 1,5 2\n", "v.txt", "line 2: .*1,5"),
        ("a 1 nan\n", "v.txt", "line 1: has a value that is NaN"),
        ("3 2\na 1 2\n", "v.txt", "promises 3 words, but it has 1"),
        ("other 1 2\n", "v.txt", "has none of this model's tokens"),
        ("1 99999\n", "v.txt", "1 to 4096 numbers"),
        (BINARY, "v.txt", r"must end in \.bin"),
        (BINARY[:-1], "v.bin", "cut short or damaged at word 2 of 2"),
        (b"\xba\x16O/" * 50, "v.bin", "not word2vec's binary format"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, content, name, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(tmp_path, content, name)
