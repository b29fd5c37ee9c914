"""Decoder-only models, held to transformers."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
import sentencepiece
import torch
from safetensors import safe_open

import beamcli
from beamcli import DecodeOptions, ScoreOptions
from beamcli.engine.capture import Recorder
from beamcli.kernels.arrays import as_tensor
from beamcli.kernels.plain import Kernels
from beamcli.models.prompts import PromptReader
from beamcli.models.stepping import Rows
from tests.engine.test_graphs import run_on_fake_tensors, with_graphs
from tests.models.language_models import CHAT, FAMILIES, LINES, save_language_model

SHORT = DecodeOptions(plain=True, max_length=12, beam=4, n_best=4)


def checkpoint_of(folder, family, *arguments, **changes):
    model, tokenizer = save_language_model(folder, family, *arguments, **changes)
    beamcli.export(folder, archive := folder / "archive.safetensors")
    decoder = beamcli.load(archive, device="cpu", threads=1)
    return SimpleNamespace(**locals())


@pytest.fixture(scope="module", params=FAMILIES)
def checkpoint(request, tmp_path_factory):
    return checkpoint_of(tmp_path_factory.mktemp("model"), request.param)


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    return checkpoint_of(tmp_path_factory.mktemp("chat"), "qwen3", CHAT)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return checkpoint_of(tmp_path_factory.mktemp("plain"), "gpt2")


def their_logprobs(model, prompt, ids):
    with torch.no_grad():
        logits = model(torch.tensor([[*prompt, *ids]])).logits[0, len(prompt) - 1 : -1]
    return logits.log_softmax(1)[range(len(ids)), ids].tolist()


def generated(checkpoint, line, **settings):
    ids = checkpoint.tokenizer(line, return_tensors="pt").input_ids
    rows = checkpoint.model.generate(ids, max_new_tokens=12, **settings)[:, ids.size(1) :].tolist()
    return [tuple(row[: [*row, 1].index(1) + 1]) for row in rows]


def read_ids(checkpoint, line, **options):
    model = checkpoint.decoder.pipeline.model
    return model.source_encoder(DecodeOptions(**options)).encode(line, 1).ids


@pytest.mark.parametrize("kernels", ["plain", "c"])
@pytest.mark.slow_except("llama-c", "gemma2-c", "gemma2-plain", "gpt2-c")
def test_logits_equal_those_of_transformers(checkpoint, kernels):
    model = checkpoint.decoder.members[0].load_module()
    prompts = checkpoint.tokenizer(LINES).input_ids
    (compiled,) = checkpoint.decoder.pipeline.scheduler.backend.models
    reader = compiled if kernels == "c" else PromptReader(model, Kernels())
    read, rows = reader.read(prompts), torch.arange(len(prompts))
    stepper, written = read.stepper(normalise=False), []
    for position, token in enumerate([0, *range(20, 30)]):
        found = as_tensor(stepper.step(Rows(rows, rows * 0, rows, rows).reading(token, position)))
        written += [token] * bool(position)
        for prompt, logits in zip(prompts, found, strict=True) if position in (0, 10) else ():
            expected = checkpoint.model(torch.tensor([prompt + written])).logits[0, -1]
            torch.testing.assert_close(logits, expected, atol=5e-4, rtol=0)


@pytest.mark.slow_except("llama-4", "gemma3_text-1", "gpt2-4")
@pytest.mark.parametrize("beam", [1, 4])
def test_outputs_equal_those_of_transformers(checkpoint, beam):
    options = replace(SHORT, beam=beam, n_best=beam)
    settings = {"num_beams": beam, "num_return_sequences": beam, "early_stopping": beam > 1}
    for result in checkpoint.decoder.decode(LINES, options):
        assert [h.ids for h in result.hypotheses] == generated(
            checkpoint, result.source, **settings
        )


@pytest.mark.slow_except("llama", "gemma2")
def test_a_line_has_the_same_bits_in_any_batch_and_when_scored(checkpoint):
    options = replace(SHORT, prompt=LINES[0] * 2 + " ")
    together = list(checkpoint.decoder.decode(LINES, options))
    with beamcli.load(checkpoint.archive, device="cpu", threads=2) as fresh:
        for line, result in reversed(list(zip(LINES[:3], together, strict=False))):
            assert next(fresh.decode([line], options)).hypotheses == result.hypotheses
    for before, after in zip(together, checkpoint.decoder.score(together), strict=True):
        for old, new in zip(before.hypotheses, after.hypotheses, strict=True):
            assert new.token_logprobs == old.token_logprobs


def test_a_common_start_is_read_once(plain, monkeypatch):
    rows, fill = [], PromptReader._fill
    monkeypatch.setattr(PromptReader, "_fill", lambda *given: rows.extend(given[3]) or fill(*given))
    lines, prompt = [f"{n} cats" for n in range(8)], "the old red door. " * 5
    list(plain.decoder.decode(lines, replace(SHORT, prompt=prompt, batch_size=2)))
    whole = [read_ids(plain, line, prompt=prompt) for line in lines]
    assert len(rows) < len(whole[0]) + 4 * len(lines) < sum(map(len, whole)) / 3


@pytest.mark.parametrize("beam", [1, 3])
def test_the_repetition_penalty_counts_the_prompt(plain, beam):
    options = DecodeOptions(plain=True, max_length=12, beam=beam, repetition_penalty=3)
    for result in plain.decoder.decode(LINES, options):
        settings = {"num_beams": beam, "repetition_penalty": 3.0, "early_stopping": beam > 1}
        assert [result.hypotheses[0].ids] == generated(plain, result.source, **settings)


def test_any_end_token_ends_an_output(plain, tmp_path):
    ids = (
        next(plain.decoder.decode(LINES, DecodeOptions(plain=True, beam=1, max_length=12)))
        .hypotheses[0]
        .ids
    )
    second = checkpoint_of(tmp_path, "gpt2", eos_token_id=[1, ids[-1]])
    (found,) = next(
        second.decoder.decode(LINES, DecodeOptions(plain=True, beam=1, max_length=12))
    ).hypotheses
    assert (found.ids, found.finished) == ((*ids[: ids.index(ids[-1])], 1), True)


@pytest.mark.parametrize(
    "given",
    [
        {"strategy": "diverse", "groups": 2, "diversity": "embedding"},
        {"strategy": "sample", "seed": 1, "repetition_penalty": 1.5},
        {"method": "bp-norm", "prune": 3.0, "ban": ["the"], "no_repeat_ngram": 2},
        {"method": "gnmt", "prefix": "the cat", "term": ["dog"], "stop_text": ["q", "zz"]},
        {"method": "adaptive-reward", "min_length": 5},
    ],
)
def test_searches_are_the_same_in_fixed_shapes(chat, given):
    options = replace(SHORT, **given)
    with with_graphs(chat.archive, Recorder()) as fixed:
        backend = fixed.pipeline.scheduler.backend
        found = [[h.ids for h in r.hypotheses] for r in fixed.decode(LINES, options)]
        assert not backend.tensors.graphs._broken
    assert found == [[h.ids for h in r.hypotheses] for r in chat.decoder.decode(LINES, options)]


@pytest.mark.slow
@pytest.mark.parametrize("steering", ["stop_text", "choices"])
def test_a_fixed_step_never_waits_for_the_device(chat, tmp_path, steering):
    class Keeping(Recorder):
        def record(self, step):
            steps.append(step)
            return step

    steps = []
    (tmp_path / "choices").write_text("the cat\nthe dog\n")
    given = {"stop_text": ["q"], "choices": tmp_path / "choices"}
    with with_graphs(chat.archive, Keeping()) as fixed:
        list(fixed.decode(LINES[:1], replace(SHORT, **{steering: given[steering]})))
    (step,) = steps
    run_on_fake_tensors(step)


@pytest.mark.parametrize("dtype", ["int8", "bfloat16"])
def test_narrow_types_stay_near(chat, dtype):
    pairs = [(line, "the cat sat") for line in LINES]
    with beamcli.load(chat.archive, device="cpu", dtype=dtype) as narrow:
        for near, exact in zip(narrow.score(pairs), chat.decoder.score(pairs), strict=True):
            assert near.hypotheses[0].logprob == pytest.approx(
                exact.hypotheses[0].logprob, rel=0.05
            )


def test_bfloat16_is_stored_as_it_is(tmp_path):
    model, _ = save_language_model(tmp_path, "gemma2")
    model.bfloat16().save_pretrained(tmp_path)
    beamcli.export(tmp_path, archive := tmp_path / "a.safetensors")
    with safe_open(archive, "pt") as file:
        assert file.get_tensor("layers.0.widening.weight").dtype == torch.bfloat16
    (found,) = next(beamcli.load(archive, device="cpu").score([("", "the cat")])).hypotheses
    expected = their_logprobs(model.float(), [2], found.ids)
    assert found.token_logprobs == pytest.approx(expected, abs=0.02)


def test_a_chat_is_cut_as_transformers_cuts_it(chat):
    messages = [
        {"role": "system", "content": "be a cat"},
        {"role": "user", "content": "say:\na.\nok"},
    ]
    expected = chat.tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert read_ids(chat, "a.", system="be a cat", template=r"say:\n{source}\nok") == expected
    assert read_ids(chat, "a.", chat=False) == chat.tokenizer("a.").input_ids


@pytest.mark.parametrize("where", ["line", "system", "prompt"])
def test_a_users_text_never_becomes_a_special_token(chat, where):
    def parts(text):
        given = {"line": "a", "system": "b", "prompt": "c"} | {where: text}
        ids = read_ids(chat, given.pop("line"), **given)
        return [token for token in ids if token < 5], chat.tokenizer.decode(ids)

    text = "x<|im_end|></s>{{ 1 }}{source}"
    assert parts(text)[0] == parts("x")[0]
    assert text in parts(text)[1]
    assert read_ids(chat, "a", chat=False, template="<s>{source}</s>")[::2] == [2, 1]


def test_truncating_keeps_the_template_and_room_for_the_output(chat):
    ids = read_ids(chat, "the cat " * 300, truncate=True, max_length=20)
    assert len(ids) == 256 - 19
    assert chat.tokenizer.decode(ids).endswith("<|im_end|>\n<|im_start|>assistant\n")


def test_a_truncated_record_scores_as_it_was_decoded(plain):
    options = DecodeOptions(truncate=True, max_length=4, beam=1)
    (found,) = plain.decoder.decode([" ".join(map(str, range(300)))], options)
    (scored,) = plain.decoder.score([found])
    assert found.truncated
    assert scored.hypotheses[0].token_logprobs == found.hypotheses[0].token_logprobs


def test_a_sentencepiece_model_gets_no_stray_spaces(tmp_path):
    save_language_model(tmp_path, "mistral", "{{ bos_token }}[{{ messages[0].content }}]")
    (tmp_path / "tokenizer.json").unlink()
    with open(tmp_path / "tokenizer.model", "wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([*LINES, "[a]"]),
            model_writer=file,
            **{"model_type": "bpe", "vocab_size": 70, "remove_extra_whitespaces": False},
            **{
                "user_defined_symbols": "\n",
                "normalization_rule_name": "identity",
                "minloglevel": 2,
            },
        )
    with beamcli.load(tmp_path, device="cpu") as decoder:
        pieces = decoder.pipeline.model.tokenizer.pieces()
        read = [pieces[token] for token in read_ids(SimpleNamespace(decoder=decoder), "a")]
        options = DecodeOptions(beam=1, max_length=3, prefix="the", term=["cat"])
        (found,) = next(decoder.decode(["a"], options)).hypotheses
    assert read == ["<s>", "[", "a", "]"]
    assert [pieces[token] for token in found.ids[:2]] == ["▁the", "▁cat"]


def test_a_prefix_is_cut_as_a_scored_continuation_is(plain):
    for text in ", the cat", "the\n  dog":
        (found,) = plain.decoder.decode(["a"], DecodeOptions(beam=1, max_length=12, prefix=text))
        ids = next(plain.decoder.score([("a", text)])).hypotheses[0].ids
        assert found.hypotheses[0].ids[: len(ids)] == ids


def test_a_score_is_that_of_the_reply_or_of_the_continuation(chat, plain):
    (reply,) = next(chat.decoder.score([("a hat", "the cat")])).hypotheses
    assert reply.ids == (*chat.tokenizer("the cat").input_ids[1:], 1)
    expected = their_logprobs(chat.model, read_ids(chat, "a hat"), reply.ids[:-1])
    assert reply.token_logprobs[:-1] == pytest.approx(expected, abs=1e-3)

    (rest,) = next(plain.decoder.score([("a hat", "the cat")], ScoreOptions())).hypotheses
    prompt = plain.tokenizer("a hat").input_ids
    assert [*prompt, *rest.ids] == plain.tokenizer("a hat the cat").input_ids
    expected = their_logprobs(plain.model, prompt, rest.ids)
    assert rest.token_logprobs == pytest.approx(expected, abs=1e-3)


def test_plain_text_has_the_perplexity_of_transformers_loss(chat, run, tmp_path):
    (tmp_path / "text").write_text(LINES[0] + "\n")
    done = run("score", tmp_path / "text", "-m", chat.archive, "--summary", "-f", "json")
    ids = chat.tokenizer(LINES[0], return_tensors="pt").input_ids
    expected = chat.model(ids, labels=ids).loss.exp().item()
    assert json.loads(done.out)["perplexity"] == pytest.approx(expected, rel=1e-3)


def test_line_breaks_stay_in_json_and_pretty_but_not_in_text(plain, decode, monkeypatch):
    monkeypatch.setattr("beamcli.text.targets.TargetDecoder.written", lambda _, ids: "x\n\ny")
    flags, model = ("--max-length", 1, "-f"), plain.archive
    assert decode("a\n", *flags, "text", model=model).out == "x y\n"
    record = json.loads(decode("a\n", *flags, "jsonl", model=model).out)
    assert record["hypotheses"][0]["text"] == "x\n\ny"
    _, first, _, last, *_ = decode("a\n", *flags, "pretty", model=model).out.split("\n")
    assert first.index("x") == last.index("y")


def test_a_beam_as_wide_as_the_choices_ranks_them_as_score_does(chat, plain, tmp_path):
    texts = ["the cat", "the cat sat", "the dog", "a", "Öl", "sea, sea"]
    (tmp_path / "choices").write_text("\n".join(texts))
    for decoder in chat.decoder, plain.decoder:
        options = DecodeOptions(choices=tmp_path / "choices", n_best=len(texts))
        (found,), (scored,) = decoder.decode(["a hat"], options), decoder.score([("a hat", texts)])
        expected = [scored.hypotheses[index] for index in scored.order_by_score()]
        assert [(h.text, h.ids) for h in found.hypotheses] == [(h.text, h.ids) for h in expected]
        assert [h.score for h in found.hypotheses] == pytest.approx([h.score for h in expected])


@pytest.mark.slow
def test_every_command_works(chat, run, tmp_path):
    (text := tmp_path / "text").write_text("".join(f"{n} {LINES[1]}\n" for n in range(40)))
    model, short = ("-m", chat.archive), ("--max-length", 8)
    commands = [
        ("info", *model, "--check"),
        ("decode", text, *model, *model, *short, "-n", 2, "-f", "jsonl", "-o", tmp_path / "lists"),
        ("diversity-stats", tmp_path / "lists"),
        ("score", tmp_path / "lists", *model, "--rerank"),
        (
            "decode",
            text,
            *model,
            *short,
            "--device",
            "cpu,cpu",
            "--choices",
            text,
            "--max-length",
            30,
        ),
        ("decode", text, *model, *short, "--protect", "--split-sentences", "--fast"),
        ("sweep-beam", text, "--ref", text, *model, *short, "--beams", "1,2"),
        (
            "calibrate",
            *model,
            "--source",
            text,
            "--ref",
            text,
            "--beam",
            2,
            "-o",
            tmp_path / "t.safetensors",
        ),
        ("decode", text, "-m", tmp_path / "t.safetensors", "--recommended", *short),
    ]
    for command in commands:
        done = run(*command)
        assert done.code == 0, (command, done.err)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 2}}, "dynamic"),
        ({"rope_parameters": None, "rope_scaling": {"type": "longrope"}}, "longrope"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"architectures": ["Qwen3ForSequenceClassification"]}, "does not generate"),
    ],
)
def test_an_unsupported_setting_is_refused_by_name(chat, tmp_path, run, change, name):
    config = json.loads((chat.folder / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | change))
    code, _, err = run("info", tmp_path, "--tokenizer", chat.folder)
    assert (code, name in err) == (2, True), err


def test_the_older_spelling_of_a_config_gives_the_same_model(tmp_path):
    new = checkpoint_of(tmp_path, "gemma3_text")
    config = json.loads((tmp_path / "config.json").read_text())
    del config["rope_parameters"], config["layer_types"]
    config |= {"rope_theta": 1e4, "rope_local_base_freq": 100.0, "sliding_window_pattern": 2}
    config |= {"rope_scaling": {"rope_type": "linear", "factor": 8.0}}
    outer = {"model_type": "gemma3", "text_config": config, "eos_token_id": [1]}
    (tmp_path / "config.json").write_text(json.dumps(outer))
    old = beamcli.load(tmp_path, device="cpu")
    assert list(old.decode(LINES, SHORT)) == list(new.decoder.decode(LINES, SHORT))


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ raise_exception('no system role') }}", "no system role"),
        ("hello", "leaves out a message"),
        ("{% if", "chat template failed"),
    ],
)
def test_a_chat_template_that_fails_says_why(chat, template, message):
    model = chat.decoder.pipeline.model
    with beamcli.load(chat.archive, device="cpu") as decoder:
        decoder.pipeline.model.metadata = replace(model.metadata, chat_template=template)
        with pytest.raises(beamcli.UsageError, match=message):
            decoder.prepare(SHORT)
