"""Beam search against transformers' `generate`, on small checkpoints with random weights.

| beamcli                            | transformers                                        |
|------------------------------------|-----------------------------------------------------|
| `length-norm` with `alpha`; `raw`  | `length_penalty`; `length_penalty=0`                |
| `stop="beam"`, `stop="exact"`      | `early_stopping=True`, `early_stopping="never"`     |
| `min_length`, with the end token   | `min_new_tokens`, without it                        |
| BART's forced `<s>`, in no length  | part of `decoder_input_ids`                         |
"""

import pytest
import torch
import transformers

import beamcli
from tests.models.checkpoints import TEXTS, make_checkpoint

LINES = [*TEXTS, "a frog", "it sat and sat"]
MAX_LENGTH = 12
SEED = 0  # for which no choice is so near a tie that rounding decides it


class EndAtTheCap:
    """`forced_eos_token_id` would make the end token free; beamcli keeps its real probability."""

    def __init__(self, last_position, end_id):
        self.last_position, self.end_id = last_position, end_id

    def __call__(self, ids, scores):
        if ids.size(1) < self.last_position:
            return scores
        return scores.masked_fill(torch.arange(scores.size(1)) != self.end_id, -torch.inf)


class NoRepeatsAfterTheStart:
    """`no_repeat_ngram_size` would count BART's first `<s>`, which the model can write again."""

    def __init__(self, size, start_length):
        self.processor = transformers.NoRepeatNGramLogitsProcessor(size)
        self.start_length = start_length

    def __call__(self, ids, scores):
        return self.processor(ids[:, self.start_length :], scores)


def untied_t5(vocabulary_size):
    sizes = {"d_model": 16, "d_kv": 6, "d_ff": 24, "num_layers": 2, "num_heads": 2}
    config = transformers.T5Config(
        vocab_size=vocabulary_size, decoder_start_token_id=0, tie_word_embeddings=False, **sizes
    )
    model = transformers.T5ForConditionalGeneration(config)
    model.lm_head.weight = torch.nn.Parameter(torch.empty_like(model.shared.weight))
    return model.eval().requires_grad_(False)


def randomise(model):
    """Larger weights give loops of a token or two, whose reorderings tie to within rounding."""
    generator = torch.Generator().manual_seed(SEED)
    for name, weight in model.named_parameters():
        if weight.dim() == 1:
            weight.normal_(float(name.endswith("weight")), 0.1, generator=generator)
        else:
            is_position = "positions" in name or "relative" in name
            is_token = "shared" in name or "lm_head" in name
            spread = 1.5 if is_position else 0.5 if is_token else weight.size(1) ** -0.5
            weight.normal_(0, spread, generator=generator)


class Checkpoint:
    """Its end token is made likely, so that outputs end at many different steps."""

    def __init__(self, family, root):
        folder = root / family
        if family == "t5":
            self.tokenizer, _, _ = make_checkpoint("mt5", folder)
            self.model, self.start_ids = untied_t5(len(self.tokenizer)), [0]
        else:
            self.tokenizer, self.model, _ = make_checkpoint("bart", folder)
            self.start_ids = [self.tokenizer.eos_token_id, self.tokenizer.bos_token_id]
        self.end_id = self.tokenizer.eos_token_id
        randomise(self.model)
        self.favour_the_end()
        self.model.generation_config.forced_eos_token_id = None
        self.model.save_pretrained(folder)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("BEAMCLI_CACHE", str(root / "cache"))
            self.decoder = beamcli.load(folder, device="cpu", dtype="float32")

    def favour_the_end(self):
        inputs = self.tokenizer(LINES, text_target=LINES, padding=True, return_tensors="pt")
        likeliest = self.model(**inputs, use_cache=False).logits.mean((0, 1)).topk(2).indices
        rows = self.model.lm_head.weight
        rows[self.end_id] = rows[likeliest].mean(0)
        if hasattr(self.model, "final_logits_bias"):
            self.model.final_logits_bias.zero_()

    def decode(self, beam, **options):
        """-> each line's hypotheses"""
        options = beamcli.DecodeOptions(
            plain=True, beam=beam, n_best=beam, max_length=MAX_LENGTH, **options
        )
        return [result.hypotheses for result in self.decoder.decode(LINES, options)]

    def generate(self, beam, no_repeat_ngram=None, **settings):
        """-> each line's list of ids, and each line's list of scores"""
        start_length = len(self.start_ids)
        processors = [EndAtTheCap(start_length + MAX_LENGTH - 1, self.end_id)]
        if no_repeat_ngram and start_length > 1:
            processors.insert(0, NoRepeatsAfterTheStart(no_repeat_ngram, start_length))
        elif no_repeat_ngram:
            settings["no_repeat_ngram_size"] = no_repeat_ngram
        output = self.model.generate(
            **self.tokenizer(LINES, padding=True, return_tensors="pt"),
            decoder_input_ids=torch.tensor([self.start_ids] * len(LINES)),
            num_beams=beam,
            num_return_sequences=beam,
            max_new_tokens=MAX_LENGTH,
            suppress_tokens=[self.tokenizer.pad_token_id],
            logits_processor=processors,
            use_cache=False,  # theirs fails with more decoder than encoder layers
            return_dict_in_generate=True,
            output_scores=True,
            **settings,
        )
        padded = output.sequences[:, start_length:].view(len(LINES), beam, -1).tolist()
        ids = [[tuple(row[: row.index(self.end_id) + 1]) for row in rows] for rows in padded]
        return ids, output.sequences_scores.view(len(LINES), beam).tolist() if beam > 1 else None


@pytest.fixture(scope="module", params=["t5", "bart"])
def checkpoint(request, tmp_path_factory):
    return Checkpoint(request.param, tmp_path_factory.mktemp("beam"))


def ids_of(lists):
    return [[hypothesis.ids for hypothesis in hypotheses] for hypotheses in lists]


def check_lists(lists, ids, scores):
    assert ids_of(lists) == ids
    for hypotheses, expected in zip(lists, scores, strict=True):
        assert [hypothesis.score for hypothesis in hypotheses] == pytest.approx(expected, abs=5e-4)


def ranking(alpha, stop):
    """-> our options, and transformers' settings"""
    method = {"method": "length-norm", "alpha": alpha} if alpha else {"method": "raw"}
    early_stopping = {"beam": True, "exact": "never"}[stop]
    return {**method, "stop": stop}, {"length_penalty": alpha, "early_stopping": early_stopping}


def test_the_outputs_end_at_several_steps_and_at_the_cap(checkpoint):
    """Otherwise the length penalty and the stop rule would have nothing to decide."""
    lengths = set()
    for stop in ("beam", "exact"):
        lists, _ = checkpoint.generate(4, **ranking(1.0, stop)[1])
        lengths |= {len(ids) for outputs in lists for ids in outputs}
    assert len(lengths) >= 4
    assert MAX_LENGTH in lengths


@pytest.mark.slow_except(
    "bart-10-0.0-exact",
    "bart-2-1.0-beam",
    "bart-4-2.0-exact",
    "t5-2-0.6-beam",
    "t5-4-1.0-exact",
    "bart-2-0.0-beam",
)
@pytest.mark.parametrize("stop", ["beam", "exact"])
@pytest.mark.parametrize("alpha", [0.0, 0.6, 1.0, 2.0])
@pytest.mark.parametrize("beam", [2, 4, 10])
def test_lists_and_scores(checkpoint, beam, alpha, stop):
    options, settings = ranking(alpha, stop)
    check_lists(checkpoint.decode(beam, **options), *checkpoint.generate(beam, **settings))


@pytest.mark.slow_except("bart-11-3-1.0-beam", "t5-6-None-0.0-exact")
@pytest.mark.parametrize(("alpha", "stop"), [(1.0, "beam"), (0.0, "exact")])
@pytest.mark.parametrize(("min_length", "size"), [(6, None), (5, 1), (8, 2), (11, 3)])
def test_a_minimum_length_and_no_repeats(checkpoint, min_length, size, alpha, stop):
    options, settings = ranking(alpha, stop)
    minimum = {"min_new_tokens": min_length - 1}
    ids, scores = checkpoint.generate(4, size, **minimum, **settings)
    assert ids != checkpoint.generate(4, **(minimum if size else {}), **settings)[0]
    lists = checkpoint.decode(4, min_length=min_length, no_repeat_ngram=size, **options)
    check_lists(lists, ids, scores)


def test_greedy_search(checkpoint):
    assert ids_of(checkpoint.decode(1)) == checkpoint.generate(1)[0]


def check_logprobs_are_the_models(checkpoint, lists):
    for line, hypotheses in zip(LINES, lists, strict=True):
        source = torch.tensor([checkpoint.tokenizer(line).input_ids])
        for hypothesis in hypotheses:
            inputs = torch.tensor([[*checkpoint.start_ids, *hypothesis.ids[:-1]]])
            logits = checkpoint.model(source, decoder_input_ids=inputs, use_cache=False).logits
            logprobs = logits[0, -hypothesis.length :].log_softmax(1)
            expected = logprobs[range(hypothesis.length), hypothesis.ids].tolist()
            assert hypothesis.token_logprobs == pytest.approx(expected, abs=3e-4)
            assert hypothesis.logprob == pytest.approx(sum(expected), abs=1e-3)


@pytest.mark.slow_except("bart-10-2.0-exact-1-1.3", "t5-2-1.0-exact-1-1.3")
@pytest.mark.parametrize("penalty", [0.7, 1.3, 2.0])
@pytest.mark.parametrize(
    ("beam", "alpha", "stop", "min_length"),
    [(2, 1.0, "exact", 1), (4, 0.0, "exact", 6), (4, 1.0, "beam", 6), (10, 2.0, "exact", 1)],
)
def test_a_repetition_penalty_in_beam_search(checkpoint, penalty, beam, alpha, stop, min_length):
    """It scales log-probabilities. BART starts with its end token, which is thus penalised too."""
    options, settings = ranking(alpha, stop)
    settings["min_new_tokens"] = min_length - 1
    ids, scores = checkpoint.generate(beam, repetition_penalty=penalty, **settings)
    assert ids != checkpoint.generate(beam, **settings)[0]
    lists = checkpoint.decode(beam, repetition_penalty=penalty, min_length=min_length, **options)
    check_lists(lists, ids, scores)
    check_logprobs_are_the_models(checkpoint, lists)


@pytest.mark.slow_except("bart")
def test_a_repetition_penalty_with_no_repeats(checkpoint):
    options, settings = ranking(1.0, "exact")
    ids, scores = checkpoint.generate(4, 2, repetition_penalty=1.3, **settings)
    assert ids != checkpoint.generate(4, 2, **settings)[0]
    lists = checkpoint.decode(4, repetition_penalty=1.3, no_repeat_ngram=2, **options)
    check_lists(lists, ids, scores)


@pytest.mark.slow_except("bart-2.0")
@pytest.mark.parametrize("penalty", [0.7, 1.3, 2.0])
def test_a_repetition_penalty_in_greedy_search(checkpoint, penalty):
    """Here it scales the logits."""
    ids, _ = checkpoint.generate(1, repetition_penalty=penalty, min_new_tokens=5)
    assert ids != checkpoint.generate(1, min_new_tokens=5)[0]
    lists = checkpoint.decode(1, repetition_penalty=penalty, min_length=6)
    assert ids_of(lists) == ids
    check_logprobs_are_the_models(checkpoint, lists)


@pytest.mark.parametrize("beam", [1, 4])
def test_a_repetition_penalty_of_1_changes_nothing(checkpoint, beam):
    assert ids_of(checkpoint.decode(beam, repetition_penalty=1.0)) == ids_of(
        checkpoint.decode(beam)
    )
