"""Vectors for a model's tokens, from a word2vec file."""

from collections.abc import Iterator
from functools import lru_cache
from io import BufferedReader
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from beamcli.errors import InputError
from beamcli.io.lines import composed, read_lines
from beamcli.text.tidying import MAX_LINE_CHARACTERS, NOT_TEXT_ADVICE
from beamcli.text.tokenizers import Tokenizer

MAX_WIDTH = 4096
_MAX_WORD_BYTES = 1000
_MAX_VALUE = 1e9  # squares and sums must stay within float32
_NOT_UTF8 = "is not UTF-8 text; a binary file's name must end in .bin"
Table = NDArray[np.float32]
Entries = Iterator[tuple[int, str, str | bytes]]  # a line's number, its word and its vector


def token_vectors(path: Path, tokenizer: Tokenizer) -> Table:
    """[V,D]. A token takes the vector of its piece, else its text, else that in lower case."""
    try:
        return _token_vectors(path, path.stat().st_mtime_ns, tokenizer)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except InputError as error:
        problem = str(error).replace(NOT_TEXT_ADVICE, _NOT_UTF8)
        raise InputError(f"{path}{': ' if error.line is None else ', '}{problem}") from None


@lru_cache(maxsize=1)  # a sweep asks once for each cell
def _token_vectors(path: Path, modified: int, tokenizer: Tokenizer) -> Table:
    spellings = [
        (piece, text, text.lower())
        for token, piece in enumerate(tokenizer.pieces())
        for text in [tokenizer.decode([token]).strip()]
    ]
    wanted, found = set(chain(*spellings)), dict[str, Table]()
    with path.open("rb") as stream:
        read = _binary_entries if path.suffix.lower() == ".bin" else _text_entries
        for number, word, values in read(stream):
            if (word := composed(word)) in wanted and word not in found:
                found[word] = _vector(values, number)
    if not found:
        raise InputError("has none of this model's tokens; is it for the output's language?")
    missing = np.zeros_like(next(iter(found.values())))
    return np.stack([next((found[s] for s in forms if s in found), missing) for forms in spellings])


def _vector(values: str | bytes, number: int) -> Table:
    try:
        if isinstance(values, bytes):
            vector = np.frombuffer(values, "<f4")
        else:
            vector = np.array(values.split(), np.float64)
    except ValueError as error:
        raise InputError(f"{error}; expected a word, then its numbers", number) from None
    if not (abs(vector) <= _MAX_VALUE).all():
        raise InputError(f"has a value that is NaN or beyond {_MAX_VALUE:g}", number)
    return vector.astype(np.float32)


def _header(line: str) -> tuple[int, int] | None:
    """The number of words and their width."""
    fields = line.split()
    if len(fields) == 2 and all(field.isdecimal() and len(field) < 12 for field in fields):
        return int(fields[0]), _checked_width(int(fields[1]))
    return None


def _checked_width(width: int) -> int:
    if not 1 <= width <= MAX_WIDTH:
        raise InputError(f"a vector must have 1 to {MAX_WIDTH} numbers, not {width}", 1)
    return width


def _text_entries(stream: BufferedReader) -> Entries:
    """GloVe's files are the same without the header."""
    promised, width, count = None, 0, 0
    for number, text in read_lines(stream, "utf-8", MAX_LINE_CHARACTERS):
        line = text.replace("\t", " ").strip(" ")
        if not line:
            continue
        if not width and (header := _header(line)):
            promised, width = header
            continue
        word, _, values = line.partition(" ")  # only a plain space: a word may be another kind
        numbers = len(values.split())
        width = width or _checked_width(numbers)
        if numbers != width:
            raise InputError(f"expected a word and {width} numbers, but found {numbers}", number)
        count += 1
        yield number, word, values
    if promised not in (None, count):
        raise InputError(f"its first line promises {promised} words, but it has {count}")


def _binary_entries(stream: BufferedReader) -> Entries:
    header = _header(stream.readline(100).decode("latin-1"))
    if header is None:
        raise InputError("is not word2vec's binary format; of fastText's files, use the .vec")
    count, width = header
    for number in range(2, count + 2):
        word = bytearray()
        while (byte := stream.read(1)) not in b" " and len(word) < _MAX_WORD_BYTES:
            word += byte
        values = stream.read(4 * width)
        if byte != b" " or len(values) < 4 * width:
            raise InputError(f"is cut short or damaged at word {number - 1} of {count}")
        # word2vec cuts long words, even within a character.
        yield number, word.lstrip(b"\n").decode(errors="replace"), values
