"""The searches of a line that is cut into sentences, and the outputs that they make together."""

from dataclasses import replace
from typing import TYPE_CHECKING

from beamcli.pipeline.attempts import Attempt, Reader, Setting, Task, by_rank, merged
from beamcli.pipeline.checks import Faults
from beamcli.pipeline.cutting import CutLine
from beamcli.pipeline.repairs import repaired
from beamcli.pipeline.rounds import Rounds, together
from beamcli.pipeline.sharing import has_stopped, keep_limits, place_terms
from beamcli.results import EMPTY_HYPOTHESIS, Hypothesis, Part
from beamcli.text.projection import Clues, all_pairs, phrase_of
from beamcli.text.targets import first_stop, on_one_line

if TYPE_CHECKING:
    from beamcli.pipeline.memory import Memory


def in_sentences(setting: Setting, cut: CutLine, memory: "Memory | None") -> Rounds[Attempt]:
    line, masked, count = cut.line, cut.masked, len(cut.spans)
    if not count:
        return Attempt((replace(EMPTY_HYPOTHESIS, text=cut.text([])),), [], Faults())
    reader = Reader(setting, line, memory, masked if cut.protects else None, cut.tag)
    terms = list(line.terms or ()) if count == 1 else []
    tasks = [cut.task(index, terms) for index in range(count)]
    attempts = yield from together(repaired(reader, task) for task in tasks)
    if count > 1:
        yield from place_terms(reader, cut, tasks, attempts)
        yield from keep_limits(reader, cut, tasks, attempts)

    if memory and any(source.match for a in attempts for source, _ in a.searches):
        masked.pieces |= {code: memory.quoted(piece) for code, piece in masked.pieces.items()}
    phrases = yield from _phrases(reader, cut)
    outputs = yield from together(
        _joined(reader, cut, tasks, parts, phrases) for parts in by_rank(attempts)
    )
    whole = merged(attempts, outputs)
    return whole._replace(faults=whole.faults + Faults(capped=not outputs[0].finished))


def _phrases(reader: Reader, cut: CutLine) -> Rounds[dict[str, str]]:
    """The translation of what each pair of tags encloses, where the model cannot align."""
    pairs = all_pairs(cut.masked.pairs)
    found = (phrase_of(pair, cut.masked, cut.spans) for pair in pairs)
    phrases = list(dict.fromkeys(filter(None, found)))
    if not phrases or reader.setting.aligner.is_reliable:
        return {}
    variant = cut.variant()._replace(avoids_unknown=True)
    outcomes = yield [reader.phrase(phrase, variant) for phrase in phrases]
    return {p: o.hypotheses[0].text for p, o in zip(phrases, outcomes, strict=True)}


def _joined(
    reader: Reader,
    cut: CutLine,
    tasks: list[Task],
    parts: list[Hypothesis],
    phrases: dict[str, str],
) -> Rounds[Hypothesis]:
    stops = [index for index, part in enumerate(parts) if has_stopped(reader.setting, part)]
    parts = parts[: stops[0] + 1] if stops and not reader.setting.options.min_length else parts
    is_stopped = has_stopped(reader.setting, parts[-1])
    # A language model may write line breaks.
    texts = [on_one_line(part.text.strip()) for part in parts]
    is_aligned = cut.masked.pairs and not phrases and reader.setting.aligner.is_reliable
    wanted = zip(parts, tasks, strict=False) if is_aligned else ()
    attention = yield from together(reader.attention(part, task) for part, task in wanted)
    text = cut.text(texts, Clues(attention, phrases), is_stopped)
    # A stop text may also lie across two sentences, or in what is copied.
    if (end := first_stop(text, reader.setting.constraints.stop_texts)) is not None:
        text, is_stopped = text[:end].rstrip(" "), True
    joined = reader.joined([task.sentence for task in tasks], parts, text)
    if len(parts) < len(cut.spans) and not is_stopped:
        return replace(joined, finished=False)
    is_verbatim = joined.parts == (Part(cut.line.source, joined.length),)
    return (
        replace(joined, parts=())
        if is_verbatim and text == parts[0].text and not parts[0].parts
        else joined
    )
