"""A text of /translate, in each of its formats, as a document."""

from collections.abc import Sequence

from beamcli.io.documents.document import Passage
from beamcli.io.documents.web_page import WebPage


class Plain:
    patterns: Sequence[str] = ()

    def __init__(self, text: str) -> None:
        # What `decode` takes for the end of a line is part of the text here.
        line = text.removesuffix("\n").removesuffix("\r")
        self.passages, self._ending = [Passage(1, line)], text[len(line) :]

    def filled(self, translations: Sequence[str | None]) -> str:
        return (translations[0] or self.passages[0].text) + self._ending


class Html(WebPage):
    """Unlike a file, it need not end in a line break."""

    def __init__(self, text: str) -> None:
        super().__init__(text.split("\n"))

    def filled(self, translations: Sequence[str | None]) -> str:
        return super().filled(translations).removesuffix("\n")


FORMATS: dict[str, type[Plain | Html]] = {"text": Plain, "html": Html}
