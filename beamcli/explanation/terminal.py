"""Drawing an explanation as a tree. The best line runs straight down, and others branch off it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.text import Text

from beamcli.jobs.pretty import confidence_style, hanging, word_pairs
from beamcli.text.tidying import printable

Record = dict[str, Any]
_DEEPEST = 8  # levels of branches that are indented


def draw(record: Record, is_terminal: bool) -> str:
    console = Console(force_terminal=is_terminal, force_jupyter=False, soft_wrap=True)
    with console.capture() as capture:
        for head, body in _lines(record):
            console.print(hanging(console, head, body, head.plain.translate(_UNDER_A_ROW)))
    return capture.get()


_UNDER_A_ROW = defaultdict(lambda: " ", dict.fromkeys(map(ord, "│├●"), "│"))


def _plain(text: str, style: str = "") -> tuple[Text, Text]:
    return Text(), Text(printable(text), style)


def _lines(record: Record) -> Iterator[tuple[Text, Text]]:
    for search in record["searches"]:
        yield Text("Source  ", "dim"), Text(printable(search["source"]), "bold")
        yield from _Tree(search).lines()
        length = search["expected_length"]
        expected = "" if length is None else f", for an expected length of {length:.1f}"
        yield _plain("")
        yield _plain(f"Ranked by {record['method']}{expected}", "bold")
        yield _plain("       score   total  tokens", "dim")
        for rank, entry in enumerate(search["finished"], 1):
            node = search["nodes"][entry["node"]]
            head = f"{rank:3}. {node['score']:7.3f} {node['total']:7.2f}  {node['step']:6}  "
            yield Text(head, "dim"), Text(printable(entry["text"]))
        yield from map(_plain, ["", " ".join(search["story"]), ""])
    yield (
        Text("Output  ", "dim"),
        Text(printable(record["result"]["hypotheses"][0]["text"]), "bold"),
    )
    if links := (winner := record["result"]["hypotheses"][0]).get("alignment"):
        yield (
            Text("Aligned ", "dim"),
            Text(word_pairs(record["result"]["source"], winner["text"], links)),
        )
    for warning in record["warnings"]:
        yield Text("Warning ", "dim"), Text(printable(warning))
    if reference := record.get("reference"):
        label = "Wanted  " if record["verdict"] == "found" else "Why not "
        yield Text(label, "dim"), Text(printable(reference["text"]), "bold")
        yield from map(_plain, ["", " ".join(reference["story"])])


class _Tree:
    def __init__(self, search: Record) -> None:
        self._nodes: list[Record] = search["nodes"]
        self._ranks = {entry["node"]: rank for rank, entry in enumerate(search["finished"], 1)}
        self._last_steps = {stop["group"]: stop["step"] for stop in search["stops"]}
        self._has_penalties = any(node["penalty"] for node in self._nodes)
        self._children: dict[tuple[int, int | None], list[int]] = defaultdict(list)
        seen = defaultdict[tuple[int, int], int](int)
        for place, node in enumerate(self._nodes):
            seen[node["group"], node["step"]] += 1
            is_near = seen[node["group"], node["step"]] <= search["beams_of_a_group"]
            if node["fate"] in ("kept", "ended") or (node["fate"] == "pruned" and is_near):
                self._children[node["group"], node["parent"]].append(place)
        # A node is worth the best end below it, and else the furthest that its line got.
        self._worth: dict[int, tuple[float, int]] = {}
        for place in reversed(range(len(self._nodes))):
            below = [self._worth[child] for child in self._below(place)]
            own = -self._ranks.get(place, math.inf), self._nodes[place]["step"]
            self._worth[place] = max([own, *below])

    def _below(self, place: int) -> list[int]:
        return self._children[self._nodes[place]["group"], place]

    def lines(self) -> Iterator[tuple[Text, Text]]:
        for group in sorted(self._last_steps):
            title = f"  Group {group}" if len(self._last_steps) > 1 else ""
            yield _plain("")
            yield (
                Text("step   total" + " penalty" * self._has_penalties, "dim"),
                Text(title, "bold"),
            )
            yield from self._line(self._children[group, None], 0, is_begun=True)

    def _line(self, children: list[int], depth: int, is_begun: bool) -> Iterator[tuple[Text, Text]]:
        while children:
            best = max(children, key=self._worth.__getitem__)
            for side in children:
                if side != best:
                    yield from self._line([side], depth + 1, is_begun=False)
            run = [best]
            while (
                len(children := self._below(run[-1])) == 1
                and self._nodes[children[0]]["fate"] != "pruned"
            ):
                run.append(children[0])
            rails = "│  " * min(depth, _DEEPEST)
            rails = rails if is_begun else rails[:-3] + "├─ "
            yield self._row(run, rails + ("● " if children else "○ "), is_leaf=not children)
            is_begun = True

    def _row(self, run: list[int], rails: str, is_leaf: bool) -> tuple[Text, Text]:
        last, body = self._nodes[run[-1]], Text()
        penalty = f" {last['penalty']:7.2f}" if self._has_penalties else ""
        for node in map(self._nodes.__getitem__, run):
            adds: str = node["adds" if "adds" in node else "text"]  # empty inside a character
            text = adds if body else adds.removeprefix(" ") or ("␣" if adds else "…")
            is_inside_a_word = not body and node["step"] > 1 and adds[:1].isalnum()
            body.append("…" * is_inside_a_word + printable(text), confidence_style(node["logprob"]))
        if is_leaf:
            body.append(f"  {self._fate(run[-1])}", "bold" if run[-1] in self._ranks else "dim")
        return Text(f"{last['step']:4} {last['total']:7.2f}{penalty}  {rails}", "dim"), body

    def _fate(self, place: int) -> str:
        node = self._nodes[place]
        if node["fate"] == "ended":
            return f"✓ ended, rank {self._ranks[place]}"
        if node["fate"] == "pruned":
            return "✂ pruned"
        return (
            "■ live at the stop"
            if node["step"] == self._last_steps[node["group"]]
            else "✗ fell out"
        )
