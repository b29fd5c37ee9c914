"""What `serve` adds to a lone request, what 32 clients get, and how long a short request waits.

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
from itertools import cycle
from pathlib import Path
from typing import Any

import beamcli
from benchmarks.compare import proc_field, read_lines

Decode = Callable[..., list[str]]
_CLIENTS = 32
_MIXED: list[dict[str, Any]] = [
    {},
    {"beam": 3, "method": "raw"},
    {"beam": 8, "ban": ["Auto"]},
    {"beam": 6, "strategy": "diverse", "n_best": 3},
]


def ask(connection: http.client.HTTPConnection, lines: list[str], **options: Any) -> list[str]:
    connection.request(
        "POST", "/decode", json.dumps({"sources": lines, "options": options}).encode()
    )
    return [r["hypotheses"][0]["text"] for r in json.load(connection.getresponse())["results"]]


def seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def connect(port: int) -> http.client.HTTPConnection:
    return http.client.HTTPConnection("127.0.0.1", port)


def crowd(port: int, lines: list[str]) -> list[str]:
    """Each client sends one line at a time, with the options of that line's place."""
    places, outputs = iter(range(len(lines))), [""] * len(lines)

    def client(_: int) -> None:
        connection = connect(port)
        for place in places:
            (outputs[place],) = ask(connection, [lines[place]], **_MIXED[place % len(_MIXED)])

    with ThreadPoolExecutor(_CLIENTS) as pool:
        list(pool.map(client, range(_CLIENTS)))
    return outputs


def lone(port: int, decode: Decode, lines: list[str]) -> None:
    connection, times = connect(port), list[tuple[float, float]]()
    for start in range(0, 100, 20):  # in turns, and not by the line, which would cool the caches
        some = lines[start : start + 20]
        direct = [seconds(partial(decode, [line])) for line in some]
        times += zip(
            direct, [seconds(partial(ask, connection, [line])) for line in some], strict=True
        )
    in_python = statistics.median(direct for direct, _ in times)
    added = statistics.median(served - direct for direct, served in times)
    print(f"one line: {1000 * in_python:.1f} ms in Python, and {1000 * added:.1f} ms more served")


def many(port: int, decode: Decode, lines: list[str], repeats: int) -> None:
    def as_files() -> list[str]:
        outputs, step = [""] * len(lines), len(_MIXED)
        for first, options in enumerate(_MIXED):
            outputs[first::step] = decode(lines[first::step], **options)
        return outputs

    print(f"the same text: {crowd(port, lines) == as_files()}")
    calls = as_files, partial(crowd, port, lines)
    turns = [[len(lines) / seconds(call) for call in calls] for _ in range(repeats)]
    rates = map(statistics.median, zip(*turns, strict=True))
    print("files: {:.0f} lines/s; 32 clients: {:.0f} lines/s".format(*rates))


def beside_a_long_request(port: int, lines: list[str]) -> None:
    connection, short = connect(port), sorted(lines, key=len)[: len(lines) // 2 : len(lines) // 40]
    alone = [min(seconds(partial(ask, connection, [line])) for _ in range(2)) for line in short]
    long = [" ".join(lines[at : at + 4]).replace(".", ",") for at in range(256)]
    with ThreadPoolExecutor(1) as pool:
        job, ratios = pool.submit(ask, connect(port), long, plain=True), list[float]()
        for line, usual in cycle(zip(short, alone, strict=True)):
            time.sleep(usual)
            if job.done():
                break
            ratios.append(seconds(partial(ask, connection, [line])) / usual)
    print(
        f"beside a request of 256 long lines, {len(ratios)} short ones took "
        f"{statistics.median(ratios):.1f} times their time alone, and at most {max(ratios):.1f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--model", default="sample:en-de")
    parser.add_argument("--repeats", type=int, default=3, help="rates are the median")
    parser.add_argument("--requests", type=int, default=0, help="for watching the memory")
    given = parser.parse_args()
    decoder, lines = beamcli.load(given.model), read_lines(given.source)

    def decode(lines: list[str], **options: Any) -> list[str]:
        chosen = beamcli.DecodeOptions(target_lang="de", **options)
        return [result.text for result in decoder.decode(lines, chosen)]

    flags = ["--port", "0", "-m", given.model, "--target-lang", "de"]
    command = [sys.executable, "-m", "beamcli", "serve", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr
        try:
            address = next(line for line in server.stderr if "listening" in line)
            lone(port := int(address.rpartition(":")[2]), decode, lines)
            many(port, decode, lines, given.repeats)
            beside_a_long_request(port, lines)
            for done in range(4) if given.requests else ():
                crowd(port, (lines * given.requests)[: given.requests // 4])
                memory = proc_field(f"{server.pid}/status", "VmRSS")
                print(f"after {(done + 1) * given.requests // 4} more requests: {memory}")
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
