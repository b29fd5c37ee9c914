import pytest

from tests.toy_models import WORDS


@pytest.fixture
def words(tmp_path):
    path = tmp_path / "words.txt"
    names = ["<pad>", "</s>", "<unk>", "a", "b", "c", "d", "<s>", *map(str, range(8, len(WORDS)))]
    path.write_bytes(("\ufeff" + "\r\n".join(names) + "\r\n\r\n").encode())
    return path
