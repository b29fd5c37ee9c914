"""Makes unfinished jobs with the beamcli that Python imports. README.md says how to run it."""

import json
import os
import sys
from pathlib import Path

from make_samples import make_unfinished_job, run, spread, write

LINES = ["Thanks! See you later. Bye.", "It costs 1,050.75 dollars.", "Hello {name}!"]
JOBS = {
    "bare.txt": "decode long.md",
    "spelt-out.txt": "decode long.md --input-format text --no-protect --no-split-sentences",
    "split.txt": "decode long.md --split-sentences",
    "protected.txt": "decode long.md --protect",
}
SWEEP = "sweep-beam source.en --beams 3 --methods bp-norm --dtype float32 --save cells"

if __name__ == "__main__":
    for name in "jobs", "whole":
        Path(sys.argv[1], name).mkdir(parents=True)
    os.chdir(sys.argv[1])
    write("long.md", spread(LINES))
    write("source.en", LINES)
    jobs = {name: f"{command} --dtype float32" for name, command in JOBS.items()}
    for name, command in jobs.items():
        make_unfinished_job(name, command, "whole")
    run(f"{SWEEP} -f json -o sweep.json")
    write("commands.json", [json.dumps({"jobs": jobs, "sweep": SWEEP}, indent=1)])
