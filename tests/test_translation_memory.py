import gzip
import json
import math
import re

import polib
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import beamcli
from beamcli import DecodeInput, DecodeOptions, RuleStep
from beamcli.io.translations import read_translations
from beamcli.search.matches import CONTEXT, Matches
from beamcli.text.habits import Habits
from beamcli.text.matching import SentenceIndex, single_changes, words_of
from tests.search.cases import sentences_of

PAIRS = [
    ("She bought a new car yesterday.", "Gestern hat sie einen neuen Wagen gekauft."),
    ("He bought a new car today.", "Heute hat er einen neuen Wagen gekauft."),
    ("Save %s now", "»%s«  jetzt sichern ✔"),
]
NEAR = "She bought a new car today."
TMX = """<?xml version="1.0" encoding="{}"?>
<tmx version="1.4"><header srclang="en-US"/><body>
<tu><tuv xml:lang="de-DE"><seg>Grüße &amp; <ph>%s</ph></seg></tuv>
<tuv xml:lang="EN-us"><seg>Greetings &amp; <ph>%s</ph></seg></tuv></tu>
<tu><tuv xml:lang="en-US"><seg>Untranslated</seg></tuv></tu>{}
</body></tmx>"""
PO = """msgid "Open"\nmsgstr "Aufmachen"\n
#, fuzzy\nmsgid "Close"\nmsgstr "Zu"\n
msgid "one file"\nmsgid_plural "%d files"\nmsgstr[0] "eine Datei"\nmsgstr[1] "%d Dateien"\n
msgctxt "menu"\nmsgid "Open"\nmsgstr ""\n"""


@pytest.fixture(scope="module")
def decoder():
    with beamcli.load(device="cpu") as decoder:
        yield decoder


@pytest.fixture
def memory(tmp_path):
    path = tmp_path / "memory.tsv"
    path.write_text("".join(f"{source}\t{target}\n" for source, target in PAIRS))
    return path


def pairs_in(*arguments):
    return [(source, target) for source, target, _ in read_translations(*arguments)]


def decoded(decoder, line, **options):
    return next(decoder.decode([line], DecodeOptions(**options)))


TOKENS = st.lists(st.integers(0, 4), max_size=6)


@given(st.lists(TOKENS, min_size=1, max_size=3), TOKENS)
def test_the_rule_is_a_softmax_of_rewarded_logits(targets, written):
    scores = torch.randn(1, 6, generator=torch.Generator().manual_seed(1)).log_softmax(1)
    squares, tokens, rewards = [0.0] * 6, [], []
    for weight, target in enumerate(targets, 1):
        ranks = [target[: place + 1].count(token) for place, token in enumerate(target)]
        tokens += [(-1, 0)] * CONTEXT + list(zip(target, ranks, strict=True))
        rewards += [0.0] * CONTEXT + [float(weight)] * len(target)
        for place, token in enumerate(target):
            ours, theirs = ([None] * CONTEXT + ids for ids in (written, target[:place]))
            same = max(n for n in range(CONTEXT + 1) if not n or ours[-n:] == theirs[-n:])
            if token not in written or (same >= 2 and written.count(token) < ranks[place]):
                squares[token] += (weight * (same + 1) / (CONTEXT + 1)) ** 2
    expected = (scores + torch.tensor(squares).sqrt()).log_softmax(1)
    fields = [None] * 6 + [torch.tensor([tokens]), torch.tensor([rewards])]
    sentences = sentences_of(torch.ones(1), None, None, *fields)
    step = RuleStep(torch.tensor([[*written, -1]]), torch.tensor([len(written)]), (0,), 5)
    found = Matches().adjust(scores, step._replace(sentences=sentences))
    assert torch.allclose(found, expected, atol=1e-5)


def edit_distance(ours, theirs):
    row = list(range(len(theirs) + 1))
    for word in ours:
        before, row = row, [row[0] + 1]
        for at, other in enumerate(theirs):
            row.append(min(before[at] + (word != other), before[at + 1] + 1, row[-1] + 1))
    return row[-1]


SENTENCES = st.lists(st.sampled_from(["a", "B", "cd", "猫", "!"]), min_size=1, max_size=6).map(
    " ".join
)


@given(st.lists(SENTENCES, max_size=12), SENTENCES)
def test_the_index_finds_what_comparing_all_finds(sentences, text):
    ours, stored = words_of(text), map(words_of, sentences)
    values = [1 - edit_distance(ours, theirs) / max(len(ours), len(theirs)) for theirs in stored]
    expected = sorted((value for value in values if value >= 0.3), reverse=True)[:4]
    found = SentenceIndex(sentences).nearest(text, 4, 0.3)
    assert [similarity for _, similarity in found] == pytest.approx(expected)
    assert [values[place] for place, _ in found] == pytest.approx(expected)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"beam": 1},
        {"prune": 1},
        {"strategy": "diverse"},
        {"strategy": "sample", "seed": 1},
        {"protect": True},
    ],
    ids=str,
)
def test_near_matches_guide_and_exact_ones_stand(decoder, memory, options):
    assert "Wagen" not in decoded(decoder, NEAR, **options).text
    lines = [NEAR, "Save  %s now ", "Where is the station?"]
    near, exact, far = decoder.decode(lines, DecodeOptions(translation_memory=memory, **options))
    assert "Wagen" in near.text
    assert near.match.similarity == pytest.approx(6 / 7)
    assert (exact.text, exact.match.similarity, exact.warnings) == (PAIRS[2][1], 1, ())
    plain = decoded(decoder, lines[2], **options).hypotheses[0]
    assert (far.text, far.hypotheses[0].score, far.match) == (plain.text, plain.score, None)


@pytest.mark.parametrize(
    "options", [{}, {"beam": 1}, {"max_length": 10}, {"protect": True}], ids=str
)
def test_a_close_match_leaves_the_word_that_differs(decoder, tmp_path, options):
    path = tmp_path / "memory.tsv"
    path.write_text("She bought a new car yesterday.\tSie hat gestern einen neuen Wagen gekauft.\n")
    expected = {
        "Tom bought a new car yesterday.": "Tom hat gestern einen neuen Wagen gekauft.",
        "Where is the station?": decoded(decoder, "Where is the station?", **options).text,
        "She sold a new car yesterday.": "Sie hat gestern einen neuen Wagen verkauft.",
        "She bought a new car today.": "Sie hat heute einen neuen Wagen gekauft.",
        "She did not buy a new car yesterday.": "Sie hat gestern keinen neuen Wagen gekauft.",
    }
    results = decoder.decode(list(expected), DecodeOptions(translation_memory=path, **options))
    assert {result.source: result.text for result in results} == expected


def test_equally_close_matches_all_leave_the_word_that_differs(decoder, tmp_path):
    verbs = {"opened": "geöffnet", "cleaned": "geputzt"}
    row = "He {} the window this morning.\tEr hat heute Morgen das Fenster {}.\n"
    (path := tmp_path / "memory.tsv").write_text(
        "".join(row.format(*pair) for pair in verbs.items())
    )
    text = decoded(decoder, "He broke the window this morning.", translation_memory=path).text
    assert text == "Er hat heute Morgen das Fenster zerbrochen."


@pytest.mark.parametrize(
    "row",
    [f"{NEAR[:-1]} {'xq' * 2000}\tWagen", f"{NEAR[:-1]} too.\t{'Wagen ' * 2000}"],
    ids=["source", "translation"],
)
def test_a_match_may_be_too_long_for_the_model(decoder, tmp_path, row):
    (path := tmp_path / "memory.tsv").write_text(row)
    result = decoded(decoder, NEAR, translation_memory=path)
    assert result.match.similarity > 0.5
    assert "gekauft" in result.text or "kaufte" in result.text


@pytest.mark.parametrize("line", [NEAR, PAIRS[0][0]])
def test_the_logprob_stays_the_models(decoder, memory, line):
    result = decoded(decoder, line, translation_memory=memory, n_best=3)
    assert len({found.text for found in result.hypotheses}) == 3
    for found, scored in zip(
        result.hypotheses, next(decoder.score([result])).hypotheses, strict=True
    ):
        assert math.isclose(found.logprob, scored.logprob, abs_tol=1e-3)


@pytest.mark.parametrize(
    "steering", [{"ban": ["Wagen"]}, {"term": ["Auto"]}, {"prefix": "Sie"}, {"max_length": 5}]
)
def test_steering_overrules_an_exact_match(decoder, memory, steering):
    result = decoded(decoder, PAIRS[0][0], translation_memory=memory, **steering)
    assert result.text != PAIRS[0][1]
    assert result.match.similarity == 0.99


def test_steering_that_an_exact_match_meets_leaves_it(decoder, memory):
    line = DecodeInput(PAIRS[0][0], prefix="Gestern", terms=["Wagen"])
    assert decoded(decoder, line, translation_memory=memory).match.similarity == 1


def test_each_sentence_of_a_paragraph_is_looked_up(decoder, memory):
    options = {"translation_memory": memory, "split_sentences": True, "protect": True}
    text = decoded(decoder, "I am tired. Save %s now", **options).text
    assert text == f"Ich bin müde. {PAIRS[2][1]}"


def test_a_record_names_the_match(decode, memory):
    run = decode(
        f"{NEAR}\nHello.\n", "--translation-memory", memory, "-f", "jsonl", model="sample:en-de"
    )
    near, far = map(json.loads, run.out.splitlines())
    assert near["match"] == {"source": PAIRS[1][0], "target": PAIRS[1][1], "similarity": 0.857143}
    assert "match" not in far


def test_a_po_file_can_be_its_own_memory(run, tmp_path):
    path = tmp_path / "de.po"
    path.write_text(PO)
    out = run("decode", path, "--input-format", "po", "--translation-memory", path).out
    assert out.endswith('#, fuzzy\nmsgctxt "menu"\nmsgid "Open"\nmsgstr "Aufmachen"\n')


@pytest.mark.parametrize(
    ("name", "content", "pairs"),
    [
        ("a.TMX", TMX.format("UTF-16", "").encode("utf-16"), [("Greetings & %s", "Grüße & %s")]),
        (
            "a.tmx.gz",
            gzip.compress(TMX.format("UTF-8", "").encode()),
            [("Greetings & %s", "Grüße & %s")],
        ),
        (
            "a.po",
            PO.encode(),
            [("Open", "Aufmachen"), ("one file", "eine Datei"), ("%d files", "%d Dateien")],
        ),
        ("a.tsv", b'\xef\xbb\xbf"Hi."\t"Sag ""Hi"""\t\r\n\r\n', [('"Hi."', 'Sag "Hi"')]),
    ],
    ids=["utf-16", "gzip", "po", "spreadsheet"],
)
def test_files_as_tools_save_them(tmp_path, name, content, pairs):
    (tmp_path / name).write_bytes(content)
    assert pairs_in(tmp_path / name, "utf-8", (None, None)) == pairs


FRENCH = '<tu><tuv xml:lang="fr"><seg>a</seg></tuv></tu>'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", "a\tb\n\nno tab\n", "a.tsv, line 3: has no translation"),
        ("a.tmx", "<tmx>\n<body>\n</tmx>", "a.tmx, line 3: is not well-formed"),
        ("a.tmx", "<html/>", "is not TMX"),
        ("a.tmx", TMX.format("UTF-8", FRENCH), "de-de, en-us, fr"),
        ("a.po", 'msgid "a"\nmsgstr "b\n', "a.po, line 2"),
    ],
    ids=["tsv", "xml", "html", "languages", "po"],
)
def test_a_bad_file_is_refused_with_its_line(decode, tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    run = decode("a\n", "--translation-memory", tmp_path / name)
    assert (run.code, run.out) == (2, "")
    assert message in run.err


@pytest.mark.slow
def test_calibrate_tunes_the_memory(tmp_path):
    names, things = ["Tom", "Mary", "John", "Paul", "Peter"], range(2, 12)
    sources = [f"{name} bought {count} new cars." for name in names for count in things]
    references = [f"{name} erwarb {count} neue Wagen." for name in names for count in things]
    memory, archive = tmp_path / "memory.tsv", tmp_path / "tuned.safetensors"
    memory.write_text("She sold two new cars.\tSie erwarb zwei neue Wagen.\n")
    report = beamcli.calibrate(
        "sample:en-de", sources, [references], archive, translation_memory=memory
    )
    values = report.tuned["translation-memory"]
    assert values["memory_reward"] > 14  # the match is distant, and always right
    with beamcli.load(archive) as tuned:
        by_default = decoded(tuned, sources[0], translation_memory=memory)
        assert by_default == decoded(tuned, sources[0], translation_memory=memory, **values)


def test_a_tmx_file_may_name_a_language_with_and_without_a_region(tmp_path):
    unit = '<tu><tuv xml:lang="{}"><seg>{}</seg></tuv><tuv xml:lang="{}"><seg>{}</seg></tuv></tu>'
    rows = [("en", "a", "de", "b"), ("en-US", "c", "de-DE", "d"), ("en", "e", "de-CH", "f")]
    path = tmp_path / "merged.tmx"
    path.write_text(f"<tmx><body>{''.join(unit.format(*row) for row in rows)}</body></tmx>")
    assert pairs_in(path, "utf-8", ("en", "de")) == [("a", "b"), ("c", "d"), ("e", "f")]
    assert pairs_in(path, "utf-8", ("en", "de_DE")) == [("a", "b"), ("c", "d")]


def test_a_file_whose_every_cell_is_quoted_loses_the_quotes(tmp_path):
    path = tmp_path / "memory.tsv"
    path.write_text('"Hi."\t"Hallo."\n"""Go."""\t"""Geh."""\n')
    assert pairs_in(path, "utf-8", (None, None)) == [
        ("Hi.", "Hallo."),
        ('"Go."', '"Geh."'),
    ]
    path.write_text('"Hi."\t"Hallo."\nGo.\tGeh.\n')
    assert pairs_in(path, "utf-8", (None, None))[0] == ('"Hi."', '"Hallo."')


@pytest.mark.parametrize("options", [{}, {"protect": True}, {"split_sentences": True}], ids=str)
def test_the_models_own_outputs_follow_an_exact_match(decoder, tmp_path, options):
    path = tmp_path / "memory.tsv"
    path.write_text("I am tired.\tIch bin erschöpft.\n")
    plain, listed = (
        [found.text for found in decoded(decoder, "I am tired.", n_best=3, **given).hypotheses]
        for given in (options, options | {"translation_memory": path})
    )
    assert listed == list(dict.fromkeys(["Ich bin erschöpft.", *plain]))[:3]


def test_a_tmx_file_must_have_the_models_languages(tmp_path):
    (path := tmp_path / "a.tmx").write_text(TMX.format("UTF-8", ""))
    assert pairs_in(path, "utf-8", ("deu_Latn", "eng_Latn"))[0][0] == "Grüße & %s"
    with pytest.raises(beamcli.InputError, match="has no text in fr"):
        pairs_in(path, "utf-8", ("en", "fr"))


def test_an_exact_match_has_lost_nothing(decode, memory):
    run = decode("Save %s now\n", "--translation-memory", memory, model="sample:en-de")
    assert (run.out, run.err) == (f"{PAIRS[2][1]}\n", "")


@pytest.mark.parametrize("options", [{}, {"beam": 1}, {"repair": False}], ids=str)
@pytest.mark.parametrize(
    ("stored", "line", "pattern"),
    [
        (
            "Refreshments will be served.\tEs werden Erfrischungen gereicht.",
            "Refreshments will not be served.",
            "nicht|kein",
        ),
        (
            "The shop is not open today.\tDer Laden ist heute nicht offen.",
            "The shop is open today.",
            "^(?!.*nicht)",
        ),
        ("I love being at home.\tIch bin gerne daheim.", "I hate being at home.", "hasse"),
        ("I drink tea with milk.\tIch trinke Milchtee.", "I drink tea without milk.", "ohne"),
        (
            "Tom always talks about money.\tTom redet ständig vom Geld.",
            "Tom never talks about money.",
            "nie",
        ),
        ("He comes on Mondays.\tEr kommt montags.", "He comes on Fridays.", "(?i)freitag"),
    ],
)
def test_a_twin_never_overrides_the_difference(decoder, tmp_path, stored, line, pattern, options):
    (path := tmp_path / "memory.tsv").write_text(stored)
    assert re.search(pattern, decoded(decoder, line, **options).text)
    assert re.search(pattern, decoded(decoder, line, translation_memory=path, **options).text)


@given(SENTENCES, SENTENCES)
def test_each_single_change_comes_nearer_to_the_other_sentence(text, other):
    distance = edit_distance(words_of(text), words_of(other))
    for changed in single_changes(text, other):
        step = edit_distance(words_of(text), words_of(changed))
        assert 0 < step == distance - edit_distance(words_of(changed), words_of(other))


def test_each_context_has_its_own_translation(run, tmp_path):
    entry = 'msgctxt "{}"\nmsgid "Order"\nmsgstr "{}"\n\n'
    stored = {"shop": "Bestellung", "sorting": "Reihenfolge"}
    (memory := tmp_path / "old.po").write_text("".join(entry.format(*e) for e in stored.items()))
    (path := tmp_path / "de.po").write_text(
        "".join(entry.format(context, "") for context in stored)
    )
    out = run("decode", path, "--translation-memory", memory).out
    assert {entry.msgctxt: entry.msgstr for entry in polib.pofile(out)} == stored
    (path := tmp_path / "lines").write_text("Order\n")
    record = json.loads(run("decode", path, "--translation-memory", memory, "-f", "jsonl").out)
    assert record["match"]["similarity"] < 1


def test_a_stored_accelerator_stays_where_it_is(run, tmp_path):
    (memory := tmp_path / "old.po").write_text('msgid "_Open"\nmsgstr "Ö_ffnen"\n')
    (path := tmp_path / "de.po").write_text('msgid "_Open"\nmsgstr ""\n')
    assert 'msgstr "Ö_ffnen"' in run("decode", path, "--translation-memory", memory).out


@pytest.mark.parametrize(
    ("target", "is_exact"),
    [
        ("Ich habe Bücher von {name}.", False),
        ("Ich habe %d Bücher von {Name}.", False),
        ("Ich habe %d Bücher von {name} und %s.", False),
        ("Von {name} habe ich %1$d Bücher.", True),
    ],
)
def test_an_exact_match_must_have_its_sources_placeholders(decoder, tmp_path, target, is_exact):
    line = "I have %d books by {name}."
    (path := tmp_path / "memory.tsv").write_text(f"{line}\t{target}\n")
    result = decoded(decoder, line, translation_memory=path)
    assert (result.match.similarity == 1) == (result.text == target) == is_exact
    assert is_exact or sorted(re.findall(r"%.|{.*?}", result.text)) == ["%d", "{name}"]


def test_the_memory_as_a_whole_gives_words_and_quotation_marks():
    pairs = {
        'open the file "%s"': "Datei »%s« öffnen",
        'the file "%s" is empty': "die Datei »%s« ist leer",
        "the disk is empty": "die Platte ist leer",
        "the disk is full": "die Platte ist voll",
    }
    habits = Habits(list(pairs), pairs.get, SentenceIndex(list(pairs)))
    assert habits.words_for("Which file?") == {"Datei": 1}
    assert habits.words_for("full") == {}  # one pair is no habit
    assert list(map(habits.quoted, ['"{name}"', "'%s'", "%s"])) == ["»{name}«", "'%s'", "%s"]


@pytest.mark.parametrize(
    ("ours", "theirs"), [("It is -5.", "It is 5."), ("Pay £50.", "Pay $50."), ("Now?", "Now.")]
)
def test_a_sign_is_a_difference_to_keep(ours, theirs):
    assert list(single_changes(ours, theirs))
    assert not list(single_changes(f'"{ours}"', ours))
