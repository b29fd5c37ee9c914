import base64
import io
import json
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event

import pytest
from libretranslatepy import LibreTranslateAPI

import beamcli
from beamcli import DecodeOptions, ServerOptions
from beamcli.io.formats import as_jsonl
from tests.server.running import Client, serving, until

LINES = ["I am tired.", "", "Where is the station?"]


@pytest.fixture(scope="module")
def decoder():
    with beamcli.load(device="cpu") as decoder:
        yield decoder


@pytest.fixture(scope="module")
def client(decoder):
    with serving(decoder, DecodeOptions(prune=3), max_queue=40) as client:
        yield client


def records(results):
    return [json.loads(as_jsonl(result, 1)) for result in results]


def test_the_records_are_those_of_the_commands(decoder, client):
    expected = decoder.decode(LINES, DecodeOptions(prune=3, beam=7, n_best=2))
    answer = client("/decode", {"sources": LINES, "options": {"beam": 7, "n-best": 2}})
    assert answer == (200, {"results": records(expected)})
    targets = ["Ich bin müde.", "", ["Wo?", "Da."]]
    answer = client("/score", {"sources": LINES, "targets": targets})
    assert answer == (200, {"results": records(decoder.score(zip(LINES, targets, strict=True)))})
    assert client("/explain", {"source": LINES[0], "ref": "Ich bin müde."})[1]["verdict"] == "found"


def test_a_source_is_scored_with_its_own_prompt(decoder, client):
    body = {"sources": [{"source": LINES[0], "prompt": "Hello! "}], "targets": ["Ja."]}
    expected = decoder.score([(LINES[0], "Ja.")], beamcli.ScoreOptions(prompt="Hello! "))
    assert client("/score", body) == (200, {"results": records(expected)})
    for changes, status in ({"sources": [5]}, 422), ({"targets": [5]}, 400), ({"targets": []}, 400):
        assert client("/score", body | changes)[0] == status


def test_alternatives_fit_the_servers_groups(decoder):
    with serving(decoder, DecodeOptions(strategy="diverse", beam=2, groups=2)) as client:
        body = {"q": LINES[0], "source": "en", "target": "de", "alternatives": 2}
        assert client("/translate", json.dumps(body))[1]["alternatives"]


def test_a_default_gives_way_to_a_search_that_has_no_use_for_it(client):
    assert client("/decode", {"sources": LINES, "options": {"strategy": "sample"}})[0] == 200


@pytest.mark.parametrize(
    "options",
    [
        {"model": "sample:zh-en"},
        {"glossary": "g.tsv"},
        {"translation-memory": "m.tsv"},
        {"choices": "c.txt"},
        {"method": "mine:Method"},
        {"select": "mine:rerank"},
        {"rule": ["mine:Rule"]},
        {"protect_pattern": ["a"]},
        {"file_encoding": "latin-1"},
        {"beam": 65},
        {"n_best": 65},
        {"beam": "wide"},
        {"method": ["raw"]},
        {"max_length": 10**9},
        {"temperature": 2},
        [],
    ],
    ids=str,
)
def test_options_that_are_refused(client, options):
    status, answer = client("/decode", {"sources": ["a"], "options": options})
    assert (status, list(answer)) == (400, ["error"])


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        ("{", {}, 400),
        ('{"sources": ["\\ud800"]}', {}, 400),
        ({"source": "a"}, {}, 400),
        ({"sources": "a"}, {}, 400),
        ({"sources": [1]}, {}, 422),
        ({"sources": ["a"] * 257}, {}, 413),
        ({"sources": ["a" * 10_001]}, {}, 413),
        ("", {"Content-Length": "2000000"}, 413),
        ({"sources": ["a"]}, {"Host": "example.org"}, 403),
        ({"sources": ["a"]}, {"Origin": "https://example.org"}, 403),
        ({"sources": ["a"]}, {"Origin": "null"}, 403),
        ({"sources": ["a"]}, {"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
    ],
    ids=range(12),
)
def test_requests_and_their_statuses(client, body, headers, status):
    assert client("/decode", body, **headers)[0] == status


def test_other_machines_need_a_key(decoder):
    for options in {"host": "0.0.0.0"}, {"allow_host": ["example.org"]}:
        with pytest.raises(beamcli.UsageError, match="--api-key"):
            ServerOptions(**options)
    with serving(decoder, api_key="secret") as client:
        for key, status in ("", 401), ("Bearer wrong", 401), ("Bearer secret", 200):
            assert client("/decode", {"sources": ["a"]}, Authorization=key)[0] == status
        assert client("/translate", {"q": "a", "source": "en", "target": "de"})[0] == 403
        assert (
            LibreTranslateAPI(client.url, "secret").translate(LINES[0], "en", "de")
            == "Ich bin müde."
        )


@pytest.fixture
def held(decoder, monkeypatch):
    """Holds each request until it is released or abandoned, and lists them all."""
    run, release, windows = decoder.pipeline.run, Event(), []

    def holding(front_end, lines, abandoned, admit):
        windows.append((len(lines[0]), abandoned))
        until(lambda: release.is_set() or abandoned.is_set())
        return run(front_end, lines, abandoned=abandoned, admit=admit)

    monkeypatch.setattr(decoder.pipeline, "run", holding)
    yield release, windows
    release.set()


def test_the_queue_has_a_limit_and_a_bad_line_fails_alone(client, held):
    (release, windows), sources = (
        held,
        [[LINES[0]], ["Hello.", "a " * 999], [LINES[2]], ["Hi."] * 36],
    )
    with ThreadPoolExecutor(4) as pool:
        answers = []
        for count, lines in enumerate(sources, 1):
            answers.append(pool.submit(client, "/decode", {"sources": lines}))
            client.wait_for_lines(sum(map(len, sources[:count])))
        assert client("/decode", {"sources": ["a"]})[0] == 503
        release.set()
    first, bad, good, _ = (answer.result() for answer in answers)
    assert [size for size, _ in windows] == [1, 2, 1, 36]
    assert (first[0], bad[0], bad[1]["line"]) == (200, 422, 2)
    (record,) = good[1]["results"]
    assert (record["id"], record["hypotheses"][0]["text"]) == (0, "Wo ist der Bahnhof?")


def test_a_client_that_leaves_cancels_its_work(client, held):
    release, windows = held
    running = client.send("/decode", {"sources": ["a"]})
    until(lambda: windows)
    waiting = client.send("/decode", {"sources": ["b", "c"]})
    client.wait_for_lines(3)
    waiting.close()
    client.wait_for_lines(1)
    until(lambda: len(windows) == 2 and windows[1][1].is_set())
    assert not windows[0][1].is_set()
    running.close()
    until(windows[0][1].is_set)
    release.set()
    assert client("/decode", {"sources": ["d"]})[0] == 200


def test_sentences_count_towards_the_queue(decoder, client, monkeypatch):
    submit, submitted = decoder.pipeline.scheduler.submit, []

    def waiting(plan, sources, abandoned, priority):
        submitted.append(abandoned)
        abandoned.wait(60)
        return submit(plan, sources, abandoned, priority)

    monkeypatch.setattr(decoder.pipeline.scheduler, "submit", waiting)
    pair, text = {"source": "en", "target": "de"}, "I am tired. " * 15
    requests = [
        lambda count: ("/translate", pair | {"q": [text] * count}),
        lambda count: ("/translate", pair | {"q": f"<p>{text}</p>" * count, "format": "html"}),
        lambda count: ("/decode", {"sources": [text] * count}),
    ]
    for request in requests:
        status, answer = client(*request(3))
        assert (status, "40 sentences" in answer["error"], submitted) == (413, True, [])
        running = client.send(*request(2))
        until(lambda: submitted)
        assert (client("/health")[1]["lines"], client(*request(1))[0]) == (30, 503)
        running.close()
        client.wait_for_lines(0)
        assert submitted.pop().is_set()


def test_a_client_that_leaves_a_shared_batch_is_not_searched(echo, monkeypatch):
    with beamcli.load(echo, threads=1) as decoder, serving(decoder) as client:
        scheduler, release, batches, submitted = decoder.pipeline.scheduler, Event(), [], []
        encode, submit = scheduler.backend.encode, scheduler.submit

        def held_encode(sources):
            batches.append([source.text for source in sources])
            release.wait(60)
            return encode(sources)

        def noted_submit(*arguments):
            submitted.append(submit(*arguments))
            return submitted[-1]

        monkeypatch.setattr(scheduler.backend, "encode", held_encode)
        monkeypatch.setattr(scheduler, "submit", noted_submit)
        first = client.send("/decode", {"sources": ["a"]})
        until(lambda: batches)
        leaving, staying = (client.send("/decode", {"sources": [word]}) for word in "bc")
        until(lambda: len(submitted) == 3)
        leaving.close()
        client.wait_for_lines(2)
        release.set()
        with closing(first), closing(staying):
            assert first.getresponse().status == staying.getresponse().status == 200
        assert batches == [["a"], ["c"]]


@pytest.mark.parametrize("source", ["boom", "nan"])
def test_a_models_failure_is_the_servers(echo, source):
    with beamcli.load(echo) as decoder, serving(decoder, languages="en:de") as client:
        for path, body in {
            "/decode": {"sources": [source]},
            "/score": {"sources": [source], "targets": ["a"]},
            "/explain": {"source": source},
            "/translate": {"q": source, "source": "en", "target": "de"},
        }.items():
            assert (path, client(path, body)[0]) == (path, 500)
        assert client("/decode", {"sources": ["a"]})[0] == 200


def test_a_model_that_breaks_its_contract_is_the_servers_failure(decoder, client, monkeypatch):
    def encode(sources):
        raise beamcli.ModelError("the model breaks its contract")

    monkeypatch.setattr(decoder.pipeline.scheduler.backend, "encode", encode)
    assert client("/decode", {"sources": ["a"]})[0] == 500


@pytest.mark.slow
def test_a_model_of_images_takes_uploads_and_never_paths(tmp_path):
    from PIL import Image

    from tests.models.bridged import save_bridged

    save_bridged(tmp_path / "model", "captioner")
    Image.new("RGB", (40, 30), "red").save(picture := io.BytesIO(), "png")
    (path := tmp_path / "red.png").write_bytes(picture.getvalue())
    upload = {"data": base64.b64encode(picture.getvalue()).decode(), "name": "red.png"}
    options = DecodeOptions(beam=2, max_length=4)
    with beamcli.load(tmp_path / "model") as decoder, serving(decoder, options) as client:
        (record,) = client("/decode", {"sources": [upload]})[1]["results"]
        assert record == records(decoder.decode([str(path)], options))[0] | {"source": "red.png"}
        assert client("/explain", {"source": upload})[1]["searches"][0]["source"] == "red.png"
        for source in str(path), {"source": str(path)}:
            assert client("/decode", {"sources": [source]})[0] == 400
        status, answer = client("/decode", {"sources": [upload | {"data": "AAAA"}]})
        assert (status, "beamcli-" in answer["error"]) == (422, False)
        half = {"data": base64.b64encode(picture.getvalue().ljust(12 << 20)).decode()}
        assert client("/decode", {"sources": [half, half]})[0] == 200
        too_large = 413, {"error": "the files of a request may have 24 MiB together"}
        assert client("/decode", {"sources": [half, half, upload]}) == too_large
        assert client("/decode", "", **{"Content-Length": str(40 << 20)}) == too_large


@pytest.mark.slow
def test_sigterm_finishes_what_is_running():
    command = [sys.executable, "-m", "beamcli", "serve", "--port", "0", "-b", "40"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            client = Client(int(server.stderr.readline().rpartition(":")[2]))
            connection = client.send("/decode", {"sources": [LINES[2]] * 256})
            client.wait_for_lines(256)
        finally:
            server.send_signal(signal.SIGTERM)
        assert len(json.load(connection.getresponse())["results"]) == 256
        assert (server.wait(), server.stderr.read()) == (143, "")


@pytest.mark.slow
def test_sigterm_has_a_deadline_for_clients_that_neither_read_nor_write():
    command = [sys.executable, "-m", "beamcli", "serve", "--port", "0", "--stop-timeout", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            client = Client(int(server.stderr.readline().rpartition(":")[2]))
            silent = client.send("/decode", "{", **{"Content-Length": "9"})
            with closing(silent), socket.create_connection(("127.0.0.1", client.port)) as deaf:
                # A record repeats a source's other keys, so the answers overflow all buffers.
                body = json.dumps({"sources": [{"source": "", "note": "a" * 1_000_000}]})
                head = f"POST /decode HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
                deaf.settimeout(2)
                with pytest.raises(TimeoutError):
                    deaf.sendall(f"{head}\r\n\r\n{body}".encode() * 80)
                server.send_signal(signal.SIGTERM)
                assert server.wait(30) == 143
            assert server.stderr.read() == ""
        finally:
            server.kill()
