import json
import shlex
from itertools import product

import pytest

import beamcli
from beamcli import DecodeOptions
from beamcli.search.methods import METHODS
from tests import oracle
from tests.toy_models import WORDS, random_transformer

SOURCE = "Could you open the window?"
STRATEGIES = {
    "beam": {},
    "pruned": {"prune": 2.0},
    "greedy": {"beam": 1},
    "siblings": {"sibling_penalty": 1},
    "diverse": {"strategy": "diverse", "groups": 2, "diversity_strength": 2},
    "lone": {"strategy": "diverse", "margin": 0.5},
    "sample": {"strategy": "sample", "seed": 1},
    "steered": {"term": ["Tür"], "repetition_penalty": 1.3, "select": "mbr"},
}


@pytest.fixture(scope="module")
def decoder():
    with beamcli.load(device="cpu") as decoder:
        yield decoder


@pytest.mark.slow_except("beam-bp-norm", "diverse-gnmt")
@pytest.mark.parametrize(("name", "method"), list(product(STRATEGIES, METHODS)))
def test_it_records_the_search_of_decode(decoder, name, method):
    given = {"beam": 4, "method": method, **STRATEGIES[name]}
    options = DecodeOptions(n_best=min(given["beam"], 3), **given)
    (expected,) = decoder.decode([SOURCE], options)
    explanation = beamcli.explain(decoder, SOURCE, options, expected.hypotheses[-1].text)
    for found, wanted in zip(explanation.result.hypotheses, expected.hypotheses, strict=True):
        assert (found.ids, found.score) == (wanted.ids, pytest.approx(wanted.score, rel=1e-6))
    (search,) = explanation.record()["searches"]
    if "select" not in given:
        assert search["finished"][0]["text"] == expected.text
        best = search["nodes"][search["finished"][0]["node"]]["score"]
        assert best == pytest.approx(expected.hypotheses[0].score, abs=1e-5)
    assert len(search["stops"]) == options.group_count
    assert expected.text in explanation.render()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["raw", "length-norm", "word-reward"])
@pytest.mark.parametrize("search", [{"beam": 1}, {"beam": 3, "prune": 0.5}], ids=str)
def test_verdicts_against_exhaustive_search(transformer, method, search):
    decoder = beamcli.load(transformer, device="cpu")
    options, model = DecodeOptions(method=method, max_length=3, **search), decoder.pipeline.model
    metadata, verdicts = model.metadata, set()
    for source in "a b", "d c a":
        ids = model.source_encoder(options).encode(source, 1).ids
        entries = oracle.exhaustive_search(
            oracle.model_after(random_transformer(), ids, metadata.start_id),
            oracle.Rule(method),
            vocabulary=len(WORDS),
            cap=3,
            end_id=metadata.end_id,
            forbidden=metadata.forbidden_ids,
        )
        (winner,) = next(decoder.decode([source], options)).hypotheses
        words = {at for at, word in enumerate(WORDS) if word.isalpha()}  # others change as text
        spelt = [entry for entry in entries if set(entry.ids[:-1]) <= words]
        for entry in spelt[:6] + spelt[6::15]:
            text = model.targets.text(entry.ids)
            explanation = beamcli.explain(decoder, source, options, text)
            expected = "search-error" if entry.score > winner.score else "model-error"
            assert explanation.verdict == ("found" if text == winner.text else expected)
            reference = explanation.record()["reference"]
            assert reference["score"] == pytest.approx(entry.score, abs=1e-4)
            if entry is entries[0] and explanation.verdict == "search-error":
                assert next(decoder.decode([source], explanation.setting)).text == text
            verdicts.add(explanation.verdict)
    assert "model-error" in verdicts


def test_the_gap_is_how_far_greedy_search_preferred_another_token(decoder):
    texts = ["Ich bin müde.", "Ich bin erschöpft."]
    winner, other = next(decoder.score([("I am tired.", texts)])).hypotheses
    record = beamcli.explain(decoder, "I am tired.", DecodeOptions(beam=1), texts[1]).record()
    left = record["reference"]["exit"]
    assert (record["verdict"], left["step"], left["reason"]) == ("model-error", 3, "dropped")
    assert left["gap"] == pytest.approx(
        winner.token_logprobs[2] - other.token_logprobs[2], abs=1e-4
    )


@pytest.mark.parametrize(
    ("options", "reason", "verdict", "setting"),
    [
        ({"max_length": 3}, "capped", "search-error", "--max-length 5"),
        ({"ban": ["müde"]}, "forbidden", "model-error", None),
        (
            {"method": "word-reward", "reward": 9},
            "ended",
            "model-error",
            "--method raw without --reward",
        ),
        (
            {"strategy": "sample", "beam": 3, "seed": 1},
            "dropped",
            "search-error",
            "--strategy beam without --seed",
        ),
        ({}, "ended", "found", None),
        ({"output_as": "pieces"}, "ended", "found", None),
    ],
)
def test_why_not(decoder, options, reason, verdict, setting):
    record = beamcli.explain(
        decoder, "I am tired.", DecodeOptions(**options), "Ich bin müde."
    ).record()
    reference = record["reference"]
    assert (reference["exit"]["reason"], record["verdict"], reference["setting"]) == (
        reason,
        verdict,
        setting,
    )


@pytest.mark.parametrize(
    ("source", "options", "reference", "story"),
    [
        ("I am tired.", {}, "Ich bin müde.中文", "lacks what is shown as ⁇ in: Ich bin müde.⁇"),
        ("I am tired.", {"max_length": 3}, None, "At step 3, the length cap was reached."),
        ("I am tired.", {"translation_memory": True}, "Ich bin müde.", "is used as it stands"),
        (
            "The package arrived late.",
            {"select": "mbr", "method": "raw"},
            "Das Paket kam spät an.",
            "--select chose another output. It is the output with --select best.",
        ),
    ],
    ids=["unknown", "cap", "memory", "reranked"],
)
def test_the_story_names_the_real_cause(decoder, tmp_path, source, options, reference, story):
    if "translation_memory" in options:
        options = {"translation_memory": tmp_path / "memory.tsv"}
        options["translation_memory"].write_text("I am tired.\tIch kann nicht mehr.\n")
    record = beamcli.explain(decoder, source, DecodeOptions(**options), reference).record()
    assert story in " ".join((record.get("reference") or record["searches"][0])["story"])
    assert record["verdict"] == (reference and "model-error")


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (beamcli.DecodeInput("I'm\ntired.", prefix="Mir", terms=["Wagen"]), {"beam": 3}),
        ("I'm tired.", {"strategy": "sample", "temperature": 3, "ban": ["a b"]}),
    ],
    ids=["steered", "sampled"],
)
def test_the_command_repeats_the_search(decoder, run, tmp_path, source, options):
    explanation = beamcli.explain(decoder, source, DecodeOptions(**options))
    _, _, line, _, _, *arguments = shlex.split(explanation.record()["command"])
    (path := tmp_path / "input").write_text(line, "utf-8")
    assert run(*arguments, path).out == f"{explanation.result.text}\n"


def test_the_command_draws_a_tree_in_80_columns(run, monkeypatch, tmp_path):
    monkeypatch.setenv("COLUMNS", "80")
    source = "[bold]Could[/bold] you open </script> the window, since it is very warm in here?"
    code, out, _ = run("explain", source, "--plain", "--prune", 3, "--html", tmp_path / "a.html")
    assert code == 0
    assert max(map(len, out.splitlines())) <= 80
    assert all(sign in out for sign in ("[bold]Could[/bold]", "├─", "ended, rank 1", "pruned"))
    assert (tmp_path / "a.html").read_text("utf-8").count("</script>") == 1


def test_each_sentence_has_its_search(run):
    out = run("explain", "I am tired. Hello!", "--split-sentences", "-f", "json").out
    assert [search["source"] for search in json.loads(out)["searches"]] == ["I am tired.", "Hello!"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([" "], "nothing"),
        (["a", "--ref", "b", "--protect"], "--protect"),
        (["a", "--ref", "b", "--stop-text", "."], "--stop-text"),
    ],
)
def test_refusals(run, arguments, message):
    code, out, err = run("explain", *arguments)
    assert (code, out) == (2, "")
    assert message in err
