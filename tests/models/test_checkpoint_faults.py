"""What checkpoints hold in practice: stale tensors, added tokens, or no tokenizer."""

import json
import shutil

import pytest
import torch
import transformers

import beamcli
from beamcli.store.locate import open_archive
from beamcli.text.tokenizers import TOKENIZERS
from tests.models.checkpoints import make_checkpoint
from tests.models.published import (
    BART_TABLES,
    NLLB_CODES,
    SPM,
    T5_TABLES,
    languages,
    noise,
    read,
    take_weights,
    write,
    write_weights,
)

FAMILIES = ["opus-mt", "nllb", "m2m100", "mbart-50", "bart", "t5", "mt5"]
ADDED = ["{", "}", "Ö", "<sep>", "<sep>2"]
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:Recommended. pip install sacremoses"),
]


def hash_of(folder, tokenizer=None):
    return open_archive(str(folder), tokenizer and str(tokenizer)).hash


def source_ids(decoder, name, line):
    options = beamcli.DecodeOptions(**languages(name))
    return decoder.pipeline.model.source_encoder(options).encode(line, 1).ids


def tables_of(name):
    """The names of its tied table, the true one first."""
    return {"bart": T5_TABLES, "t5": T5_TABLES, "mt5": T5_TABLES[:3]}.get(name, BART_TABLES)


@pytest.mark.parametrize("name", FAMILIES)
def test_stale_copies_of_a_tied_table_are_ignored_with_a_warning(layout, name, run):
    folder, (true, *copies) = layout(name), tables_of(name)
    expected, weights = hash_of(folder), take_weights(folder)
    stale = {copy: noise(*weights[true].shape) for copy in copies}
    write_weights(folder, weights | stale, "pytorch_model.bin")
    warning = run("info", folder).err
    assert all(copy.removeprefix("model.") in warning for copy in copies), warning
    assert hash_of(folder) == expected, "a stale copy was used"


@pytest.mark.slow_except("t5", "mt5")
@pytest.mark.parametrize("name", FAMILIES)
def test_a_tied_table_may_be_stored_under_any_of_its_names(layout, name):
    folder, tables = layout(name), tables_of(name)
    expected, weights = hash_of(folder), take_weights(folder)
    others = {key: weight for key, weight in weights.items() if key not in tables}
    for kept in tables:
        write_weights(folder, others | {kept: weights[tables[0]]}, "model.safetensors")
        assert hash_of(folder) == expected, kept


def test_a_stale_output_layer_beside_two_vocabularies(tmp_path):
    make_checkpoint("marian, two vocabularies", folder := tmp_path / "marian")
    expected, weights = hash_of(folder), take_weights(folder)
    stale = torch.zeros_like(weights.get("lm_head.weight", weights.get(BART_TABLES[2])))
    write_weights(folder, weights | {"lm_head.weight": stale}, "pytorch_model.bin")
    assert hash_of(folder) == expected, "the stale layer was used"


@pytest.mark.parametrize("name", ["opus-mt", "nllb", "t5"])
def test_an_output_layer_that_the_config_unties_is_used(layout, name):
    weights = take_weights(folder := layout(name))
    output = noise(*weights[tables_of(name)[0]].shape)
    write_weights(folder, weights | {"lm_head.weight": output}, "pytorch_model.bin")
    write(folder, config=read(folder, "config") | {"tie_word_embeddings": False})
    found = open_archive(str(folder)).load_module().state_dict()["output.weight"]
    assert torch.equal(found[: len(output)], output), "the embedding was used"


@pytest.mark.parametrize("name", ["opus-mt", "opus-mt-tc-big", "nllb", "m2m100", "mbart-50"])
def test_curly_punctuation_that_the_vocabulary_lacks_is_read_as_plain(layout, name):
    decoder = beamcli.load(layout(name), device="cpu")
    curly = "It\u2019s John\u2019s \u2013 isn\u2019t it? \u201cHello,\u201d"
    plain = "It's John's - isn't it? \"Hello,\""
    ids = source_ids(decoder, name, curly)
    assert ids == source_ids(decoder, name, plain), curly
    assert decoder.unknown_id not in ids, ids
    (result,) = decoder.decode([curly], beamcli.DecodeOptions(max_length=3, **languages(name)))
    assert result.source == curly, "the record must hold the line as it was given"
    assert "unknown-source" not in result.warnings, result.warnings


def test_punctuation_that_the_vocabulary_has_is_kept(layout):
    decoder = beamcli.load(layout("mt5"), device="cpu")
    assert source_ids(decoder, "mt5", "It\u2019s") != source_ids(decoder, "mt5", "It's"), "changed"


def add_tokens(folder, name, file="added_tokens", gap=0, ids=None):
    """As after `add_tokens`, `resize_token_embeddings` and saving a slow tokenizer. -> their ids"""
    size = open_archive(str(folder)).tokenizer.size
    ids = ids or {text: token for token, text in enumerate(ADDED, size + gap)}
    listed = dict(ids)
    if name == "nllb":
        first = size - len(NLLB_CODES) - 1
        listed |= {text: token for token, text in enumerate([*NLLB_CODES, "<mask>"], first)}
    (folder / "tokenizer.json").unlink(missing_ok=True)
    if file == "added_tokens":
        write(folder, added_tokens=listed)
    else:
        entries = {"added_tokens_decoder": {i: {"content": text} for text, i in listed.items()}}
        write(folder, tokenizer_config=read(folder, "tokenizer_config") | entries)
    rows, weights = max(ids.values()) + 1, take_weights(folder)
    torch.manual_seed(3)
    table = noise(rows, 16)
    weights |= {key: table for key in weights if key in BART_TABLES + T5_TABLES}
    weights |= {key: noise(1, rows) for key in weights if key == "final_logits_bias"}
    write_weights(folder, weights, "pytorch_model.bin")
    write(folder, config=read(folder, "config") | {"vocab_size": rows})
    return ids


@pytest.mark.parametrize("file", ["added_tokens", "tokenizer_config"])
@pytest.mark.parametrize("name", FAMILIES)
def test_added_tokens_are_read_and_written_without_tokenizer_json(layout, name, file):
    plain = open_archive(str(folder := layout(name)))
    ids, archive = add_tokens(folder, name, file), open_archive(str(folder))
    for side, base in (
        (archive.tokenizer, plain.tokenizer),
        (archive.tokenizer.source, plain.tokenizer.source),
    ):
        expected = [*base.encode("a"), ids["{"], *base.encode("cat"), ids["}"], ids["<sep>2"]]
        assert side.encode("a{cat}<sep>2") == expected, "the longest added token must win"
        if plain.metadata.tokenizer != "tokenizer.json":
            assert side.fingerprint == base.fingerprint, "stored records must still be scored"
    written = archive.tokenizer.decode(archive.tokenizer.encode("the cat<sep> sat"))
    assert written == "the cat<sep> sat", "the text must come back"
    assert not set(ids.values()) & set(archive.metadata.forbidden_ids), "they cannot be written"
    assert archive.metadata.languages == plain.metadata.languages, "the languages have moved"


@pytest.mark.parametrize("name", ["opus-mt", "mbart-50", "bart", "t5", "mt5"])
def test_added_tokens_give_the_ids_of_transformers(layout, name):
    theirs = transformers.AutoTokenizer.from_pretrained(folder := layout(name))
    theirs.add_tokens([transformers.AddedToken(text, normalized=False) for text in ADDED])
    add_tokens(folder, name, ids={text: theirs.convert_tokens_to_ids(text) for text in ADDED})
    ours = open_archive(str(folder)).tokenizer.source
    for line in ("Hello {name}.", "Öffnen Sie", "a <sep> cat <sep>2", "{}"):
        assert ours.encode(line) == theirs(line, add_special_tokens=False).input_ids, line


def test_the_sentinels_of_t5_need_no_tokenizer_json(layout):
    whole = open_archive(str(folder := layout("t5")))
    (folder / "tokenizer.json").unlink()
    found, line = open_archive(str(folder)), "a <extra_id_0> sat on<extra_id_99><extra_id_10> mat"
    ids = whole.tokenizer.encode(line)
    assert found.tokenizer.encode(line) == ids, line
    assert found.tokenizer.decode(ids) == whole.tokenizer.decode(ids), ids
    assert found.metadata.forbidden_ids == whole.metadata.forbidden_ids, "sentinels are forbidden"


def test_an_added_token_may_be_in_the_vocabulary_and_take_in_spaces(layout):
    base = open_archive(str(folder := layout("bart"))).tokenizer
    (bar,), end = base.encode("|"), 2
    listed = {bar: {"content": "|", "rstrip": True}, end: {"content": "</s>"}}
    write(folder, tokenizer_config={"added_tokens_decoder": listed})
    found = open_archive(str(folder)).tokenizer
    assert found.encode("a |  cat") == [*base.encode("a "), bar, *base.encode("cat")], "rstrip"
    assert found.encode("a <mask>") == found.encode("a<mask>"), "lstrip, as in its tokenizer.json"
    assert end not in found.encode("a </s> cat"), "text must not end its own sentence"


def test_unused_rows_before_added_tokens_are_never_written(layout):
    ids = add_tokens(folder := layout("m2m100"), "m2m100", gap=8)
    decoder, unused = beamcli.load(folder, device="cpu"), range(ids["{"] - 8, ids["{"])
    assert set(unused) <= set(decoder.pipeline.model.metadata.forbidden_ids), "they write nothing"
    options = beamcli.DecodeOptions(term=["{name}"], max_length=12, **languages("m2m100"))
    assert "{name}" in next(decoder.decode(["a cat"], options)).text, "the term is missing"


@pytest.mark.parametrize("listed", [[1], {"x": {"content": "a"}}, {"400": {}}, {"400": 5}])
def test_a_damaged_list_of_added_tokens_is_named(layout, run, listed):
    write(folder := layout("mt5"), tokenizer_config={"added_tokens_decoder": listed})
    code, _, err = run("info", folder)
    assert code == 2, err
    assert "tokenizer_config.json is unreadable or damaged" in err, err


@pytest.mark.parametrize("name", [*FAMILIES, "t5 with tokenizer.json"])
def test_a_prefix_and_a_term_with_added_tokens_come_out_verbatim(layout, name):
    name, _, whole = name.partition(" with ")
    add_tokens(folder := layout(name), name)
    if whole:
        tokenizer = transformers.AutoTokenizer.from_pretrained(layout(name, "original"))
        tokenizer.add_tokens(ADDED)
        tokenizer.save_pretrained(folder)
    decoder = beamcli.load(folder, device="cpu")
    steering = {"prefix": "Öffnen Sie", "term": ["{name}"], "beam": 2, "max_length": 24}
    (result,) = decoder.decode(["a cat"], beamcli.DecodeOptions(**steering, **languages(name)))
    assert result.text.startswith("Öffnen Sie"), result.text
    assert " {name}" in result.text, result.text
    model = decoder.pipeline.model
    ids = model.targets.spelling("the {name}.", is_inner=False)
    assert model.targets.text(ids) == "the {name}.", ids
    starts = [model.targets.added_texts[i[0]][0] for i in (ids, model.tokenizer.encode("the"))]
    assert starts[0] == starts[1], "an output must begin as in training"


@pytest.mark.parametrize("suffix", [".safetensors", ".pt"])
def test_an_archive_keeps_its_added_tokens(layout, tmp_path, suffix):
    ids = add_tokens(folder := layout("mt5"), "mt5")
    beamcli.export(folder, path := tmp_path / f"model{suffix}")
    archive = open_archive(str(path))
    assert type(archive.tokenizer) is TOKENIZERS["extended.json"], archive.metadata.tokenizer
    assert archive.tokenizer.encode("Ö") == [ids["Ö"]], "the added token is lost"


def without_tokenizer(folder):
    """-> a copy, as a trainer leaves one"""
    bare = folder.with_name("bare")
    bare.mkdir()
    for pattern in ("config.json", "generation_config.json", "*.bin", "*.safetensors"):
        for file in folder.glob(pattern):
            shutil.copy(file, bare)
    return bare


@pytest.mark.parametrize("name", [*FAMILIES, "madlad"])
def test_a_folder_without_a_tokenizer_borrows_that_of_another(layout, name):
    bare = without_tokenizer(folder := layout(name))
    with pytest.raises(beamcli.ModelError, match=r"it has no .*--tokenizer"):
        beamcli.load(bare)
    assert hash_of(bare, folder) == hash_of(folder), "it is another model"


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("t5", "tokenizer.json"),
        ("nllb", "tokenizer.json"),
        ("mt5", "spiece.model"),
        ("mbart-50", SPM),
    ],
)
def test_a_tokenizer_may_be_one_file_of_any_name(layout, tmp_path, name, file):
    bare = without_tokenizer(folder := layout(name))
    renamed = shutil.copy(folder / file, tmp_path / f"mine{(folder / file).suffix}")
    assert hash_of(bare, renamed) == hash_of(folder), "it is another model"


def test_a_given_tokenizer_wins_and_is_read_again_when_it_changes(layout):
    folder, lender = layout("t5"), layout("t5", "lender")
    (lender / "tokenizer.json").unlink()
    for given in (lender, lender / "spiece.model"):
        assert open_archive(str(folder), str(given)).metadata.tokenizer == "extended.json", given
    write(lender, tokenizer_config={"extra_ids": 0})
    assert open_archive(str(folder), str(lender)).metadata.tokenizer == "sentencepiece.model", "old"
    assert open_archive(str(folder)).metadata.tokenizer == "tokenizer.json", "the cache mixes them"


@pytest.mark.slow
def test_every_command_takes_a_tokenizer(layout, tmp_path, run):
    bare = without_tokenizer(folder := layout("mt5"))
    (lines := tmp_path / "lines.txt").write_text("a cat\nso it goes\n")
    (pairs := tmp_path / "pairs.tsv").write_text("a cat\tso it goes\n")
    for command in (
        ("decode", lines, "--max-length", 6, "-f", "jsonl"),
        ("score", pairs),
    ):
        found = run(*command, "-m", bare, "--tokenizer", folder)
        assert found.code == 0, found.err
        assert found.out == run(*command, "-m", folder).out, command
    sweep = "sweep-beam", lines, "--ref", lines, "--beams", 2, "--max-length", 4, "-f", "json"
    swept = run(*sweep, "-m", bare, "--tokenizer", folder)
    assert json.loads(swept.out)["signature"]["model"] == hash_of(folder), swept.err
    exported = run("export", bare, "--tokenizer", folder, "-o", tmp_path / "out.safetensors")
    assert hash_of(tmp_path / "out.safetensors") == hash_of(folder), exported.err
    assert beamcli.load(bare, tokenizer=folder).model_hash == hash_of(folder), "from Python"


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("opus-mt", "opus-mt/source.spm", "cannot be made from that file alone"),
        ("bart", "t5/spiece.model", "cannot be made from that file alone"),
        ("opus-mt", "t5", "--tokenizer t5: it has no vocab.json"),
        ("madlad", "t5", "tokens, but its weights"),
        ("madlad", "t5/config.json", "--tokenizer t5/config.json: "),
        ("madlad", "t5/model.safetensors", "--tokenizer t5/model.safetensors: "),
        ("madlad", "missing.spm", "is not a file, a folder or a Hugging Face name"),
    ],
)
def test_a_tokenizer_that_does_not_fit_is_refused(
    layout, decode, monkeypatch, name, given, message
):
    monkeypatch.chdir(layout("t5").parent)
    code, _, err = decode("a\n", "--tokenizer", given, model=layout(name))
    assert code == 2, err
    assert message in err, err


def test_an_archive_takes_no_other_tokenizer(layout, decode):
    code, _, err = decode("a\n", "--tokenizer", layout("t5"))
    assert code == 2, err
    assert "has its own tokenizer" in err, err


@pytest.mark.parametrize("given", ["", "spiece.model"])
def test_export_does_not_overwrite_the_tokenizer(layout, run, given):
    bare = without_tokenizer(folder := layout("mt5"))
    code, _, err = run("export", bare, "--tokenizer", folder / given, "-o", folder / "spiece.model")
    assert code == 2, err


def test_a_model_that_lists_prompts_says_so_once_if_it_gets_none(layout, decode):
    t5 = layout("t5")

    def hints(text, *flags, model=t5):
        err = decode(text, "--max-length", 3, *flags, model=model).err
        return [line for line in err.splitlines() if "has no prompt" in line]

    (hint,) = hints("a cat\na dog\n")
    assert '"summarize: ", "translate English to German: "' in hint, hint
    assert hints("a cat\n", "--prompt", "summarize: ") == [], "it has a prompt"
    assert hints("summarize: a cat\n\n") == [], "the line has its own"
    assert hints("a cat\n", model=layout("mt5")) == [], "this model lists none"
