"""Every file that users supply, in every way that they save it."""

import json
import re
import unicodedata

import pytest

SOURCES = "a é b c\né d\n"
RECORDS = '{"source": "é a", "terms": ["é"], "page": 1}\n{"source": "b"}\n'
LISTS = '{"id": 0, "source": "é", "hypotheses": [{"text": "é"}, {"text": "a é"}]}\n'
MOSES = "0 ||| a é b c ||| F0= -1 ||| -1\n0 ||| é ||| F0= -2 ||| -2\n1 ||| é d ||| F0= -1 ||| -1\n"
SWEEP = "sweep-beam s --ref r --beams 1 --methods raw -f json"
# By kind: a command, and the content of the `file` that it reads.
CASES = {
    "sources": ("decode file -f jsonl", SOURCES),
    "steered sources": ("decode file --input-format jsonl -f jsonl", RECORDS),
    "references": (SWEEP.replace("--ref r", "--ref file"), SOURCES),
    "pairs": ("score file -f jsonl", "a é\ta é\né\tb\n"),
    "targets": ("score --source s --target file -f jsonl", SOURCES),
    "JSON lists": ("score file -f jsonl", LISTS),
    "Moses lists": ("score --source s --n-best-file file -f jsonl", MOSES),
    "measured lists": ("diversity-stats file --ref r -f json", MOSES),
    "glossary": ("decode s --glossary file", "é\ta a\nd\té\n"),
    "bans": ("decode s --ban-file file", "b\né\n"),
    "choices": ("decode s --choices file", "a é b c\né d\n"),
    "memory": ("decode s --translation-memory file", "é d\tb é\n"),
    "config": ("decode s --config file", 'beam = 2\nprefix = "é"\n'),
}
HARMLESS = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: f"\ufeff{text}",
    "no final newline": lambda text: text.removesuffix("\n"),
    "decomposed": lambda text: unicodedata.normalize("NFD", text),
}


@pytest.fixture(params=CASES)
def attempt(request, run, echo, tmp_path, monkeypatch):
    command, content = CASES[request.param]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BEAMCLI_MODEL", str(echo))

    def attempt(save=str, encoding="utf-8", declared=None):
        (tmp_path / "file").write_bytes(save(content).encode(encoding))
        for name in "sr":
            (tmp_path / name).write_text(SOURCES, declared or "utf-8")
        done = run(*command.split(), *(["--encoding", declared] if declared else []))
        if command.startswith("sweep-beam") and done.code == 0:
            return done._replace(out=json.loads(done.out)["rows"][0]["chrf"])
        return done

    return attempt


@pytest.mark.slow_except("Moses lists", "references", "config")
def test_an_editors_habits_change_nothing(attempt):
    clean = attempt()
    assert clean.code == 0, clean.err
    assert {name: attempt(save) for name, save in HARMLESS.items()} == dict.fromkeys(
        HARMLESS, clean
    )


@pytest.mark.slow_except("JSON lists-utf-16", "config-utf-16")
@pytest.mark.parametrize("encoding", ["utf-16", "utf-32", "utf-8-sig"])
def test_a_byte_order_mark_states_the_encoding(attempt, encoding):
    assert attempt(encoding=encoding) == attempt(encoding=encoding, declared="cp1252") == attempt()


@pytest.mark.slow_except("measured lists", "targets")
def test_the_flag_is_for_the_input_alone(attempt, request):
    refused, flagged = attempt(encoding="cp1252"), attempt(encoding="cp1252", declared="cp1252")
    assert refused.code == 2, refused.err
    if request.node.callspec.id in ("glossary", "bans", "choices", "memory", "config"):
        assert refused == flagged
        assert re.search("file.*save the file as UTF-8", refused.err)
        assert attempt(declared="cp1252") == attempt()
    else:
        assert "--encoding" in refused.err
        assert flagged == attempt()


def test_a_config_in_utf8_serves_a_corpus_in_another_encoding(decode, tmp_path):
    (tmp_path / "config").write_text('prefix = "é"', "utf-8")
    flags = "--config", tmp_path / "config", "--encoding", "utf-16"
    assert decode("a b\n".encode("utf-16"), *flags).out == "é b\n"
