"""Whether a sentence that one subtitle leaves open goes on in the next.

A capital letter is the hard case: it begins a name as well as a sentence. The file's own habits
decide it, with the help of a few English words.
"""

import re
from collections.abc import Sequence

from beamcli.io.documents.cues import ASIDE
from beamcli.text.sentences import sentence_spans

ELLIPSIS = r"(?:\.\.\.?|\. \. \.|\u2026+)"
_CLOSERS = r"[\"'\u2019\u201c\u201d\u00bb\u00ab)\u300d\u300f ]*$"
_FULL_STOP = re.compile(rf"[.!?\u3002\uff01\uff1f\u061f\u06d4\u0964\u1362]{_CLOSERS}")
_BREAKS_OFF = re.compile(rf"(?:{ELLIPSIS}|[-\u2013\u2014:]){_CLOSERS}")
_TITLE_OF_NAME = re.compile(r"(?i)\b(?:mr|mrs|ms|dr|prof|sgt|capt|lt|vs)\.$")
_NO_SPEECH = re.compile(
    r"[\u266a\u266b\u266c\u00b6]|^#\s|\s#$|[(\[][^)\]]*$|^[^(\[]*[)\]]|://|www\."
)
_NAMES_SPEAKER = re.compile(r"(\w+)(?: \w+)?(?: ?[(\[][^)\]]*[)\]])?: ")
_WORD = re.compile(r"[^\W_]+")
_NEVER_LAST = re.compile(
    r"(?i)(?:[,;\u060c\u3001\uff0c]|\b(?:an?|the|my|your|our|their|and|or|but|of|to|with|from|at"
    r"|for|than|because|if|when|whether))$"
)
_SPOKEN = re.compile(  # A caption such as "Door slams" or "Two years later" has none of these.
    r"(?i)\b(?:i|you|he|she|it|we|they|me|my|your|our|this|that|what|where|who|why|how|am|is|are"
    r"|was|were|has|have|had|do|does|did|will|would|can|could|not|please|and|yesterday|today"
    r"|tomorrow|maybe|then|now|met|saw|told|said|knew|thought|\w\w+ed)\b"
)
_OPENER = re.compile(
    r"(?:An?|The|This|That|These|Those|There|Here|You|He|She|It|We|They|My|Your|His|Her|Our|Their"
    r"|What|Where|When|Who|Why|How|Which|Is|Are|Was|Were|Do|Does|Did|Don't|Have|Has|Can|Could|Would"
    r"|And|But|So|If|In|On|At|Then|Now|Yes|Yeah|No|Not|Oh|Okay|OK|Well|Hey|Hello|Hi|Good|Please"
    r"|Thanks?|Sorry|Let|Come|Go|Get|Look|Wait|Stop|(?:Some|Every|Any|No)(?:one|body|thing))\b"
)
_MOST_CUES, _MOST_UNPUNCTUATED = 8, 4  # of one sentence
_CAPTION_WORDS = 4


class Habits:
    """How one file writes its sentences."""

    def __init__(self, sentences: Sequence[str]) -> None:
        spoken = [sentence for sentence in sentences if _is_speech(sentence)]
        stops = sum(bool(_FULL_STOP.search(sentence)) for sentence in spoken)
        self._is_punctuated = 10 * stops >= len(spoken)
        self._is_in_capitals = sum(map(str.isupper, spoken)) > 0.8 * len(spoken)
        self.begins_with_capitals = any(sentence[0].isupper() for sentence in spoken)
        self._inner_words = {word for sentence in spoken for word in _WORD.findall(sentence)[1:]}

    def goes_on(self, parts: Sequence[str], following: str) -> bool:
        """`parts` are the sentence so far, one for each subtitle."""
        last, most = parts[-1], _MOST_CUES if self._is_punctuated else _MOST_UNPUNCTUATED
        if len(parts) >= most or not _is_speech(last) or not _is_speech(following):
            return False
        if (name := _NAMES_SPEAKER.match(following)) and name[1][0].isupper():
            return False
        if _BREAKS_OFF.search(last):
            return is_resumed(following)
        if _FULL_STOP.search(last):  # which may be an abbreviation's
            is_one = is_resumed(following) and len(sentence_spans(f"{last} {following}")) == 1
            return bool(_TITLE_OF_NAME.search(last)) or (is_one and self.begins_with_capitals)
        if self._is_in_capitals:
            return self._is_punctuated or bool(_NEVER_LAST.search(last))
        if last.isupper() and len(_WORD.findall(last)[0]) > 1 and len(parts) == 1:
            return following[0].islower() and self.begins_with_capitals  # a title, or NASA
        if following.isupper() and " " in following and not _FULL_STOP.search(following):
            return False  # a title or a sound
        return (
            not _initial(following).isupper()
            or bool(_NEVER_LAST.search(last))
            or (not _is_caption(parts) and self._begins_with_name(following))
        )

    def _begins_with_name(self, text: str) -> bool:
        word = _WORD.findall(text)[0]
        is_ordinary = word.lower() in self._inner_words and word not in self._inner_words
        is_name = word == "I" or not (is_ordinary or _OPENER.match(text.lstrip("\"'")))
        return self._is_punctuated and is_name


def is_resumed(text: str) -> bool:
    """Whether it plainly begins in the middle of a sentence."""
    return bool(re.match(ELLIPSIS, text)) or _initial(text).islower()


def _initial(text: str) -> str:
    return word[0][0] if (word := _WORD.search(text)) else ""


def _is_speech(text: str) -> bool:
    return bool(_WORD.search(text)) and not ASIDE.fullmatch(text) and not _NO_SPEECH.search(text)


def _is_caption(parts: Sequence[str]) -> bool:
    """Such as "door slams", "Two years later" or "The Man Who Was King"."""
    words = _WORD.findall(parts[0])
    if len(parts) > 1:
        return False
    is_title = len(words) > 1 and all(len(w) < 4 or not w[0].islower() for w in words)
    is_title = is_title and words[-1][0].isupper() and sum(w.istitle() for w in words) > 2
    is_bare = len(words) <= _CAPTION_WORDS or words[0].islower()
    return is_title or (is_bare and not _SPOKEN.search(parts[0]))
