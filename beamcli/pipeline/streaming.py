"""The text that a line's first output is sure to begin with, while its search runs."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from beamcli.options import DecodeOptions
from beamcli.pipeline.front_end import Line
from beamcli.pipeline.model import TextModel
from beamcli.pipeline.run import Pipeline
from beamcli.search.grammar import Grammar
from beamcli.text.targets import first_stop
from beamcli.text.templates import unescaped

RUN, _HARMLESS_REPEATS = 3, 32  # tokens


def follow(
    line: Line,
    pipeline: Pipeline,
    options: DecodeOptions,
    tell: Callable[[str, list[int]], None],
    may_resume: bool = False,
) -> None:
    """`tell` gets that text and its tokens as they grow, unless a later step may rewrite them.

    With `may_resume`, it gets no more than `before_loop` would keep.
    """
    is_replaced = options.translation_memory or options.choices or options.exclude_source
    if is_replaced or options.split_long or options.output_as != "text" or len(line.sources) != 1:
        return
    decoding, (source,) = pipeline.decoding(options), line.sources
    rules, treatment = decoding.plan_of(source).search.rules, decoding.treatment
    grammar = next((rule for rule in rules if isinstance(rule, Grammar)), None)
    is_rewritten = not grammar and (treatment.repairs or treatment.splits or treatment.protects)
    if is_rewritten or source.is_spare:  # JSON that never ends is searched again
        return
    known, stops = 0, _stops(options)

    def watch(ids: list[int]) -> None:
        nonlocal known
        if len(ids) > known:
            known, model = len(ids), pipeline.model
            ids = _until_repeats(ids) if may_resume else ids
            tell(_dictated(grammar, ids) if grammar else certain_text(model, ids, stops), ids)

    line.sources = [replace(source, watch=watch)]


def before_loop(model: TextModel, options: DecodeOptions, ids: Sequence[int]) -> str:
    """The text from which a looping output can be resumed. It includes all that `follow` told."""
    return certain_text(model, _until_repeats(ids), _stops(options))


def _until_repeats(ids: Sequence[int]) -> list[int]:
    """Up to the last new run of tokens, or to where a third of them have been repeats."""
    seen, kept = set[tuple[int, ...]](), 0
    for end in range(1, len(ids) + 1):
        if (run := tuple(ids[max(end - RUN, 0) : end])) not in seen:
            seen.add(run)
            kept = end
        elif end - len(seen) > max(_HARMLESS_REPEATS, end // 3):
            break
    return list(ids[:kept])


def _stops(options: DecodeOptions) -> list[str]:
    return list(map(unescaped, options.stop_text or ()))


def certain_text(model: TextModel, ids: Sequence[int], stops: Sequence[str]) -> str:
    """Without a partial character, what may become a stop text, and space that may be the last."""
    count = len(ids)
    while count and ids[count - 1] in model.byte_ids:  # one bad byte spoils its whole run
        count -= 1
    text = model.targets.written(ids[:count]).rstrip("\ufffd")
    sizes = (size for stop in stops for size in range(len(stop)) if text.endswith(stop[:size]))
    sure = text[: len(text) - max(sizes, default=0)]
    return model.targets.tidied(sure[: first_stop(text, stops)]).rstrip()


def _dictated(grammar: Grammar, ids: Sequence[int]) -> str:
    """Nothing while it is open whether a first space is the grammar's own."""
    text = b"".join(grammar.vocabulary.written[token] for token in ids)
    again = grammar.first.deep_copy()
    is_open = text.startswith(b" ") and again.consume_tokens(grammar.vocabulary(b" " + text))
    return "" if is_open else text.removeprefix(b" ").decode(errors="replace").rstrip("\ufffd")
