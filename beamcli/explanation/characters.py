"""The text of tokens, of which some hold only a part of a character's bytes."""

from collections.abc import Iterable

from beamcli.pipeline.model import TextModel

_BROKEN = "\ufffd"


def token_text(model: TextModel, token: int) -> str:
    texts = model.targets.added_texts
    special = "</s>" if token == model.metadata.end_id else "⁇"
    return (texts[token] if token < len(texts) else "") or special


def added_texts(model: TextModel, tree: Iterable[tuple[int | None, int]]) -> list[str]:
    """What each token adds after its parent, which is an earlier one's place.

    A character that is split over tokens goes to the last of them.
    """
    anchor, written = model.tokenizer.encode("a"), model.targets.written
    start, texts = len(written(anchor)), list[str]()
    unfinished: dict[int | None, tuple[list[int], int]] = {}  # tokens, and the characters shown
    for place, (parent, token) in enumerate(tree):
        text, (before, shown) = token_text(model, token), unfinished.get(parent, ([], 0))
        if _BROKEN in text:
            whole = written([*anchor, *before, token])[start:]
            text = whole.rstrip(_BROKEN)[shown:]
            if whole.endswith(_BROKEN):
                unfinished[place] = [*before, token], shown + len(text)
        texts.append(text)
    return texts
