"""What `serve` adds to a lone request, what 32 clients get, and whether its memory grows.

python -m benchmarks.server SOURCE

The clients run in this process, on the same cores as the server, and talk to it over loopback.
"""

import argparse
import http.client
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path

import beamcli
from benchmarks.compare import proc_field, read_lines

_CLIENTS = 32


def ask(connection: http.client.HTTPConnection, line: str) -> str:
    connection.request("POST", "/decode", json.dumps({"sources": [line]}).encode())
    return json.load(connection.getresponse())["results"][0]["hypotheses"][0]["text"]


def seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def crowd(port: int, lines: list[str]) -> dict[str, str]:
    def client(index: int) -> list[tuple[str, str]]:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        return [(line, ask(connection, line)) for line in lines[index::_CLIENTS]]

    with ThreadPoolExecutor(_CLIENTS) as pool:
        return dict(chain.from_iterable(pool.map(client, range(_CLIENTS))))


def measure(port: int, pid: int, lines: list[str], requests: int) -> None:
    decoder, connection = beamcli.load(), http.client.HTTPConnection("127.0.0.1", port)

    def decode(lines: list[str]) -> list[str]:
        return [result.text for result in decoder.decode(lines)]

    lone: list[tuple[float, float]] = []
    for start in range(0, 200, 20):  # in turns, and not by the line, which would cool the caches
        some = lines[start : start + 20]
        direct = [seconds(partial(decode, [line])) for line in some]
        lone += zip(direct, [seconds(partial(ask, connection, line)) for line in some], strict=True)
    in_python = statistics.median(direct for direct, _ in lone)
    added = statistics.median(served - direct for direct, served in lone)
    print(f"one line: {1000 * in_python:.1f} ms in Python, and {1000 * added:.1f} ms more served")
    calls = partial(decode, lines), partial(crowd, port, lines)
    turns = [[len(lines) / seconds(call) for call in calls] for _ in range(5)]
    rates = map(statistics.median, zip(*turns, strict=True))
    print("a file: {:.0f} lines/s; 32 clients: {:.0f} lines/s".format(*rates))
    print(f"the same text: {crowd(port, lines) == dict(zip(lines, decode(lines), strict=True))}")
    for done in range(requests // 4, requests + 1, requests // 4 or 1) if requests else ():
        crowd(port, (lines * requests)[: requests // 4])
        print(f"after {done} more requests: {proc_field(f'{pid}/status', 'VmRSS')}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--requests", type=int, default=20_000, help="for watching the memory")
    given = parser.parse_args()
    command = [sys.executable, "-m", "beamcli", "serve", "--port", "0", "-b", "5"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr
        try:
            port = int(server.stderr.readline().rpartition(":")[2])
            measure(port, server.pid, read_lines(given.source), given.requests)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
