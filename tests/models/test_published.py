"""The layouts that are on the hub, against transformers: ids, logits, scores and greedy output."""

import pytest
import safetensors.torch
import sentencepiece
import torch
import transformers

import beamcli
from beamcli.store.check import check_model
from tests.models.published import CORPUS, LAYOUTS, languages, publish

LINES = [*CORPUS, "a quiz"]  # the last has letters that the vocabularies lack
MARKED = {"opus-mt-tc-big": ">>pob<< a cat", "madlad": "<2de> a cat", "bart": "a<mask> sat"}
MARKED |= dict.fromkeys(["t5", "mt5"], "a <extra_id_0> sat on <extra_id_1> mat")
MARKED |= dict.fromkeys(["mbart-50", "nllb"], "a <mask> sat")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:Recommended. pip install sacremoses"),
]


class Published:
    def __init__(self, name, root):
        self.name, self.folder = name, publish(name, root / "checkpoint")
        self.archive, self.languages = root / "model.safetensors", languages(name)
        beamcli.export(self.folder, self.archive)
        self.decoder = beamcli.load(self.archive, device="cpu", dtype="float32")
        self.lines = [*LINES, MARKED.get(name, "so")]
        self.model, loading = transformers.AutoModelForSeq2SeqLM.from_pretrained(
            self.folder, dtype=torch.float32, output_loading_info=True
        )
        assert set(loading["missing_keys"]) <= {"final_logits_bias"}, "the layout is incomplete"
        self.model.requires_grad_(False)
        if name == "madlad":  # some versions of transformers 5 take the output layer for this
            stored = safetensors.torch.load_file(self.folder / "model.safetensors")
            table = torch.nn.Embedding.from_pretrained(stored["decoder.embed_tokens.weight"])
            self.model.encoder.embed_tokens = self.model.decoder.embed_tokens = table
            self.model.lm_head.weight = torch.nn.Parameter(stored["lm_head.weight"], False)
        if name in ("madlad", "mt5"):
            # They were trained with this. transformers 5 drops the bytes, and takes 2 for <unk>.
            self.cutter = sentencepiece.SentencePieceProcessor(str(self.folder / "spiece.model"))
            return
        self.cutter, self.tokenizer = None, transformers.AutoTokenizer.from_pretrained(self.folder)
        if source_lang := self.languages["source_lang"]:
            self.tokenizer.src_lang = source_lang
            self.tokenizer.tgt_lang = self.languages["target_lang"] or "en_XX"

    def source_ids(self, text):
        if self.cutter:
            return self.cutter.encode(text, add_eos=True)
        return self.tokenizer(text).input_ids

    def target_ids(self, text):
        """-> what the decoder is fed first, and the text's own ids"""
        ids = self.source_ids(text) if self.cutter else self.tokenizer(text_target=text).input_ids
        marks = int(self.name == "bart" or bool(self.languages["source_lang"]))
        return [self.model.config.decoder_start_token_id, *ids[:marks]], ids[marks:]

    def logits(self, source, inputs):
        source, inputs = torch.tensor([source]), torch.tensor([inputs])
        return self.model(source, decoder_input_ids=inputs, use_cache=False).logits[0]


@pytest.fixture(scope="module", params=LAYOUTS)
def published(request, tmp_path_factory):
    return Published(request.param, tmp_path_factory.mktemp("published"))


def test_source_ids(published):
    options = beamcli.DecodeOptions(**published.languages)
    encoder = published.decoder.pipeline.model.source_encoder(options)
    for line in published.lines:
        assert encoder.encode(line, 1).ids == published.source_ids(line), line


def test_logits(published):
    torch.manual_seed(2)
    source, inputs = published.source_ids(LINES[1]), torch.randint(4, 40, (1, 20))
    ours = published.decoder.members[0].load_module().float()
    found = ours(torch.tensor([source]), torch.ones(1, len(source), dtype=torch.bool), inputs)
    expected = published.logits(source, inputs[0].tolist())
    torch.testing.assert_close(found[0], expected, atol=tolerance(published), rtol=1e-4)


def tolerance(published):
    return 5e-3 if published.name == "opus-mt-tc-big" else 3e-4  # its sinusoids are in float16


def test_target_ids_text_and_scores(published):
    pairs = list(zip(published.lines[::-1], CORPUS, strict=False))
    results = published.decoder.score(pairs, beamcli.ScoreOptions(**published.languages))
    for (source, target), result in zip(pairs, results, strict=True):
        (lead, ids), (scored,) = published.target_ids(target), result.hypotheses
        logits = published.logits(published.source_ids(source), lead + ids[:-1])[len(lead) - 1 :]
        expected = logits.log_softmax(1)[range(len(ids)), ids].tolist()
        assert list(scored.ids) == ids, target
        assert scored.token_logprobs == pytest.approx(expected, abs=tolerance(published)), target
        assert published.decoder.pipeline.model.targets.text(ids) == target, ids


def test_greedy_output(published):
    lines, (lead, ending) = published.lines[-3:], published.target_ids("")
    options = beamcli.DecodeOptions(plain=True, beam=1, max_length=8, **published.languages)
    config, size = published.model.config, published.decoder.pipeline.model.tokenizer.size
    for line, result in zip(lines, published.decoder.decode(lines, options), strict=True):
        expected = published.model.generate(
            torch.tensor([published.source_ids(line)]),
            **{"num_beams": 1, "max_length": len(lead) + 8, "no_repeat_ngram_size": 0},
            **{"forced_eos_token_id": ending[-1], "early_stopping": False, "use_cache": False},
            **({"forced_bos_token_id": lead[1]} if published.languages["target_lang"] else {}),
            suppress_tokens=[config.pad_token_id, *range(size, config.vocab_size)],
        )
        assert [*lead, *result.hypotheses[0].ids] == expected[0].tolist(), line


def test_recommended_flags(published):
    facts = beamcli.info(published.folder)
    assert facts["recommended_flags"] == LAYOUTS[published.name].flags, facts["generation"]
    assert facts["not_honoured"] == {}, facts["generation"]


@pytest.mark.slow
def test_the_check_passes(published):
    problems = [finding for finding in check_model(published.decoder.members[0]) if finding.problem]
    assert problems == [], published.name
