"""An explanation as data, which the terminal and the page both draw."""

import json
import re
import shlex
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.resources import files
from typing import Any, Literal

from beamcli.api import Decoder
from beamcli.declaration import given_options
from beamcli.engine.interface import Plan
from beamcli.explanation.characters import added_texts, token_text
from beamcli.explanation.reference import Reference, Share, Verdict
from beamcli.explanation.searched import Searched
from beamcli.explanation.settings import all_flags
from beamcli.explanation.wording import (
    EXACT_MATCH,
    reference_story,
    repair_story,
    share_story,
    stop_story,
)
from beamcli.io.formats import as_record, rounded
from beamcli.jobs.diagnosis import Diagnosis
from beamcli.options import DEFAULT_MODEL, DecodeInput, DecodeOptions
from beamcli.results import Result
from beamcli.search.trace import Node

FORMAT_VERSION = 1
WEB = files("beamcli.explanation") / "web"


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
            "warnings": self._warnings(),
            "verdict": self.verdict,
        }
        record["searches"][-1]["story"] += repair_story(self.result.repairs)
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
        models |= {
            "tokenizer": where.tokenizer,
            "dtype": None if where.dtype == "auto" else where.dtype,
        }
        given |= {"beam": options.beam} if options.has_chosen_beam else {}
        text, names = self.result.source, ("prefix", "terms", "expected_length", "prompt")
        steering = {n: value for n in names if (value := getattr(self._line, n)) not in (None, ())}
        if steering or "\n" in text:
            text = json.dumps({"source": text, **steering}, ensure_ascii=False)
            given |= {"input_format": "jsonl"}
        if any("\n" in found.text for found in self.result.hypotheses):
            given |= {"format": "pretty"}  # the usual one puts each output on one line
        flags = all_flags(models | given)
        return f"printf '%s\\n' {shlex.quote(text)} | beamcli decode {flags}".strip()

    def _warnings(self) -> list[str]:
        diagnosis = Diagnosis(self._decoder, self._options, "the source")
        notes = [*diagnosis.add(self.result), *diagnosis.summary()]
        return [re.sub(r" \(the source, line 1\)|(?<=^the source), line 1", "", n) for n in notes]

    def _nodes(self, nodes: list[Node]) -> list[dict[str, Any]]:
        model, records = self._decoder.pipeline.model, []
        added = added_texts(model, ((node.parent, node.token) for node in nodes))
        for node, adds in zip(nodes, added, strict=True):
            fields = {k: rounded(v) if isinstance(v, float) else v for k, v in vars(node).items()}
            text = token_text(model, node.token)
            records.append(fields | {"text": text} | ({"adds": adds} if adds != text else {}))
        return records

    def _search(self, searched: Searched) -> dict[str, Any]:
        trace, text = searched.trace, self._decoder.pipeline.model.targets.text
        ends, is_stored = searched.ranked(self._options), searched.source.stored_output is not None
        return {
            "source": searched.source.text,
            "expected_length": searched.outcome.expected_length,
            "beams_of_a_group": self._plan.search.group_size,
            "nodes": self._nodes(trace.nodes),
            "finished": [{"node": at, "text": text(trace.ids(at))} for at in ends],
            "stops": list(map(asdict, trace.stops)),
            "story": [EXACT_MATCH] if is_stored else stop_story(trace.stops, self._options),
        }

    def _why_not(self, reference: Reference) -> dict[str, Any]:
        parts = list(map(self._share, reference.shares))
        story = [
            line for part in sorted(parts, key=lambda p: p["search"]) for line in part["story"]
        ]
        return parts[0] | {
            "text": reference.text,
            "rank": reference.rank,
            "parts": parts,
            "setting": reference.changes,
            "command": reference.setting and self._command(reference.setting),
            "story": reference_story(reference, story, self.result, self._options),
        }

    def _share(self, share: Share) -> dict[str, Any]:
        model, trace, ids = self._decoder.pipeline.model, share.trace, share.trace.reference_ids
        added = added_texts(model, zip([None, *range(len(ids))], ids, strict=False))
        story = share_story(share, added, self._options)
        if self.result.hypotheses[0].parts and not share.obstacle and share.verdict != "found":
            read = self._searched[share.search].source.text
            story.insert(0, f"For “{read}”, the model would have to write “{share.text}”.")
        return {
            "search": share.search,
            "text": share.text,
            "verdict": share.verdict,
            "tokens": [token_text(model, token) for token in ids],
            "score": trace.reference_score,
            "logprob": trace.reference_logprob,
            "winner_score": share.best_score,
            "exit": trace.exit and asdict(trace.exit),
            "story": story,
        }
