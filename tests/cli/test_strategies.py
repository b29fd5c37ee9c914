import json
from statistics import fmean

import pytest
from sacrebleu import sentence_chrf

from tests.toy_models import WORDS, random_transformer, save_toy

TEXT = "a b c\nd\n\nb b é c a d\n"
DIVERSE = ("--strategy", "diverse", "-b", 6, "-n", 6)
SAMPLE = ("--strategy", "sample", "-b", 6, "-n", 6)


@pytest.fixture
def lists(decode, transformer):
    def lists(*arguments, text=TEXT, model=transformer, field=None):
        code, out, err = decode(text, *arguments, "-f", "jsonl", model=model)
        assert code == 0, err
        found = [json.loads(line)["hypotheses"] for line in out.splitlines()]
        return (
            [[hypothesis[field] for hypothesis in hypotheses] for hypotheses in found]
            if field
            else found
        )

    return lists


@pytest.mark.slow_except("cumulative")
@pytest.mark.parametrize("diversity", ["hamming", "cumulative", "ngram", "embedding"])
def test_each_function_sets_groups_apart_whatever_the_batch(lists, diversity):
    flags = (*DIVERSE, "--groups", 3, "--diversity", diversity, "--diversity-strength")
    apart, alike = lists(*flags, 5, field="ids"), lists(*flags, 0, field="ids")
    assert len(set(map(tuple, apart[0]))) > len(set(map(tuple, alike[0]))) == 2
    assert apart == lists(*flags, 5, "--batch-size", 1, field="ids")
    assert sorted(lists(*flags, 5, field="group")[0]) == [0, 0, 1, 1, 2, 2]


def test_a_schedule_gives_each_step_its_strength(lists):
    outputs = lists(*DIVERSE, "--diversity-strength", "0:1000", "--max-length", 3, field="ids")[0]
    assert [len({ids[step] for ids in outputs}) for step in (0, 1)] == [1, 6]


@pytest.mark.slow
@pytest.mark.parametrize("diversity", ["hamming", "cumulative", "ngram", "embedding"])
def test_the_pad_id_changes_nothing(lists, tmp_path, diversity):
    def with_pad(pad_id):
        path = save_toy(tmp_path / f"{pad_id}.pt", random_transformer(), pad_id=pad_id)
        return lists(*DIVERSE, "--diversity", diversity, model=path, field="ids")

    usual = with_pad(0)
    assert with_pad(usual[0][0][0]) == usual


@pytest.mark.slow
def test_a_file_of_the_models_own_vectors_changes_nothing(lists, tmp_path):
    table = random_transformer().embedding.tolist()
    model = save_toy(tmp_path / "plain.pt", random_transformer(), forbidden_ids=[0, 17, 18, 19])
    lines = [f"{w} {' '.join(map(str, v))}\n" for w, v in zip(WORDS, table, strict=True)]
    (tmp_path / "words.vec").write_text("".join(lines[:17] + lines[20:]), "utf-8")
    flags = (*DIVERSE, "--diversity", "embedding", "--diversity-strength", 3)
    from_file = lists(*flags, "--embeddings", tmp_path / "words.vec", model=model, field="ids")
    assert from_file == lists(*flags, model=model, field="ids")


def test_a_seed_fixes_a_lines_samples_wherever_it_stands(lists):
    together = lists(*SAMPLE, "--seed", 7, field="ids")
    assert together[3:] == lists(*SAMPLE, "--seed", 7, text="b b é c a d", field="ids")
    assert together != lists(*SAMPLE, "--seed", 8, field="ids")
    first, second = lists(*SAMPLE, text="a b c\n" * 2, field="ids")
    assert first != second


@pytest.mark.slow_except("beam")
@pytest.mark.parametrize("strategy", ["beam", "diverse", "sample"])
def test_mbr_ranks_the_whole_beam_by_mean_chrf(lists, strategy):
    flags = ("--plain", "--strategy", strategy, "-b", 6, *["--seed", 1] * (strategy == "sample"))
    pools, ranked = lists(*flags, "-n", 6, field="text"), lists(*flags, "--select", "mbr", "-n", 2)
    for pool, hypotheses in zip(pools, ranked, strict=True):
        gains = {a: fmean(sentence_chrf(a, [b]).score for b in pool) for a in pool}
        best = sorted(pool, key=lambda text: -round(gains[text], 9))[:2]
        assert [hypothesis["text"] for hypothesis in hypotheses] == best
        assert [hypothesis["score"] for hypothesis in hypotheses] == pytest.approx(
            [gains[t] for t in best], abs=1e-5
        )


def test_distinct_fills_a_list_from_the_whole_beam(lists):
    flags = (*DIVERSE, "--groups", 3, "--diversity-strength", 0)
    pool = lists(*flags, field="text")[0]
    assert pool[0] == pool[1]
    assert lists(*flags, "-n", 2, "--distinct", field="text")[0] == list(dict.fromkeys(pool))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--groups", 5], "--groups belongs to --strategy diverse, but the strategy is beam"),
        (["--seed", 0], "--seed belongs to --strategy sample"),
        ([*SAMPLE, "--prune", 1], "--prune belongs to --strategy beam or diverse"),
        ([*SAMPLE, "--temperature", 0], "--temperature must be between"),
        ([*SAMPLE, "--top-p", "nan"], "--top-p must be between"),
        ([*DIVERSE, "--sibling-penalty", 1], "--sibling-penalty belongs to --strategy beam"),
        ([*DIVERSE, "--groups", 4], "--groups 4 does not divide the beam of 6; try -b 8"),
        ([*DIVERSE, "--diversity-order", 2], "belongs to --diversity ngram or embedding"),
        ([*DIVERSE, "--diversity-strength", "0,5"], "write a decimal with a point"),
        ([*DIVERSE, "--diversity-strength", "1:x"], "must be a number"),
        ([*DIVERSE, "--diversity-strength", "1:-1"], "must be between"),
        ([*DIVERSE, "--diversity", "embedding"], "give --embeddings"),
    ],
)
def test_what_cannot_be_used_is_refused(decode, arguments, message):
    code, out, err = decode(TEXT, *arguments)
    assert code == 2, err
    assert out == ""
    assert message in err
