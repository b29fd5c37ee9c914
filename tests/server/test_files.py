"""A server reads its files once. A decoder alone notices when they change."""

import pytest

import beamcli
from beamcli import DecodeOptions
from tests.server.running import serving


@pytest.fixture
def decoder(echo):
    with beamcli.load(echo) as decoder:
        yield decoder


def output(client, **options):
    status, answer = client("/decode", {"sources": ["a b"], "options": options})
    assert status == 200, answer
    return answer["results"][0]["hypotheses"][0]["text"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "content", "changed"),
    [
        ("glossary", "a\tc\n", "a\td\n"),
        ("translation_memory", "a b\tc\n", "a b\td\n"),
        ("ban_file", "a\n", "b\n"),
        ("choices", "c\n", "d\n"),
    ],
)
def test_a_file_may_change_or_move(decoder, tmp_path, option, content, changed):
    (path := tmp_path / "file.tsv").write_text(content)
    defaults = DecodeOptions(**{option: path})
    with serving(decoder, defaults) as client:
        first = output(client)
        path.write_text(changed)
        assert output(client, beam=6) == output(client) == first != "a b"
        path.rename(tmp_path / "moved")
        assert output(client, beam=7) == output(client) == first
    path.write_text(changed)
    assert next(iter(decoder.decode(["a b"], defaults))).text != first


@pytest.mark.slow
def test_vectors_may_move(decoder, tmp_path):
    (path := tmp_path / "vectors.txt").write_text("a 1 0\nb 0 1\n")
    diverse = {"strategy": "diverse", "beam": 2, "groups": 2, "diversity": "embedding"}
    with serving(
        decoder, DecodeOptions(embeddings=f"{tmp_path}/./{path.name}", **diverse)
    ) as client:
        path.unlink()
        assert output(client, beam=4) == "a b"


def test_all_options_share_one_reading(decoder, tmp_path, monkeypatch):
    (path := tmp_path / "file.tsv").write_text("a\tc\n")
    with serving(decoder, DecodeOptions(glossary=path, translation_memory=path)) as client:
        monkeypatch.delattr("beamcli.io.inputs.InputFile.lines")
        assert all("c" in output(client, max_length=length) for length in range(5, 9))


def test_other_languages_are_read_from_the_file_as_it_was(decoder, tmp_path):
    texts = {"en": "a b", "de": "c", "fr": "d"}
    unit = "".join(f'<tuv xml:lang="{c}"><seg>{text}</seg></tuv>' for c, text in texts.items())
    (path := tmp_path / "memory.tmx").write_text(f"<tmx><body><tu>{unit}</tu></body></tmx>")
    defaults = DecodeOptions(
        translation_memory=path, source_lang="en", target_lang="de", prompt="translate: "
    )
    with serving(decoder, defaults) as client:
        path.unlink()
        assert (output(client), output(client, target_lang="fr")) == ("c", "d")
        _, refusal = client("/decode", {"sources": ["a"], "options": {"target_lang": "it"}})
        assert str(path) in refusal["error"]
