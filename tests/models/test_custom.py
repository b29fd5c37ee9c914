"""Exporting and checking a custom model."""

import json

import pytest
import torch
from torch import Tensor, nn

import beamcli
from beamcli.store.check import check_model
from beamcli.store.locate import open_archive
from tests.toy_models import WORDS

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
SIZE = len(WORDS)
LINES = ["a b c", "d", "b b", "c a d"]


class Summing(nn.Module):
    """Only a `forward`, which knows nothing of padding."""

    def __init__(self, time_first=False, targets=SIZE):
        super().__init__()
        torch.manual_seed(0)
        self.source, self.target = nn.Embedding(len(WORDS), targets), nn.Embedding(targets, targets)
        self.time = 0 if time_first else 1

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        read = self.source(source).sum(self.time, keepdim=True)
        return (read + self.target(target).cumsum(self.time)).sin() * 3


class Faulty(nn.Module):
    def __init__(self, fault: str):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.fault = nn.Embedding(len(WORDS), len(WORDS)), fault

    def encode(self, source: Tensor, mask: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        vectors = self.table(source)
        read = (vectors if self.fault == "padding" else vectors * mask[:, :, None]).sum(1)
        return [read, mask], [torch.zeros_like(read)]

    def step(
        self, tokens: Tensor, position: Tensor, memory: list[Tensor], state: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        logits = memory[0] + state[0] + self.table(tokens)
        if self.fault == "repeatable":
            logits = logits + torch.rand_like(logits)
        if self.fault == "row_order":
            logits = logits * (torch.arange(len(logits))[:, None] + 1)
        if self.fault == "memory":
            memory[0].mul_(0.5)
        if self.fault == "logits":
            logits = logits.softmax(1)
        if self.fault == "lengths":
            logits = logits + torch.zeros(20)[position, None]
        return logits[:, :5] if self.fault == "steps" else logits, [logits.tanh()]

    def attention(self, memory: list[Tensor], state: list[Tensor]) -> Tensor:
        mask = torch.ones_like(memory[1]) if self.fault == "attention" else memory[1]
        return mask / mask.sum(1, keepdim=True)

    def teacher_force(
        self,
        inputs: Tensor,
        outputs: Tensor,
        mask: Tensor,
        memory: list[Tensor],
        state: list[Tensor],
    ) -> Tensor:
        found = []
        for at in range(inputs.size(1)):
            logits, state = self.step(inputs[:, at], inputs[:, at], memory, state)
            found.append(logits.log_softmax(1).gather(1, outputs[:, at, None]))
        return torch.cat(found, 1)[mask] * (2 if self.fault == "teacher_force" else 1)


def plain_greedy(model, source):
    target = [7]
    while len(target) < 8 and target[-1] != 1:
        logits = model(torch.tensor([source]), torch.tensor([target]))[0, -1]
        target.append(int(logits.index_fill(0, torch.tensor([0, 7]), -99).argmax()))
    return [*target[1:], 1][: len(target) - (target[-1] == 1)]


@pytest.mark.parametrize("route", ["module", "script", "trace"])
@pytest.mark.parametrize("time_first", [False, True])
def test_a_forward_alone_decodes(tmp_path, words, run, route, time_first):
    model, archive = Summing(time_first), tmp_path / "out.pt"
    if route == "module":
        beamcli.export(model, archive, tokenizer=words, time_first=time_first, source_marks="both")
        assert model.training
    else:
        example = torch.ones(2, 2, dtype=torch.long)
        compiled = (
            torch.jit.script(model) if route == "script" else torch.jit.trace(model, (example,) * 2)
        )
        compiled.save(tmp_path / "model.pt")
        flags = ["--tokenizer", words, "--source-marks", "both", *["--time-first"] * time_first]
        assert run("export", tmp_path / "model.pt", "-o", archive, *flags) == (0, "", "")
    results = beamcli.load(archive).decode(
        LINES, beamcli.DecodeOptions(plain=True, beam=1, max_length=8)
    )
    for line, result in zip(LINES, results, strict=True):
        source = [7, *map(WORDS.index, line.split()), 1]
        assert list(result.hypotheses[0].ids) == plain_greedy(Summing(), source)


def test_targets_may_have_their_own_tokenizer(tmp_path, words):
    (tmp_path / "target.txt").write_text("<eos>\n<bos>\n<unk>\nx\ny\n")
    files = {"tokenizer": words, "target_tokenizer": tmp_path / "target.txt"}
    beamcli.export(Summing(targets=5), tmp_path / "out.pt", **files)
    options = beamcli.DecodeOptions(term=["y x"], max_length=5)
    assert "y x" in next(beamcli.load(tmp_path / "out.pt").decode(["d c"], options)).text


@pytest.mark.slow_except("attention", "row_order", "logits")
@pytest.mark.parametrize(
    "fault",
    [
        *("", "steps", "repeatable", "logits", "padding", "row_order", "memory", "lengths"),
        *("attention", "teacher_force"),
    ],
)
def test_the_check_finds_each_fault(tmp_path, words, run, fault):
    beamcli.export(Faulty(fault), tmp_path / "out.pt", tokenizer=words)
    code, out, _ = run("info", tmp_path / "out.pt", "--check", "-f", "json")
    failed = [name for name, verdict in json.loads(out)["checks"].items() if verdict != "ok"]
    assert (code, failed[:1]) == ((1, [fault]) if fault else (0, []))


class Peeking(Summing):
    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        vectors = self.target(target)
        return vectors + vectors.mean(1, keepdim=True)


@pytest.mark.parametrize(
    ("model", "failed"),
    [(Summing(), None), (Peeking(), "causal"), (Summing(targets=SIZE + 14), "steps")],
)
def test_the_check_finds_the_faults_of_a_forward(tmp_path, words, model, failed):
    beamcli.export(model, tmp_path / "out.pt", tokenizer=words)
    findings = check_model(open_archive(str(tmp_path / "out.pt")))
    assert next((name for name, problem in findings if problem), None) == failed


def test_models_that_mark_their_sources_differently_are_no_ensemble(tmp_path, words):
    for marks in ("end", "none"):
        beamcli.export(Summing(), tmp_path / marks, tokenizer=words, source_marks=marks)
    with pytest.raises(beamcli.ModelError, match="special tokens"):
        beamcli.load([tmp_path / "end", tmp_path / "none"])


def test_export_warns_of_a_model_that_has_time_first(tmp_path, words, run):
    torch.jit.script(Summing(time_first=True)).save(tmp_path / "model.pt")
    flags = "--tokenizer", words, "-o", tmp_path / "out.pt"
    assert "fails the check" in run("export", tmp_path / "model.pt", *flags).err


def test_what_cannot_be_exported_gets_one_message(tmp_path, words, run):
    model, out = tmp_path / "model.pt", tmp_path / "out.pt"
    torch.save(Summing().state_dict(), model)
    (tmp_path / "counts.txt").write_text("<unk>\nthe 100\n")
    (tmp_path / "bare.txt").write_text("<unk>\n</s>\n")
    for flags, cause in [
        (("-o", out), "give --tokenizer"),
        (("-o", out, "--tokenizer", words), "torch.jit.save"),
        (("-o", model, "--tokenizer", words), "also an input"),
        (("-o", out, "--tokenizer", model), "unreadable or damaged"),
        (("-o", out, "--tokenizer", tmp_path / "counts.txt"), "line 2"),
        (("-o", out, "--tokenizer", tmp_path / "bare.txt"), "give --start-id"),
    ]:
        code, _, err = run("export", model, *flags)
        assert cause in err
        assert code == 2, err
        assert err.count("\n") == 1, err
        assert not out.exists()


@pytest.mark.slow_except("sample:en-de")
@pytest.mark.parametrize("name", ["sample:en-de", "sample:zh-en"])
def test_the_samples_pass(run, name):
    done = run("info", name, "--check")
    assert done.code == 0, done.err
