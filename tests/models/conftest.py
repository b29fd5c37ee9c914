import shutil
from functools import cache

import pytest

from tests.toy_models import WORDS


@pytest.fixture
def words(tmp_path):
    path = tmp_path / "words.txt"
    names = ["<pad>", "</s>", "<unk>", "a", "b", "c", "d", "<s>", *map(str, range(8, len(WORDS)))]
    path.write_bytes(("\ufeff" + "\r\n".join(names) + "\r\n\r\n").encode())
    return path


@pytest.fixture(scope="session")
def _original(tmp_path_factory):
    from tests.models.published import publish  # it imports transformers

    root = tmp_path_factory.mktemp("originals")
    return cache(lambda name: publish(name, root / name))


@pytest.fixture
def layout(_original, tmp_path):
    """Gives a copy of a published layout, which the test may alter."""
    return lambda name, place=None: shutil.copytree(_original(name), tmp_path / (place or name))
