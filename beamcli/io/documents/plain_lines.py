"""A text file as a document, for --update. Each line is a passage."""

from collections.abc import Sequence

from beamcli.io.documents.document import Passage


class PlainLines:
    patterns = ()

    def __init__(self, lines: list[str]) -> None:
        self.passages = [Passage(number, line) for number, line in enumerate(lines, 1)]

    def filled(self, translations: Sequence[str | None]) -> str:
        pairs = zip(self.passages, translations, strict=True)
        return "".join(f"{text or passage.text}\n" for passage, text in pairs)
