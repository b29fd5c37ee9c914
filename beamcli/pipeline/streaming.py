"""The text that a line's first output is sure to begin with, while its search runs."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from beamcli.options import DecodeOptions
from beamcli.pipeline.front_end import Line
from beamcli.pipeline.model import TextModel
from beamcli.pipeline.treatment import Treatment
from beamcli.text.templates import unescaped


def follow(
    line: Line, model: TextModel, options: DecodeOptions, tell: Callable[[str, list[int]], None]
) -> None:
    """`tell` gets that text and its tokens as they grow, unless a later step may rewrite them."""
    treatment, stops = Treatment(model, options), list(map(unescaped, options.stop_text or ()))
    is_treated = treatment.repairs or treatment.splits or treatment.protects or options.split_long
    is_replaced = options.translation_memory or options.choices or options.exclude_source
    if is_treated or is_replaced or options.output_as != "text" or len(line.sources) != 1:
        return
    known = 0

    def watch(ids: list[int]) -> None:
        nonlocal known
        if len(ids) > known:
            known = len(ids)
            tell(certain_text(model, ids, stops), ids)

    line.sources = [replace(line.sources[0], watch=watch)]


def certain_text(model: TextModel, ids: Sequence[int], stops: Sequence[str]) -> str:
    """Without a partial character, what may become a stop text, and space that may be the last."""
    count = len(ids)
    while count and ids[count - 1] in model.byte_ids:  # one bad byte spoils its whole run
        count -= 1
    text = model.targets.written(ids[:count]).rstrip("\ufffd")
    whole = [text.find(stop) for stop in stops if stop in text]
    sizes = (size for stop in stops for size in range(len(stop)) if text.endswith(stop[:size]))
    return model.targets.tidied(text[: min([*whole, len(text) - max(sizes, default=0)])]).rstrip()
