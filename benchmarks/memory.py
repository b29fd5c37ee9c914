"""The command's peak memory for growing inputs: a file's lines, over and over.

python -m benchmarks.memory SOURCE 2000 20000 -- decode --fast
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from benchmarks.compare import read_lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("counts", type=int, nargs="+")
    parser.add_argument("--stall", type=float, default=0, help="seconds before reading the output")
    divider = sys.argv.index("--")
    arguments = parser.parse_args(sys.argv[1:divider])
    lines, command = (
        read_lines(arguments.source),
        [sys.executable, "-m", "beamcli", *sys.argv[divider + 1 :]],
    )
    print("| Lines | Peak memory |\n|--:|--:|")
    for count in arguments.counts:
        with tempfile.TemporaryFile() as file:
            file.writelines(f"{line}\n".encode() for line in islice(cycle(lines), count))
            file.seek(0)
            process = subprocess.Popen(command, stdin=file, stdout=subprocess.PIPE)
            time.sleep(arguments.stall)
            assert process.stdout is not None
            assert sum(1 for _ in process.stdout) == count
            _, status, usage = os.wait4(process.pid, 0)
            assert status == 0
        print(f"| {count:,} | {usage.ru_maxrss * 1024 / 1e9:.2f} GB |", flush=True)


if __name__ == "__main__":
    main()
