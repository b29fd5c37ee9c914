"""An explanation as data, which the terminal and the page both draw."""

import json
import shlex
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.resources import files
from typing import Any, Literal, NamedTuple

from beamcli.api import Decoder
from beamcli.declaration import as_flags, given_options
from beamcli.engine.interface import Outcome, Plan
from beamcli.explanation.wording import reference_story, stop_story
from beamcli.io.formats import as_record, rounded
from beamcli.options import DEFAULT_MODEL, DecodeOptions
from beamcli.results import Result
from beamcli.search.trace import Node, Trace
from beamcli.text.sources import Source

Verdict = Literal["found", "search-error", "model-error"]
FORMAT_VERSION = 1
WEB = files("beamcli.explanation") / "web"


class Searched(NamedTuple):
    source: Source
    outcome: Outcome

    @property
    def trace(self) -> Trace:
        assert self.outcome.trace is not None
        return self.outcome.trace

    @property
    def best_score(self) -> float:
        """The method's score of the winner. A reranker may have given it another."""
        ids, trace = self.outcome.hypotheses[0].ids, self.trace
        ends = {trace.ids(at): n.score for at, n in enumerate(trace.nodes) if n.score is not None}
        return ends.get(ids, self.outcome.hypotheses[0].score)


@dataclass(frozen=True)
class Explanation:
    """What `explain` returns. `result` is what `decode` gives, and `record()` has everything."""

    _decoder: Decoder
    _options: DecodeOptions
    _plan: Plan
    result: Result
    _searched: list[Searched]
    reference: tuple[str, tuple[int, ...]] | None = None  # its text and its tokens
    verdict: Verdict | None = None
    setting: tuple[dict[str, Any], DecodeOptions] | None = None  # what changes, and the outcome

    def record(self) -> dict[str, Any]:
        """What `explain -f json` prints."""
        texts = [found.text.split() for found in self.result.hypotheses]
        words = max(sum(map(len, texts)), 1)
        record = {
            "format_version": FORMAT_VERSION,
            "result": as_record(self.result),
            "tokens": [self._decoder.token_texts(found) for found in self.result.hypotheses],
            "distinct": [
                len({tuple(t[at : at + n]) for t in texts for at in range(len(t) - n + 1)}) / words
                for n in range(1, 5)
            ],
            "command": self._command(self._options),
            "method": str(given_options(self._options).get("method") or self._method),
            "searches": list(map(self._search, self._searched)),
            "verdict": self.verdict,
        }
        return record | ({"reference": self._reference(*self.reference)} if self.reference else {})

    def render(
        self, format: Literal["tree", "json", "html"] = "tree", is_terminal: bool = False
    ) -> str:
        if format == "tree":
            from beamcli.explanation.terminal import draw  # a pipe should not pay for rich

            return draw(self.record(), is_terminal)
        data = json.dumps(self.record(), allow_nan=False, ensure_ascii=format == "html")
        if format == "json":
            return data + "\n"
        parts = {name: (WEB / name).read_text("utf-8") for name in ("style.css", "tree.js")}
        page = (WEB / "report.html").read_text("utf-8")
        for name, text in (*parts.items(), ("record", data.replace("<", "\\u003c"))):
            page = page.replace(f"/*{name}*/", text, 1)
        return page

    @cached_property
    def _method(self) -> Any:
        return self._options.method_or(self._decoder.default_method)

    def _command(self, options: DecodeOptions) -> str:
        where, given = self._decoder.where, given_options(options)
        models = {} if list(where.model or ()) == [DEFAULT_MODEL] else {"model": where.model}
        dtype = {} if where.dtype == "auto" else {"dtype": where.dtype}
        given |= {"beam": options.beam} if options.has_chosen_beam else {}
        flags = as_flags(models | dtype | given) + " --no-chat" * (options.chat is False)
        return f"printf '%s\\n' {shlex.quote(self.result.source)} | beamcli decode {flags}".strip()

    def _text(self, token: int) -> str:
        model = self._decoder.pipeline.model
        texts = model.targets.added_texts
        special = "</s>" if token == model.metadata.end_id else "⁇"
        return (texts[token] if token < len(texts) else "") or special

    def _node(self, node: Node) -> dict[str, Any]:
        fields = {k: rounded(v) if isinstance(v, float) else v for k, v in vars(node).items()}
        return fields | {"text": self._text(node.token)}

    def _search(self, searched: Searched) -> dict[str, Any]:
        trace, plan, winner = searched.trace, self._plan, searched.outcome.hypotheses[0]
        ends = [at for at, node in enumerate(trace.nodes) if node.fate == "ended"]
        ends.sort(
            key=lambda at: (
                trace.ids(at)[: winner.length] != winner.ids,
                -(trace.nodes[at].score or 0),
            )
        )
        text = self._decoder.pipeline.model.targets.text
        return {
            "source": searched.source.text,
            "expected_length": searched.outcome.expected_length,
            "beams_of_a_group": plan.search.group_size,
            "nodes": list(map(self._node, trace.nodes)),
            "finished": [{"node": at, "text": text(trace.ids(at))} for at in ends],
            "stops": list(map(asdict, trace.stops)),
            "story": stop_story(trace.stops, plan.search.groups, self._options.select != "best"),
        }

    def _reference(self, text: str, ids: tuple[int, ...]) -> dict[str, Any]:
        searched, changes = self._searched[0], self.setting and self.setting[0]
        trace, flags = searched.trace, None
        if changes:
            flags = as_flags({k: "off" if k == "prune" else v for k, v in changes.items()})
            flags += " without --margin" * ("margin" in changes)
        record = {
            "text": text,
            "tokens": list(map(self._text, ids)),
            "score": trace.reference_score,
            "logprob": trace.reference_logprob,
            "winner_score": searched.best_score,
            "exit": trace.exit and asdict(trace.exit),
            "setting": flags and flags.strip(),
            "command": self.setting and self._command(self.setting[1]),
        }
        story = reference_story(str(self.verdict), record, self._options.strategy == "sample")
        return record | {"story": story}
