"""Stores Whisper's files with the beamcli that Python imports. README.md says how to run it."""

import json
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from make_samples import HUB_COMMIT, make_unfinished_job, run, write

sys.path.append(str(Path(__file__).parents[2]))
from tests.models.whisper import save_sound, save_whisper

SEARCH = "list -m someone/tiny-whisper --max-length 6 --dtype float32"
JOBS = {f"out.{form}": f"decode {SEARCH} -n 2 -f {form}" for form in ("moses", "jsonl")}
SWEEP = f"sweep-beam {SEARCH} --beams 3 --methods raw --save cells"
EXPORTED = "decode list -m whisper.safetensors --max-length 6 --dtype float32 -f jsonl -n 2"

if __name__ == "__main__":
    Path(sys.argv[1], "jobs").mkdir(parents=True)
    os.chdir(sys.argv[1])
    os.environ["BEAMCLI_CACHE"] = "cache"
    save_whisper(Path("hub", HUB_COMMIT))
    write("list", [save_sound(f"{seed}.wav", seed, 0.2) for seed in range(2)] * 5)
    run("export someone/tiny-whisper -o whisper.safetensors")
    run(f"{EXPORTED} -o exported.jsonl")
    with TemporaryDirectory() as scratch:
        for name, command in JOBS.items():
            make_unfinished_job(name, command, scratch)
    run(f"{SWEEP} -f json -o sweep.json")
    write("commands.json", [json.dumps({"jobs": JOBS, "sweep": SWEEP, "exported": EXPORTED})])
