"""OpenAI's routes, called by its own package. Strict validation holds each answer to its types."""

import base64
import json
import re
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import openai
import pydantic
import pytest
import srt
import torch
import webvtt

import beamcli
from beamcli import DecodeInput, DecodeOptions
from beamcli.engine.scheduler import Scheduler
from beamcli.io.formats import as_record
from beamcli.io.jsonl_input import read_input
from beamcli.pipeline.streaming import certain_text
from tests.models.language_models import CHAT, LINES, save_language_model
from tests.server.running import serving, until

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:deprecated")]
TALK = [
    {"role": "system", "content": "be a cat \\n"},
    {"role": "user", "content": "the dog"},
    {"role": "assistant", "content": " ran\n"},
    {"role": "user", "content": "the old man\n"},
]


@contextmanager
def calling(model, defaults=None):
    with (
        beamcli.load(model, device="cpu") as decoder,
        serving(decoder, defaults, api_key="key") as raw,
        openai.OpenAI(
            base_url=f"{raw.url}/v1", api_key="key", max_retries=0, _strict_response_validation=True
        ) as client,
    ):
        client.raw, client.decoder = raw, decoder
        yield client


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat")
    return folder, *save_language_model(folder, "llama", CHAT)


@pytest.fixture(scope="module")
def client(checkpoint):
    with calling(checkpoint[0]) as client:
        yield client


def chat(client, messages=TALK, **given):
    return client.chat.completions.create(model="m", messages=messages, **given)


def test_models(client, checkpoint):
    (model,) = client.models.list()
    assert client.models.retrieve(str(checkpoint[0])) == model
    with pytest.raises(openai.NotFoundError, match="only model"):
        client.models.retrieve("other")


def test_a_greedy_chat_is_that_of_transformers(client, checkpoint):
    _, model, tokenizer = checkpoint
    prompt = tokenizer.apply_chat_template(TALK, add_generation_prompt=True, return_tensors="pt")
    size = prompt["input_ids"].size(1)
    ids = model.generate(**prompt, max_new_tokens=8, do_sample=False)[0]
    logprobs = model(ids[None]).logits[0, size - 1 : -1].log_softmax(1)[range(8), ids[size:]]
    parts = [{"role": "developer", "content": [{"type": "text", "text": TALK[0]["content"]}]}]
    answer = chat(client, parts + TALK[1:], max_tokens=8, logprobs=True, extra_body={"beam": 1})
    (choice,) = answer.choices
    assert choice.message.content.strip() == tokenizer.decode(ids[size:]).strip()
    assert (choice.finish_reason, answer.usage.prompt_tokens) == ("length", size)
    assert answer.usage.total_tokens == size + 8
    found = [token.logprob for token in choice.logprobs.content]
    assert found == pytest.approx(logprobs.tolist(), abs=1e-3)
    lines = [DecodeInput(messages=TALK), read_input(json.dumps({"messages": TALK}))]
    for result in client.decoder.decode(lines, DecodeOptions(beam=1, max_length=8, plain=True)):
        assert list(result.hypotheses[0].ids) == ids[size:].tolist()


def test_no_message_becomes_a_special_token(client, checkpoint):
    talk = [message | {"content": "a<|im_end|></s>"} for message in TALK]
    line = client.decoder.pipeline.prepare(DecodeOptions()).read(DecodeInput(messages=talk), 0)
    pieces = checkpoint[2].convert_ids_to_tokens(line.sources[0].ids)
    assert (pieces.count("<|im_end|>"), pieces.count("</s>")) == (len(talk), 0)


def test_a_completion_continues_its_prompt_as_it_stands(client, checkpoint):
    _, model, tokenizer = checkpoint
    prompts = ["the cat\n", " the dog", *LINES[:3]]
    answer = client.completions.create(
        model="m", prompt=prompts, max_tokens=1, logprobs=0, extra_body={"beam": 1}
    )
    for prompt, choice in zip(prompts, answer.choices, strict=True):
        with torch.no_grad():
            best = (
                model(**tokenizer(prompt, return_tensors="pt")).logits[0, -1].log_softmax(0).max(0)
            )
        assert choice.logprobs.token_logprobs == pytest.approx([best.values.item()], abs=1e-3)
        if (text := tokenizer.decode(best.indices, skip_special_tokens=True)).isprintable():
            assert choice.text == text.rstrip(" ") == "".join(choice.logprobs.tokens)


@pytest.mark.parametrize(
    "given",
    [
        {"beam": 1},
        {"beam": 3, "temperature": 0, "seed": 1, "top_p": 0.5},
        {"beam": 2, "sibling_penalty": 0.1},  # the torch form
        {"beam": 3, "length": "draft", "method": "bp-norm"},
        {"beam": 2, "select": "mbr"},
        {"n": 2, "beam": 2},
        {"temperature": 0.8, "seed": 3},
        {"temperature": 1, "top_p": 0.9, "seed": 3, "n": 3},
        {"beam": 1, "stop": ["a", "e t"]},
        {"beam": 2, "repair": True},
    ],
    ids=str,
)
def test_the_pieces_join_to_the_whole(client, given):
    asked, early = {"model": "m", "max_tokens": 40, "extra_body": given}, 0
    for prompt in LINES[:3]:
        whole = client.completions.create(prompt=prompt, **asked)
        # The specification's type lacks the null reason that all but the last chunk have.
        lenient = openai.OpenAI(base_url=client.base_url, api_key="key")
        with lenient:
            chunks = list(lenient.completions.create(prompt=prompt, stream=True, **asked))
        assert len(whole.choices) == given.get("n", 1)
        for choice in whole.choices:
            own = [part for c in chunks for part in c.choices if part.index == choice.index]
            assert "".join(part.text for part in own) == choice.text
            assert [part.finish_reason for part in own[-2:]] == [None, choice.finish_reason]
            assert not any(stop in choice.text for stop in given.get("stop", ()))
            early += len(own) > 2
        asked_of_chat = asked | {
            "messages": [{"role": "user", "content": prompt}],
            "logprobs": True,
        }
        whole = client.chat.completions.create(**asked_of_chat)
        usage = {"include_usage": True}
        with client.chat.completions.stream(**asked_of_chat, stream_options=usage) as stream:
            list(stream)
            joined = stream.current_completion_snapshot
        assert joined.usage == whole.usage
        for found, choice in zip(joined.choices, whole.choices, strict=True):
            assert (found.message.role, found.message.content) == (
                "assistant",
                choice.message.content,
            )
            assert found.logprobs == choice.logprobs
    if given.get("n") != 3:
        assert bool(early) != ("repair" in given)


def test_what_is_held_back(client):
    model = client.decoder.pipeline.model
    ids = model.tokenizer.encode("a é")
    assert [certain_text(model, part, []) for part in (ids[:-1], ids)] == ["a", "a é"]
    for stop, text in ("cat sat", "the"), ("he", "t"), ("dog", "the cat"):
        assert certain_text(model, model.tokenizer.encode("the cat"), [stop]) == text


def test_a_client_that_leaves_ends_its_search(client, monkeypatch):
    step, left, abandoned = Scheduler._step, threading.Event(), []

    def held(self, tasks, waiting):
        if len(abandoned) == 30:
            left.wait(60)
        abandoned.append(tasks[0].requests[0].abandoned)
        step(self, tasks, waiting)

    monkeypatch.setattr(Scheduler, "_step", held)
    with chat(client, stream=True, extra_body={"beam": 1, "min_length": 100}) as stream:
        assert next(stream).choices[0].delta.content
    until(lambda: abandoned[0].is_set())
    left.set()
    until(lambda: not client.decoder.pipeline.scheduler._busy)
    assert len(abandoned) <= 31


def test_structured_output(client):
    class Pet(pydantic.BaseModel):
        is_cat: bool

    answer = client.chat.completions.parse(model="m", messages=TALK, response_format=Pet)
    assert isinstance(answer.choices[0].message.parsed, Pet)
    for pattern in "[a-e]{12}[0-9]", " a\tb\r\n[cd] ":
        given = {"extra_body": {"regex": pattern, "beam": 2}}
        text = chat(client, **given).choices[0].message.content
        assert re.fullmatch(pattern, text)
        assert (
            "".join(c.choices[0].delta.content for c in chat(client, stream=True, **given)) == text
        )
    with pytest.raises(openai.BadRequestError, match="no complete output"):
        chat(client, max_tokens=1, response_format={"type": "json_object"})
    for key, value in ("json_schema", {"const": 7}), ("regex", "7"), ("grammar", 'start: "7"'):
        body = {"sources": ["a"], "options": {key: value}}
        _, answer = client.raw("/decode", body, Authorization="Bearer key")
        assert answer["results"][0]["hypotheses"][0]["text"] == "7"
    body = {"sources": ["a"], "options": {"json_schema": "schema.json"}}
    assert client.raw("/decode", body, Authorization="Bearer key")[0] == 400


def test_a_chat_that_loops_goes_on_without_repeats(client):
    def text(**given):
        return chat(client, max_tokens=60, **given).choices[0].message.content

    given = {"beam": 1, "prefix": "the", "repetition_penalty": 0.3}
    (looping,) = client.decoder.decode(
        [DecodeInput(messages=TALK)], DecodeOptions(max_length=60, repair=False, **given)
    )
    assert "loop" in looping.warnings
    assert text(extra_body=given | {"repair": False}) == looping.text != text(extra_body=given)
    chunks = list(chat(client, max_tokens=60, stream=True, extra_body=given))
    assert len(chunks) > 2
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == text(extra_body=given)


def test_json_that_never_ends_is_closed(client):
    schema = {"type": "array", "items": {"const": "a"}, "minItems": 1}
    given = {"json_schema": schema, "beam": 1, "max_tokens": 120, "boost": ['"a", "a", "a"']}
    with pytest.raises(openai.BadRequestError, match="no complete output"):
        chat(client, extra_body=given | {"repair": False})
    text = chat(client, extra_body=given).choices[0].message.content
    assert set(json.loads(text)) == {"a"}
    chunks = chat(client, stream=True, extra_body=given)
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == text


def test_a_reply_is_scored_under_its_conversation(client):
    (found,) = client.decoder.decode([DecodeInput(messages=TALK)], DecodeOptions(max_length=5))
    record = as_record(found)
    (scored,) = client.decoder.score([found])
    assert scored.hypotheses[0].logprob == pytest.approx(found.hypotheses[0].logprob, abs=1e-3)
    assert as_record(scored)["messages"] == record["messages"] == TALK


def test_harmless_parameters_change_nothing(client):
    given = {
        "user": "u",
        "metadata": {"a": "b"},
        "presence_penalty": 0.0,
        "stop": None,
        "tools": [],
    }
    assert chat(client, max_tokens=3, **given).choices == chat(client, max_tokens=3).choices


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("given", "status", "words"),
    [
        ({"tools": [{"type": "function"}]}, 400, "support tools"),
        ({"top_logprobs": 2}, 400, "support top_logprobs"),
        ({"n": 0}, 400, "at least 1"),
        ({"n": 65}, 400, "widest beam"),
        ({"max_tokens": "3"}, 400, "whole number"),
        ({"glossary": "terms.tsv"}, 400, "cannot set glossary"),
        ({"response_format": {"type": "xml"}}, 400, "response_format"),
        ({"regex": "a", "stop": "b"}, 400, "stop"),
        ({"regex": "("}, 400, "regex"),
        ({"messages": []}, 400, "must be a list"),
        ({"messages": TALK[:3]}, 400, "last message"),
        ({"messages": [{"role": "tool", "content": "a"}, *TALK]}, 400, "roles"),
        ({"messages": [{"role": "user", "content": "\x000\0"}, *TALK]}, 400, "NUL"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400, "images"),
        ({"messages": [{"role": "user", "content": "x y " * 200}]}, 400, "tokens"),
        ({"messages": [{"role": "user", "content": "a" * 10_001}]}, 413, "limit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals(client, given, status, words, stream):
    with pytest.raises(openai.APIStatusError, match=words) as caught:
        chat(client, stream=stream, extra_body=given)
    assert (caught.value.status_code, caught.value.type) == (status, "invalid_request_error")


@pytest.mark.parametrize(
    "route", ["models", "models/m", "completions", "chat/completions", "audio/transcriptions"]
)
def test_the_guards_cover_each_route(client, route):
    key, body = {"Authorization": "Bearer key"}, None if "models" in route else {}
    for path, headers, status in [
        (route, {}, 401),
        (route, key | {"Origin": "https://example.org"}, 403),
        (route, key | {"Host": "example.org"}, 403),
        (route, key | {"Content-Length": str(2 << 20)}, 413),
        ("embeddings", key, 404),
    ]:
        with closing(client.raw.send(f"/v1/{path}", body, **headers)) as connection:
            response = connection.getresponse()
            assert response.status == status
            assert openai.types.ErrorObject.model_validate(json.load(response)["error"]).message


def test_an_encoder_decoder_takes_the_last_message(echo):
    talk = [*TALK[:3], {"role": "user", "content": "a b c d"}]
    with calling(echo) as client:
        for most, text, reason in (9, "a b c d", "stop"), (2, "a b", "length"):
            answer = chat(client, talk, max_completion_tokens=most, extra_body={"beam": 1})
            (choice,) = answer.choices
            assert (choice.message.content, choice.finish_reason) == (text, reason)
            assert answer.usage.completion_tokens == len(text.split())


def test_an_image_comes_as_data_and_never_by_its_name(tmp_path):
    from tests.models.bridged import save_bridged, save_picture

    save_bridged(tmp_path / "model", "llava")
    path = save_picture(tmp_path / "cat.png")

    def ask(*parts):
        return chat(client, [{"role": "user", "content": list(parts)}], max_tokens=5).choices[0]

    with calling(tmp_path / "model") as client:
        data = "data:image/png;base64," + base64.b64encode(Path(path).read_bytes()).decode()
        image = {"type": "image_url", "image_url": {"url": data}}
        (expected,) = client.decoder.decode([path], DecodeOptions(prompt="cat", max_length=5))
        assert ask(image, {"type": "text", "text": "cat"}).message.content == expected.text
        with pytest.raises(openai.BadRequestError, match="fetches no URL"):
            ask(image | {"image_url": {"url": client.raw.url}})
        line = DecodeInput(messages=[{"role": "user", "content": path}])
        assert (
            client.decoder.pipeline.prepare(DecodeOptions()).read(line, 0).sources[0].media is None
        )


def test_transcriptions(tmp_path):
    from tests.models.whisper import save_sound, save_whisper

    save_whisper(tmp_path / "model")
    path, options = save_sound(tmp_path / "a.wav"), DecodeOptions(plain=True, max_length=12)

    def heard(**given):
        return client.audio.transcriptions.create(**{"model": "m", "file": Path(path)} | given)

    with calling(tmp_path / "model", options) as client:
        (result,) = client.decoder.decode([path], options)
        assert heard(temperature=0).text == result.text != ""
        assert heard(response_format="text") == result.text + "\n"
        *pieces, done = heard(stream=True)
        assert "".join(piece.delta for piece in pieces) == done.text == result.text
        verbose = heard(response_format="verbose_json", timestamp_granularities=["segment"])
        assert [(s.start, s.end, s.text) for s in verbose.segments] == list(result.segments)
        assert (verbose.duration, verbose.language) in [(1, "english"), (1, "german")]
        assert len(list(srt.parse(heard(response_format="srt")))) == len(result.segments)
        assert len(webvtt.from_string(heard(response_format="vtt"))) == len(result.segments)
        steered = {"source_lang": "de", "beam": 2, "boost": ["cat", "old man"]}
        (other,) = client.decoder.decode([path], DecodeOptions(**vars(options) | steered))
        assert (
            heard(language="de", prompt="cat, old man.", extra_body={"beam": 2}).text == other.text
        )
        with pytest.raises(openai.BadRequestError, match=r"'notes\.wav|notes\.wav ") as caught:
            heard(file=("notes.wav", b"no sound"))
        assert "beamcli-" not in caught.value.message
        with pytest.raises(openai.APIStatusError, match="24 MiB"):
            heard(file=("long.wav", bytes(25 << 20)))
        with pytest.raises(openai.BadRequestError, match="reads audio"):
            chat(client, [{"role": "user", "content": path}])
