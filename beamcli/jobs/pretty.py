"""The output format for a person: ranks, scores, and tokens coloured by confidence."""

import math
import os
from collections import defaultdict
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from beamcli.api import Decoder
from beamcli.io.captions import timing
from beamcli.results import Hypothesis, Result
from beamcli.text.tidying import printable

_LEAST_ROOM = 10  # columns
# The least probability that earns each style.
_CONFIDENCE_STYLES = ((0.7, "green"), (0.3, "yellow"), (0.0, "red"))


class PrettyFormat:
    def __init__(self, decoder: Decoder, is_terminal: bool) -> None:
        self._decoder = decoder
        self._wraps = is_terminal or "COLUMNS" in os.environ
        self._console = Console(force_terminal=is_terminal, force_jupyter=False, soft_wrap=True)

    def __call__(self, result: Result, n_best: int) -> str:
        lines = [
            self._hanging(Text(f"{result.id + 1}: ", "dim"), Text(printable(result.source), "bold"))
        ]
        if result.error is not None:
            lines.append(Text(f"  skipped: {printable(result.error)}", "red"))
        if match := result.match:
            head = Text(f"  memory {match.similarity:.0%}: ", "dim")
            lines.append(self._hanging(head, Text(printable(f"{match.source} → {match.target}"))))
        for rank, hypothesis in enumerate(result.hypotheses, 1):
            if hypothesis.ids or hypothesis.text.strip():
                lines.append(self._entry(rank, hypothesis))
            if hypothesis.alignment:
                pairs = word_pairs(result.source, hypothesis.text, hypothesis.alignment)
                lines.append(self._hanging(Text("      aligned: ", "dim"), Text(pairs)))
        for start, end, text in result.segments or ():
            head = Text(f"  {timing(start, end)}  ", "dim")
            lines.append(self._hanging(head, Text(printable(text))))
        if result.repairs:
            lines.append(Text(f"  repaired: {', '.join(result.repairs)}", "dim"))
        with self._console.capture() as capture:
            self._console.print(Text("\n").join([*lines, Text()]))
        return capture.get()

    def _entry(self, rank: int, hypothesis: Hypothesis) -> Text:
        scores = f"score {hypothesis.score:7.3f}  logprob {hypothesis.logprob:7.2f}  "
        line, head = Text(), Text.assemble((f"{rank:4}. ", "bold"), (scores, "dim"))
        texts = self._decoder.token_texts(hypothesis)
        tokens = list(zip(hypothesis.ids, texts, hypothesis.token_logprobs, strict=True))
        if (hypothesis.parts or not tokens) and "".join(texts) != hypothesis.text:
            tokens = []
            line.append(printable(hypothesis.text))
        for token, text, logprob in tokens:
            style = confidence_style(logprob)
            shown = "\n".join(map(printable, text.split("\n")))
            line.append("⁇" if token == self._decoder.unknown_id else shown, style)
        if not hypothesis.finished:
            line.append("  (cut at the length cap)", "dim")
        return self._hanging(head, line)

    def _hanging(self, head: Text, body: Text) -> Text:
        return hanging(self._console, head, body, " " * len(head), self._wraps)


def word_pairs(source: str, output: str, links: Sequence[Sequence[int]]) -> str:
    """Each output word that has links, after its source words."""
    read, written, linked = source.split(), output.split(), defaultdict[int, list[str]](list)
    for i, j in links:
        linked[j].append(read[i])
    return printable("  ".join(f"{'+'.join(linked[j])}→{written[j]}" for j in sorted(linked)))


def confidence_style(logprob: float) -> str:
    return next(name for least, name in _CONFIDENCE_STYLES if math.exp(logprob) >= least)


def hanging(console: Console, head: Text, body: Text, indent: str, wraps: bool = True) -> Text:
    """Wrapped at spaces, with further lines under the first."""
    room, parts = console.width - len(head), body.split(allow_blank=True)
    if wraps and room >= _LEAST_ROOM:
        parts = body.wrap(console, room)
        for part in parts:
            part.rstrip()
    return Text.assemble(
        head, Text.assemble("\n", (indent, "dim" * bool(indent.strip()))).join(parts)
    )
