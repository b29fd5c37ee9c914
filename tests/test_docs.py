"""The Python examples in the docs run as written."""

import re
import runpy
from pathlib import Path

import pytest

from beamcli.models.locate import locate_archive
from beamcli.models.metadata import read_metadata, read_tokenizer

ROOT = Path(__file__).parents[1]


def run_example(page, folder):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    (folder / "example.py").write_text("\n".join(blocks), "utf-8")
    runpy.run_path(str(folder / "example.py"), run_name="__main__")


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_api_examples_translate(page, tmp_path, capsys):
    run_example(page, tmp_path)
    assert "Ich bin müde." in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
def test_the_own_model_example_makes_an_archive_that_decodes(tmp_path, monkeypatch, decode):
    sample = locate_archive("sample:en-de")
    (tmp_path / "spm.model").write_bytes(read_tokenizer(sample, read_metadata(sample)).data)
    monkeypatch.chdir(tmp_path)
    run_example("docs/models.md", tmp_path)
    code, out, _ = decode("Hello.\nHow are you today?\n", "-n", 2, model="mine.pt")
    assert (code, out.count("\n")) == (0, 4)
