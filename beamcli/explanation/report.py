"""An explanation as data, which the terminal and the page both draw."""

import json
import shlex
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.resources import files
from typing import Any, Literal, NamedTuple

from beamcli.api import Decoder
from beamcli.declaration import as_flags, flag_name, given_options
from beamcli.engine.interface import Outcome, Plan
from beamcli.explanation.reference import Reference, Verdict
from beamcli.explanation.wording import (
    EXACT_MATCH,
    MADE_PLAIN,
    reference_story,
    repair_story,
    stop_story,
)
from beamcli.io.formats import as_record, rounded
from beamcli.options import DEFAULT_MODEL, DecodeInput, DecodeOptions
from beamcli.results import Result
from beamcli.search.trace import Node, Trace
from beamcli.text.sources import Source

FORMAT_VERSION = 1
WEB = files("beamcli.explanation") / "web"


class Searched(NamedTuple):
    source: Source
    outcome: Outcome

    @property
    def trace(self) -> Trace:
        assert self.outcome.trace is not None
        return self.outcome.trace

    def ranked(self, options: DecodeOptions) -> list[int]:
        """The nodes that ended, in the method's order. A stop rule may have fixed the winner."""
        trace, winner = self.trace, self.outcome.hypotheses[0]

        def place(at: int) -> tuple[bool, float]:
            has_won = options.select == "best" and trace.ids(at)[: winner.length] == winner.ids
            return not has_won, -(trace.nodes[at].score or 0)

        return sorted((at for at, n in enumerate(trace.nodes) if n.fate == "ended"), key=place)

    def best_score(self, options: DecodeOptions) -> float:
        return self.trace.nodes[self.ranked(options)[0]].score or 0


@dataclass(frozen=True)
class Explanation:
    """What `explain` returns. `result` is what `decode` gives, and `record()` has everything."""

    result: Result
    _decoder: Decoder
    _line: DecodeInput
    _options: DecodeOptions
    _plan: Plan
    _searched: list[Searched]
    _reference: Reference | None
    _is_made_plain: bool = False  # for the reference's sake

    @property
    def verdict(self) -> Verdict | None:
        return self._reference.verdict if self._reference else None

    @property
    def setting(self) -> DecodeOptions | None:
        """Options whose output is the reference, if others than the given ones were found."""
        return self._reference.setting if self._reference else None

    def record(self) -> dict[str, Any]:
        """What `explain -f json` prints."""
        texts = [found.text.split() for found in self.result.hypotheses]
        words = max(sum(map(len, texts)), 1)
        record: dict[str, Any] = {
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
        record["searches"][-1]["story"] += repair_story(self.result.repairs)
        record["searches"][0]["story"][:0] = [MADE_PLAIN] * self._is_made_plain
        return record | ({"reference": self._why_not(self._reference)} if self._reference else {})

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
        is_default = list(where.model or ()) == [DEFAULT_MODEL]
        models: dict[str, object] = {} if is_default else {"model": where.model}
        models |= {"tokenizer": where.tokenizer, "dtype": where.dtype != "auto" and where.dtype}
        given |= {"beam": options.beam} if options.has_chosen_beam else {}
        text, names = self.result.source, ("prefix", "terms", "expected_length", "prompt")
        steering = {n: value for n in names if (value := getattr(self._line, n)) not in (None, ())}
        if steering or "\n" in text:
            text = json.dumps({"source": text, **steering}, ensure_ascii=False)
            given |= {"input_format": "jsonl"}
        flags = as_flags(models | given)
        flags += "".join(
            f" --no-{flag_name(n)[2:]}" for n, value in given.items() if value is False
        )
        return f"printf '%s\\n' {shlex.quote(text)} | beamcli decode {flags}".strip()

    def _text(self, token: int) -> str:
        model = self._decoder.pipeline.model
        texts = model.targets.added_texts
        special = "</s>" if token == model.metadata.end_id else "⁇"
        return (texts[token] if token < len(texts) else "") or special

    def _node(self, node: Node) -> dict[str, Any]:
        fields = {k: rounded(v) if isinstance(v, float) else v for k, v in vars(node).items()}
        return fields | {"text": self._text(node.token)}

    def _search(self, searched: Searched) -> dict[str, Any]:
        trace, text = searched.trace, self._decoder.pipeline.model.targets.text
        ends, is_stored = searched.ranked(self._options), searched.source.stored_output is not None
        return {
            "source": searched.source.text,
            "expected_length": searched.outcome.expected_length,
            "beams_of_a_group": self._plan.search.group_size,
            "nodes": list(map(self._node, trace.nodes)),
            "finished": [{"node": at, "text": text(trace.ids(at))} for at in ends],
            "stops": list(map(asdict, trace.stops)),
            "story": [EXACT_MATCH] if is_stored else stop_story(trace.stops, self._options),
        }

    def _why_not(self, reference: Reference) -> dict[str, Any]:
        searched, trace = self._searched[0], self._searched[0].trace
        best_score, is_stored = searched.best_score(self._options), searched.source.stored_output
        return {
            "text": reference.text,
            "tokens": (tokens := list(map(self._text, reference.ids))),
            "score": trace.reference_score,
            "logprob": trace.reference_logprob,
            "winner_score": best_score,
            "exit": trace.exit and asdict(trace.exit),
            "setting": reference.changes,
            "command": reference.setting and self._command(reference.setting),
            "story": [EXACT_MATCH]
            if is_stored is not None and reference.verdict != "found"
            else reference_story(reference, tokens, trace, best_score, self._options),
        }
