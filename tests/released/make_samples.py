"""Makes a folder of samples with the beamcli that Python imports. README.md says how to run it."""

import gzip
import json
import os
import random
import resource
import runpy
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub

HUB_NAME, HUB_COMMIT = "someone/tiny-t5", "a" * 40
WORDS = ["<pad>", "</s>", "<unk>", *"abcdefghi"]
PAIRS = {
    "I am tired.": "Ich bin müde.",
    "She bought a new car yesterday.": "Sie hat gestern ein neues Auto gekauft.",
    "": "",
    "Where is the station?": "Wo ist der Bahnhof?",
    "Could you open the window?": "Könntest du das Fenster öffnen?",
}
ARCHIVE_FLAGS = "-b 3 -n 2 --max-length 8 --dtype float32 -f jsonl"
JOBS = {
    "steered.jsonl.gz": "decode long.en -f jsonl --shard 2/2 -b 4 -n 2 --glossary glossary.tsv "
    "--ban-file bans.txt --ban Tom --term ja --no-repeat-ngram 3 --truncate --on-error skip",
    "diverse.nbest": "decode long.en -f moses --shard 1/2 -b 4 -n 2 --strategy diverse --groups 2 "
    "--diversity-strength 2:0.5 --method gnmt --alpha 0.5 --output-as pieces --encoding latin-1",
    "sampled.txt": "decode long.jsonl.gz --input-format jsonl --strategy sample --seed 7 "
    "--top-p 0.9 --select mbr --distinct --split-long",
    "configured.txt": "decode --config job.toml",
    "scores.csv": "score long.tsv -f csv --shard 1/2 --method length-norm --alpha 0.8 --truncate",
    "tokens.txt": "score --source long.en --target long.de --per-token --prompt 'Tom: '",
    "reranked.txt": "score long-lists.jsonl.gz --input-format jsonl --by-text --rerank -n 2 "
    "-f text --method word-reward --reward 0.5",
    "hub.jsonl.gz": f"decode long-letters.txt -m {HUB_NAME} -f jsonl -b 3 --max-length 8",
    "hub-scores.txt": f"score --source long-letters.txt --target long-letters.txt -m {HUB_NAME}",
}
SWEEP = "sweep-beam source.en --ref reference.de --dtype float32"
REPORTS = {
    "sweep.json": f"{SWEEP} --beams 1,3 --methods raw,bp-norm --prune off,1.5 --save cells",
    "sweep-lists.json": f"{SWEEP} --beams 4 --methods bp-norm --strategy beam,diverse,sample "
    "--groups 2 --strengths 2:0.5 --seed 1 --glossary glossary.tsv --ban Tom --save list-cells",
    "sweep-hub.json": f"sweep-beam letters.txt --ref letters.txt -m {HUB_NAME} --dtype float32 "
    "--beams 3 --methods length-norm --max-length 8 --save hub-cells",
    "diversity.json": "diversity-stats diverse.jsonl --ref reference.de --per-sentence",
    "diversity-two.json": "diversity-stats beam.jsonl diverse.jsonl --ref reference.de",
    "summary.json": "score --source source.en --target reference.de --dtype float32 --summary",
    "preference.json": "diversity-stats beam.jsonl diverse.jsonl --compare --seed 1 -n 3",
}


def run(command, **settings):
    """In a new process, since TorchScript names a class after those that it has seen before."""
    arguments = [sys.executable, __file__, "--beamcli", *shlex.split(command)]
    return subprocess.run(arguments, **{"check": True, "stdin": subprocess.DEVNULL} | settings)


def run_with_a_mock_hub():
    folder = Path("hub", HUB_COMMIT)
    huggingface_hub.snapshot_download = lambda *_, **__: str(folder)
    huggingface_hub.get_hf_file_metadata = lambda *_, **__: SimpleNamespace(commit_hash=HUB_COMMIT)
    del sys.argv[1]
    runpy.run_module("beamcli", run_name="__main__")


def write(name, lines):
    text = "".join(f"{line}\n" for line in lines).encode()
    Path(name).write_bytes(gzip.compress(text, mtime=0) if name.endswith(".gz") else text)


def spread(lines, count=560):
    """Longer than two windows of 256, but mostly blank, so as to be small and quick."""
    return [lines[index // 20 % len(lines)] if index % 20 == 0 else "" for index in range(count)]


def make_texts():
    sources, references = list(PAIRS), list(PAIRS.values())
    write("source.en", sources)
    write("reference.de", references)
    write("long.en", spread(sources))
    write("long.de", spread(references))
    write("long.tsv", map("\t".join, zip(spread(sources), spread(references), strict=True)))
    write("long.jsonl.gz", (json.dumps({"source": line}) for line in spread(sources)))
    write("glossary.tsv", ["car\tWagen", "tired\terschöpft"])
    write("bans.txt", ["Auto"])
    settings = ['file = "long.en"', 'method = "bounded-reward"', "reward = 1", "prune = 2.5"]
    write("job.toml", [*settings, "beam = 3", 'glossary = "glossary.tsv"', "top-k = 3"])
    letters = ["a b c d", "e", "", "i h a a g f"]
    write("letters.txt", letters)
    write("long-letters.txt", spread(letters))


def make_checkpoint():
    import tokenizers
    import torch
    import transformers

    torch.manual_seed(1)
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=len(WORDS), decoder_start_token_id=0, **sizes)
    model = transformers.T5ForConditionalGeneration(config)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, mean=float(weight.dim() == 1), std=0.8)
    model.save_pretrained(f"hub/{HUB_COMMIT}")
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(f"hub/{HUB_COMMIT}/tokenizer.json")


def make_custom_archives(scratch):
    import torch
    from torch import Tensor, nn

    import beamcli

    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding, self.output = nn.Embedding(len(WORDS), 8), nn.Linear(8, len(WORDS))

        def encode(self, source: Tensor, mask: Tensor) -> tuple[list[Tensor], list[Tensor]]:
            total = (self.embedding(source) * mask[:, :, None]).sum(1)
            return [total], [torch.zeros_like(total)]

        def step(
            self, tokens: Tensor, position: Tensor, memory: list[Tensor], state: list[Tensor]
        ) -> tuple[Tensor, list[Tensor]]:
            hidden = torch.tanh(state[0] + self.embedding(tokens) + 0.3 * memory[0])
            return 3 * self.output(hidden), [hidden]

    class ForwardOnly(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding, self.output = nn.Embedding(len(WORDS), 8), nn.Linear(8, len(WORDS))

        def forward(self, source: Tensor, target: Tensor) -> Tensor:
            hidden = self.embedding(target).cumsum(0) + self.embedding(source).mean(0, keepdim=True)
            return 3 * self.output(torch.tanh(hidden))

    torch.manual_seed(2)
    tokenizer = f"{scratch}/words.txt"
    write(tokenizer, WORDS)
    beamcli.export(Recurrent(), "stepping.pt", tokenizer=tokenizer, start_id=0)
    beamcli.export(ForwardOnly(), "forward.pt", tokenizer=tokenizer, start_id=0, time_first=True)


def make_archives(scratch):
    make_custom_archives(scratch)
    # An output's length depends on its source's words, so a predictor beats the plain ratio.
    chance = random.Random(0)
    sources = [" ".join(chance.choices(["abc", "ghi"][index % 2], k=5)) for index in range(80)]
    write(f"{scratch}/dev.in", sources)
    write(f"{scratch}/dev.out", (line[:3] if line < "d" else f"{line} {line}" for line in sources))
    data = f"--source {scratch}/dev.in --ref {scratch}/dev.out"
    run(f"calibrate -m {HUB_NAME} {data} --prompt 'd ' -b 2 -o calibrated.pt")
    (converted,) = Path("cache").glob("*.pt")
    paths = {"converted": str(converted)}
    paths |= {name: f"{name}.pt" for name in ("calibrated", "stepping", "forward")}
    commands = {name: f"decode letters.txt -m {paths[name]} {ARCHIVE_FLAGS}" for name in paths}
    for name, command in commands.items():
        run(f"{command} -o {name}.jsonl")
    return commands


def make_unfinished_job(name, command, scratch):
    """The disk fills up just before the job's end."""
    run(f"{command} --threads 1 -o {scratch}/{name}")
    limit = (Path(scratch, name).stat().st_size - 1,) * 2
    done = run(
        f"{command} --threads 1 -o jobs/{name} --resume",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit),
        check=False,
        capture_output=True,  # the limit would hold for a log file too
    )
    mark = json.loads(Path(f"jobs/{name}.resume").read_text())["mark"]
    assert done.returncode == 3, done.stderr
    assert mark["records"] > 0
    assert not mark["finished"]


def main(folder, scratch):
    shutil.rmtree(folder, ignore_errors=True)
    Path(folder, "jobs").mkdir(parents=True)
    os.chdir(folder)
    os.environ["BEAMCLI_CACHE"] = "cache"
    make_texts()
    make_checkpoint()
    archives = make_archives(scratch)
    lists = "decode source.en -b 4 -n 4 -f jsonl --dtype float32"
    run(f"{lists} -o beam.jsonl")
    run(f"{lists} -o diverse.jsonl --strategy diverse --diversity-strength 2")
    run("decode long.en -n 3 -f jsonl -o long-lists.jsonl.gz")
    run(REPORTS["preference.json"], stdin=None, input=b"1\n2\nq\n")
    for name, command in REPORTS.items():
        run(f"{command} -f json -o {name}")
    jobs = {name: f"{command} --dtype float32" for name, command in JOBS.items()}
    for name, command in jobs.items():
        make_unfinished_job(name, command, scratch)
    commands = {"archives": archives, "reports": REPORTS, "jobs": jobs}
    write("commands.json", [json.dumps(commands, indent=1)])


if __name__ == "__main__":
    if sys.argv[1] == "--beamcli":
        run_with_a_mock_hub()
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], scratch)
