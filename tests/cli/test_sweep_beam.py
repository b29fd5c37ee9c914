import csv
import io
import json
import sys
import unicodedata

import pytest
import sacrebleu

import beamcli

SOURCES = ["a b c d é", "", "d c b a a b", "b b é c", "c a d d b é a"]
REFERENCES = [
    ["a b c d é a", "", "d c b a c b", "b b é c d", "c a d d a é a"],
    ["a b c é", "", "d c b a a", "b é c", "c a d d b"],
]
GRID = ("--beams", "1,3", "--methods", "raw,bp-norm")


def saved(lines):
    return "".join(f"{line}\n" for line in lines)


@pytest.fixture
def sweep(run, echo, tmp_path):
    def sweep(*arguments, sources=SOURCES, references=REFERENCES, model=echo, save_as=str.encode):
        files = []
        for number, lines in enumerate([sources, *references]):
            path = tmp_path / (f"reference{number}" if number else "source")
            path.write_bytes(save_as(saved(lines)))
            files += ["--ref", path] if number else [path]
        return run("sweep-beam", *files, "-m", model, *GRID, *arguments)

    return sweep


def rows_of(result):
    assert result.code == 0, result.err
    return json.loads(result.out)["rows"]


def untimed(result):
    record = json.loads(result.out)
    return record | {"rows": [row | {"sentences_per_second": 0} for row in record["rows"]]}


@pytest.mark.parametrize("tokenize", ["13a", "char"])
def test_quality_is_sacrebleus(sweep, tokenize):
    result = sweep("-f", "json", "--tokenize", tokenize)
    bleu = sacrebleu.corpus_bleu(SOURCES, REFERENCES, tokenize=tokenize)
    chrf = sacrebleu.corpus_chrf(SOURCES, REFERENCES)
    assert 0 < bleu.score < 100
    for row in rows_of(result):
        assert (row["bleu"], row["chrf"]) == (round(bleu.score, 2), round(chrf.score, 2))
        assert row["brevity_penalty"] == round(bleu.bp, 3)
        assert row["length_ratio"] == round(bleu.sys_len / bleu.ref_len, 3)
    assert "nrefs:2|" in json.loads(result.out)["signature"]["bleu"]


@pytest.mark.slow
def test_each_cell_is_what_decode_gives(sweep, decode, transformer, tmp_path):
    grid = ("--methods", "gnmt,bounded-reward", "--stop", "default,top", "--prune", "off,0.5")
    flags = ("--reward", 2, "--save", tmp_path / "cells", "-f", "json")
    rows = rows_of(sweep(*grid, *flags, model=transformer))
    assert len(rows) == 16
    for row in rows:
        method, beam, stop, prune = (row[name] for name in ("method", "beam", "stop", "prune"))
        cell = ["--method", method, "-b", beam, "--stop", stop, "-f", "jsonl", "--plain"]
        cell += ["--prune", prune] * bool(prune) + ["--reward", 2] * (method != "gnmt")
        records = decode(saved(SOURCES), *cell, model=transformer).out.splitlines()
        winners = [json.loads(record)["hypotheses"][0] for record in records]
        name = f"{method}_b{beam}_{stop}{'_prune0.5' * bool(prune)}.txt"
        assert (tmp_path / "cells" / name).read_text("utf-8") == saved(w["text"] for w in winners)
        assert row["logprob"] == pytest.approx(sum(w["logprob"] for w in winners) / 4, abs=1e-3)


def test_without_references_it_gives_what_needs_none(sweep):
    sources = ["a b", "", "loop", "unknown", "newline"]
    (row,) = rows_of(
        sweep("-f", "json", "--beams", 1, "--methods", "raw", sources=sources, references=[])
    )
    assert (row["bleu"], row["length_ratio"], row["end_step_2"]) == (None, None, None)
    assert (row["empty"], row["capped"], row["copied"]) == (1, 1, 2)
    assert row["length"] == row["end_step_1"] == (3 + 16 + 2 + 2) / 4


def test_csv_and_markdown_hold_the_rows_of_json(sweep, tmp_path):
    save = ("--save", tmp_path / "cells")  # so that the speeds are the same too
    rows = rows_of(sweep("-f", "json", *save))
    texts = [{k: "" if value is None else str(value) for k, value in row.items()} for row in rows]
    in_csv = list(csv.DictReader(io.StringIO(sweep("-f", "csv", *save).out)))
    assert all("model=" in row.pop("signature") and row.pop("format_version") for row in in_csv)
    assert in_csv == texts
    header, _, *lines = (
        [cell.strip() for cell in line.split("|")[1:-1]]
        for line in sweep("-f", "markdown", *save).out.splitlines()
        if line.startswith("|")
    )
    assert [dict(zip(header, line, strict=True)) for line in lines] == texts


def test_the_table_ends_with_a_chart_and_the_verdict(sweep):
    code, out, err = sweep()
    assert code == 0, err
    assert err == ""
    assert "█" in out
    assert "\x1b" not in out
    assert out.splitlines()[-1].startswith("BLEU holds up to beam 3; use --method raw -b 1")


@pytest.mark.slow_except("<lambda>1")
@pytest.mark.parametrize(
    "save_as",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: unicodedata.normalize("NFD", text).encode()[:-1],
    ],
)
def test_files_as_editors_save_them_equal_the_clean_ones(sweep, save_as):
    assert untimed(sweep("-f", "json", save_as=save_as)) == untimed(sweep("-f", "json"))


@pytest.mark.slow_except("utf-16-le")
@pytest.mark.parametrize("encoding", ["utf-16-le", "latin-1"])
def test_another_encoding_needs_its_flag(sweep, encoding):
    def save_as(text):
        return text.encode(encoding)

    code, _, err = sweep(save_as=save_as)
    assert code == 2, err
    assert "--encoding" in err
    flagged = sweep("-f", "json", "--encoding", encoding, save_as=save_as)
    assert untimed(flagged) == untimed(sweep("-f", "json"))


def test_unequal_files_are_refused_before_the_model_is_read(sweep):
    code, out, err = sweep(references=[REFERENCES[0], ["a", "b"]], model="missing.pt")
    assert code == 2, err
    assert out == ""
    assert "source has 5 lines (1 blank) and " in err
    assert "reference2 has 2 lines\n" in err
    assert "1 line (1 with a lone \\r, which does not" in sweep(references=[["a\rb"]]).err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--beams", "1,x"], "--beams must be numbers"),
        (["--beams", "0"], "--beams must be a whole number of at least 1"),
        (["--prune", "none"], "numbers or `off`"),
        (["--reward", "2"], "no cell uses --reward"),
        (["--methods", "raw,best"], "--methods must be one of"),
        (["--methods", "raw,best"], "not 'best'"),
        (["--stop", "soon"], "not 'soon'"),
        (["--prune", "nan"], "--prune must be between"),
        (["--tokenize", "words"], "--tokenize must be one of"),
        (["--length", "predictor"], "no length predictor"),
        (["--plot", "curse.bmp"], "--plot must end in"),
        (["--plot", "nowhere/curse.png"], "no folder"),
        (["-o", "nowhere/report"], "no folder"),
        (["-o", "reference1"], "is also the reference"),
    ],
)
def test_bad_usage_is_refused_before_any_cell(sweep, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    code, out, err = sweep(*arguments, "--save", "cells")
    assert code == 2, err
    assert out == ""
    assert err.count("\n") == 1, err
    assert cause in err
    assert not list(tmp_path.glob("cells/*"))


def test_a_bad_line_stops_the_sweep_unless_skipped(sweep):
    lines = {"sources": ["a b", "nan"], "references": [["a b", "c"]]}
    code, out, err = sweep(**lines)
    assert code == 3, err
    assert out == ""
    assert "line 2" in err
    code, _, err = sweep("--on-error", "skip", **lines)
    assert code == 0, err
    assert err.count("line 2 skipped") == 1, err


def test_a_broken_sweep_decodes_only_the_missing_cells(sweep, tmp_path):
    flags = ("--save", tmp_path / "cells", "-f", "json")
    first = sweep(*flags)
    (tmp_path / "cells" / "bp-norm_b3_predicted.json").unlink()
    second = sweep(*flags)
    assert untimed(second) == untimed(first)
    assert rows_of(second)[:3] == rows_of(first)[:3]  # with their speeds
    assert (tmp_path / "cells" / "bp-norm_b3_predicted.json").exists()


@pytest.mark.slow
def test_flags_for_bad_lines_count_only_in_cells_that_had_one(sweep, tmp_path):
    clean = ("--save", tmp_path / "clean", "-f", "json")
    assert rows_of(sweep(*clean)) == rows_of(sweep(*clean, "--truncate", "--on-error", "skip"))

    lines = {"sources": ["a b", "a " * 3000], "references": []}
    skip, cut = ["--on-error", "skip"], ["--truncate"]
    done = sweep("--save", tmp_path / "skip", *skip, **lines)
    assert done.code == 0, done.err
    assert "another --on-error" in sweep("--save", tmp_path / "skip", **lines).err
    assert "another --truncate" in sweep("--save", tmp_path / "skip", *skip, *cut, **lines).err
    done = sweep("--save", tmp_path / "cut", *cut, **lines)
    assert done.code == 0, done.err
    done = sweep("--save", tmp_path / "cut", *cut, *skip, **lines)
    assert done.code == 0, done.err
    assert "another --truncate" in sweep("--save", tmp_path / "cut", *skip, **lines).err


def test_the_folder_takes_the_report_and_gets_deleted_outputs_back(sweep, tmp_path):
    flags = ("--save", tmp_path / "cells", "-o", tmp_path / "cells" / "report")
    done = sweep(*flags)
    assert done.code == 0, done.err
    (tmp_path / "cells" / "raw_b1_exact.txt").unlink()
    done = sweep(*flags)
    assert done.code == 0, done.err
    assert (tmp_path / "cells" / "raw_b1_exact.txt").read_text("utf-8") == saved(SOURCES)


def test_a_blank_reference_is_refused(sweep):
    code, _, err = sweep(references=[[""] * len(SOURCES)])
    assert code == 2, err
    assert "reference1 has no text" in err


@pytest.mark.slow
def test_saved_cells_are_never_taken_for_others(sweep, transformer, tmp_path):
    save = ("--save", tmp_path / "cells")
    done = sweep(*save)
    assert done.code == 0, done.err
    assert "another model" in sweep(*save, model=transformer).err
    assert "another input" in sweep(*save, sources=SOURCES[::-1]).err
    assert "another --length-scale" in sweep(*save, "--length-scale", 2).err
    (tmp_path / "cells" / "raw_b1_exact.json").write_text('{"format_version": 1, "ori')
    code, _, err = sweep(*save)
    assert code == 2, err
    assert "raw_b1_exact.json is not a saved cell" in err


@pytest.mark.slow_except("references1-False")
@pytest.mark.parametrize(("references", "drawn"), [(REFERENCES, True), ([], False)])
def test_the_plot_has_the_panels_that_its_data_allow(sweep, tmp_path, references, drawn):
    assert sweep("--plot", tmp_path / "curse.svg", references=references)[::2] == (0, "")
    picture = (tmp_path / "curse.svg").read_text("utf-8")
    assert "Mean step of the first three end tokens" in picture
    assert ("BLEU by source length, beam 3" in picture) == drawn


def test_a_plot_without_matplotlib_says_what_to_install(sweep, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    code, out, err = sweep("--plot", tmp_path / "curse.png")
    assert code == 2, err
    assert out == ""
    assert "pip install matplotlib" in err


LISTS = ("--beams", "3,4", "--methods", "raw", "--strategy", "beam,diverse,sample", "--seed", 1)


@pytest.mark.slow
def test_a_list_cell_is_what_decode_and_diversity_stats_give(
    sweep, decode, run, transformer, tmp_path
):
    grid = ("--groups", "2,beam", "--diversity", "hamming,ngram", "--strengths", "1,3:0.5")
    rows = rows_of(sweep(*LISTS, *grid, "-f", "json", model=transformer))
    assert len(rows) == 2 + 2 + 3 * 4  # two groups do not divide a beam of 3
    for row in rows[::3] + rows[-1:]:
        flags = ["--method", "raw", "-b", row["beam"], "-n", row["n_best"], "-f", "jsonl"]
        flags += ["--seed", 1] * (row["strategy"] == "sample")
        for name in ("strategy", "groups", "diversity", "diversity_strength"):
            flags += [f"--{name.replace('_', '-')}", row[name]] * (row[name] is not None)
        done = decode(
            saved(SOURCES), *flags, "--plain", "-o", tmp_path / "lists", model=transformer
        )
        assert done.code == 0, done.err
        references = ["--ref", tmp_path / "reference1", "--ref", tmp_path / "reference2"]
        stats = json.loads(
            run("diversity-stats", tmp_path / "lists", *references, "-f", "json").out
        )
        assert (row["distinct_2"], row["unique"]) == (stats["distinct"]["2"], stats["unique"])
        oracle = stats["oracle_chrf"][str(row["n_best"])]
        assert row["oracle_chrf"] == pytest.approx(oracle, abs=0.006)


@pytest.mark.slow
@pytest.mark.parametrize("references", [REFERENCES, []])
def test_list_cells_are_saved_drawn_and_shown(sweep, transformer, tmp_path, references):
    flags = (*LISTS, "--strengths", "1,2:0.5", "--save", tmp_path / "cells")
    given = {"model": transformer, "references": references}
    first = sweep(*flags, "-f", "json", "--plot", tmp_path / "plot.svg", **given)
    assert rows_of(sweep(*flags, "-f", "json", **given)) == rows_of(first)
    assert "distinct-4" in (tmp_path / "plot.svg").read_text("utf-8")
    table = sweep(*flags, **given).out
    assert "self-BLEU" in table
    assert ("oracle chrF" in table) == bool(references)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--groups", 2], "--groups 2 divides none of the --beams"),
        (["--groups", 3, "--strategy", "beam"], "no cell uses --groups"),
        (["--top-k", 3], "no cell uses --top-k; it belongs to --strategy sample"),
        (["--strategy", "sample", "--prune", 1], "no cell uses --prune"),
        (["--strategy", "dbs"], "--strategy must be one of"),
        (["--strengths", "1,-1"], "--diversity-strength must be between"),
    ],
)
def test_a_grid_of_strategies_is_checked(sweep, arguments, message):
    code, out, err = sweep(*arguments)
    assert code == 2, err
    assert out == ""
    assert message in err


@pytest.mark.slow
@pytest.mark.parametrize("method", ["raw", "gnmt", "bp-norm"])
def test_it_counts_the_texts_that_outrank_the_outputs(sweep, transformer, method):
    decoder, options = beamcli.load(transformer), beamcli.DecodeOptions(beam=1, method=method)
    pairs = [
        (source, ["", *references])
        for source, *references in zip(SOURCES, *REFERENCES, strict=True)
    ]
    scored = decoder.score(pairs, beamcli.ScoreOptions(method=method))
    wins = [
        [rival.score > output.hypotheses[0].score for rival in rivals.hypotheses]
        for output, rivals in zip(decoder.decode(SOURCES, options), scored, strict=True)
    ]
    (row,) = rows_of(sweep("--beams", 1, "--methods", method, "-f", "json", model=transformer))
    assert row["empty_outranks"] == sum(line_wins[0] for line_wins in wins)
    assert row["reference_outranks"] == sum(any(line_wins[1:]) for line_wins in wins)


def test_a_cut_output_is_outranked_by_the_whole_reference(sweep):
    given = {"sources": ["a b c", "a"], "references": [["a b c", "a"]]}
    flags = ("--beams", 1, "--methods", "raw,adaptive-reward", "--max-length", 3, "-f", "json")
    assert [row["reference_outranks"] for row in rows_of(sweep(*flags, **given))] == [1, None]
