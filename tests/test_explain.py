import json
import shlex
from itertools import product

import pytest

import beamcli
from beamcli import DecodeOptions
from beamcli.explanation.alignment import as_written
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
    "steered": {"term": ["Tür"], "repetition_penalty": 1.3, "select": "mbr", "repair": False},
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
    options = DecodeOptions(method=method, max_length=3, plain=True, **search)
    model = decoder.pipeline.model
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


@pytest.mark.slow
def test_another_method_may_prefer_the_reference(decoder):
    source, options = "The package arrived late.", DecodeOptions(method="word-reward", reward=2)
    wanted = next(decoder.decode([source], DecodeOptions(method="raw"))).text
    record = beamcli.explain(decoder, source, options, wanted).record()
    setting = record["reference"]["setting"]
    assert (record["verdict"], setting) == ("model-error", "--method raw without --reward")


def test_a_blank_source_is_refused(run):
    code, out, err = run("explain", " ")
    assert (code, out) == (2, "")
    assert "nothing" in err


@pytest.mark.slow
def test_the_reference_is_scored_in_its_best_tokens(decoder):
    source = "She knitted a scarf for her husband."
    (best,) = next(decoder.decode([source], DecodeOptions(beam=6))).hypotheses
    assert list(best.ids[:-1]) != decoder.pipeline.model.tokenizer.encode(best.text)
    options = DecodeOptions(strategy="diverse", beam=6, diversity_strength=2)
    explanation = beamcli.explain(decoder, source, options, best.text)
    assert (explanation.verdict, explanation.setting.strategy) == ("search-error", "beam")
    assert explanation.record()["reference"]["score"] == pytest.approx(best.score, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("I am tired. The package arrived late.", {}),
        ("I am tired. I am tired.", {"split_sentences": True}),
        ("I am tired.\nCould you open the window?", {}),
        ("Could you open the window, {name}?", {}),
        ("Give the <b>book</b> to %s and {name}", {"protect": True}),
        ("Could you open the window? Please call https://example.org/a.b today.", {}),
        ("I am tired, but I have to work.", {"stop_text": [","]}),
        ("I am tired, but I have to work.", {"stop_text": ["aber ich"]}),
    ],
)
def test_a_line_in_parts_keeps_its_outputs_and_their_scores(decoder, source, options):
    options = DecodeOptions(beam=4, n_best=3, **options)
    (expected,) = decoder.decode([source], options)
    texts = [found.text for found in expected.hypotheses]
    for text in texts:
        record = beamcli.explain(decoder, source, options, text, widest_beam=None).record()
        assert [found["text"] for found in record["result"]["hypotheses"]] == texts
        assert record["verdict"] == ("found" if text == texts[0] else "model-error")
        assert record["reference"]["rank"] == texts.index(text) + 1
        for part in record["reference"]["parts"]:
            assert part["exit"]["reason"] == "ended"
            node = record["searches"][part["search"]]["nodes"][part["exit"]["node"]]
            assert part["score"] == pytest.approx(node["score"], abs=1e-5)


@pytest.mark.slow
def test_a_sentence_of_a_paragraph_is_judged_as_it_is_alone(decoder):
    source, wanted = "The package arrived late.", "Das Paket ist spät angekommen."
    alone = beamcli.explain(decoder, source, None, wanted).record()["reference"]
    record = beamcli.explain(
        decoder, f"I am tired. {source}", None, f"Ich bin müde. {wanted}"
    ).record()
    (part,) = record["reference"]["parts"]
    assert part == alone["parts"][0] | {"search": 1, "story": part["story"]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "options", "reference", "story"),
    [
        ("I am tired.", {"stop_text": ["."]}, "Ich bin müde.", "holds a stop text"),
        ("Hello {name}!", {}, "Hallo!", "rules of this search forbid it"),
        ("I am tired. I am tired.", {}, "Ich bin müde.\nIch bin müde.", "does not write"),
    ],
)
def test_what_no_search_could_give(decoder, source, options, reference, story):
    record = beamcli.explain(decoder, source, DecodeOptions(**options), reference).record()
    assert record["verdict"] == "model-error"
    assert story in " ".join(record["reference"]["story"])


@pytest.mark.parametrize(
    ("wanted", "output", "written", "expected"),
    [
        ("{name}, hallo!", "Hallo {name}!", "Hallo Tom!", "Tom, hallo!"),
        ("Klick <b>da</b>.", "Klick <b>hier</b>.", "Klick hier.", "Klick da."),
        ("%s sah %s", "%s sieht %s", "Tom sieht John.", "Tom sah John."),
        ("ICH BIN DA.", "ICH BIN HIER.", "Ich bin hier.", "Ich bin da."),
        ("Gute Äpfel.", "Rote Äpfel.", "Rote pfel.", "Gute Äpfel."),
    ],
)
def test_what_the_pipeline_did_is_undone(wanted, output, written, expected):
    assert as_written(wanted, output, written) == expected


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    from tests.models.language_models import CHAT, save_language_model

    save_language_model(folder := tmp_path_factory.mktemp("chat"), "llama", CHAT)
    with beamcli.load(folder, device="cpu") as decoder:
        yield decoder


@pytest.mark.slow
def test_an_output_that_reached_the_cap_has_its_listed_score(chat):
    options = DecodeOptions(beam=3, n_best=3, max_length=4, plain=True)
    (result,) = chat.decode(["the old\nred door"], options)
    assert not all(found.finished for found in result.hypotheses)
    for rank, found in enumerate(result.hypotheses, 1):
        explanation = beamcli.explain(chat, result.source, options, found.text, widest_beam=None)
        reference = explanation.record()["reference"]
        assert (reference["rank"], explanation.verdict == "found") == (rank, rank == 1)
        assert reference["score"] == pytest.approx(found.score, abs=1e-4)


@pytest.mark.slow
def test_characters_that_are_split_over_tokens_are_whole(chat):
    options = DecodeOptions(beam=2, max_length=20, prefix="中文😀", plain=True)
    explanation = beamcli.explain(chat, "the door", options)
    (search,) = explanation.record()["searches"]
    forced = search["nodes"][: len(chat.pipeline.model.tokenizer.encode("中文😀"))]
    assert "\ufffd" in "".join(node["text"] for node in forced)
    assert "".join(node.get("adds", node["text"]) for node in forced).strip() == "中文😀"
    assert "中文😀" in explanation.render().partition("Ranked by")[0]
