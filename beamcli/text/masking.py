"""Taking out of a line all that must not be translated, so that it can be put back unchanged.

Each such piece becomes one private-use character. An *item*, such as a placeholder or a URL, has
a place in its sentence like a word. A *break*, such as a list marker or <br>, lies between
sentences. A *pair*, such as <b> and </b>, leaves the text, and is noted by the range it enclosed.
The branches of an ICU message follow its sentence, each after a break.
"""

import html
import re
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from beamcli.errors import InputError
from beamcli.text.icu import HEAD, Message, is_unclosed
from beamcli.text.losses import Losses

MAX_PIECES = 10_000
_MAX_DEPTH = 50  # of pairs; deeper tags are items
_FIRST_ITEM, _FIRST_BREAK = 0xF0000, 0x100000
_BRANCH = "\x1e"  # begins one of an ICU message
ITEM = re.compile("[\U000f0000-\U000fffff]")
BREAK = re.compile("[\U00100000-\U0010ffff]")
LETTER = re.compile(r"[^\W\d_]")
# What could begin a placeholder or markup. None is left in a masked line, so none may be written.
SYNTAX = re.compile(r"[%{}<>$`*_\[\]|\\~]")

_PRINTF = (
    r"[-+#0']*(?:\*(?:\d\$)?|\d+)?(?:\.(?:\*(?:\d\$)?|\d+))?"
    r"(?:<PRI\w+>|(?:hh|ll|[hlLqjzt])?[A-Za-z@])"
)
_DIGITS = re.compile(r"(?:(?:(?<=\d)[.,])?\d)*")  # as in 1,200.50
_BRACES = r"\{[^{}]*(?:\{[^{}]*(?:\{[^{}]*\}[^{}]*)*\}[^{}]*)*\}"
_BLOCK_TAGS = "p|div|br|hr|li|ul|ol|dl|dt|dd|t[dhr]|table|tbody|thead|h[1-6]|blockquote|summary"
_ATTRIBUTES = r"""(?:\s(?:=\s*'[^'<]*'|[^<>"]|"[^"<]*")*+)?"""
_TARGET = r"(?:\((?:[^()]|\([^()]*\)){0,2000}+\)|\[[^\[\]]*\])"  # of a link
_BY_ROLE = {
    "break": [
        r"^[ \t]*(?:```|~~~)[^`\n]*$",
        r"^[ \t]*(?:(?:[-*+\u2022]|\d{1,3}[.)]|\#{1,6})[ \t]+(?:\[[ xX]\][ \t]+)?|>[ \t]*)+",
        r"<!--.{0,5000}?-->",
        rf"</?(?i:{_BLOCK_TAGS}|details){_ATTRIBUTES}/?>",
        r"\{\\[^{}]*\}",  # a subtitle's {\an8}
        r"\\[nrt]|[|\t\n\r\v\f\x1c-\x1e\x85\u2028\u2029]",
    ],
    "item": [
        r"(?<!`)(?P<ticks>`++).{1,2000}?(?<!`)(?P=ticks)(?!`)",
        r"<(?P<verbatim>(?i:code|pre|kbd|samp|script|style))\b.{0,5000}?</(?P=verbatim)>",
        r"<[\w.+-]+[:@][^\s<>]*>",
        rf"!\[[^\[\]]{{0,2000}}+\]{_TARGET}",  # an image, whose text is no part of the sentence
        r"(?<![A-Za-z0-9])(?:[a-zA-Z][a-zA-Z0-9+]{1,15}://|www\.|mailto:)"
        r"(?:[^\s<>\"()\[\]\u3000-\u303f\uff00-\uffef]|\([^\s()]{0,99}\))*(?<![.,;:!?'*\u201d\u00bb])",
        r"(?<![A-Za-z0-9.+_-])[A-Za-z0-9][A-Za-z0-9.+_-]*+@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*",
        r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?\b",
        r"(?<![\w/.~<])(?:~|\.{1,2})?(?:/[\w.-]*\w)+/?",  # a path
        r"(?<![\w./-])[A-Za-z][A-Za-z0-9_/-]++(?:\.[a-z][a-z0-9]++)+(?:/[\w/.-]*\w)?\b",  # a.txt
        rf"%%|%[A-Z_]{{2,}}%|%(?:\([\w. -]+\)|\d+\$)?{_PRINTF}|%\d+",
        r"(?<!\d)(?<!\d )% \d*(?:\.\d+)?l*[df]\b",  # printf's space flag, but not "5 % d'eau"
        rf"[$%#]?{_BRACES}|\$\([^()]*\)|\$(?:\w+{_DIGITS.pattern}|[@*#?!$])",
        r"(?P<in_word>(?<=[^\W\d_])&(?!amp|lt|gt)#?\w+;(?=[^\W\d_]))|&#?\w+;|\\.",
        r"(?<![\w-])--?[a-zA-Z][\w-]*|(?<![\w&])[@#][A-Za-z0-9]\w*",
        r"(?<![\w:])(?::(?:[-+]1|\d*[A-Za-z_][\w+-]*+):)+(?![\w:])",  # an emoji's name, as :house:
        r"\b__[a-z_]+__\b|(?<![A-Za-z0-9])[A-Za-z0-9]++(?:_++[A-Za-z0-9]++)+",
        r"(?!(?<!\w)\[[a-z]{3,}\])\[[^\s\[\]]*\](?![(\[])",  # a[0] or [FILE], but not [laughs]
    ],
    "tag": [
        rf"</?(?P<name>\w[\w:.-]*+){_ATTRIBUTES}/?>",
        r"!?\[",
        rf"\]{_TARGET}?",
        r"\*{1,3}|_{1,3}|~~",
    ],
    "stray": [SYNTAX.pattern],
}
_PIECE = re.compile(
    "|".join(f"(?P<{role}>{'|'.join(patterns)})" for role, patterns in _BY_ROLE.items()), re.M
)
# Those that a program fills by position, and tags whose other half is on another line
_POSITIONAL = re.compile(rf"% ?{_PRINTF}|\{{(?:[:!][^{{}}]*)?\}}|</?\w")
# Pieces that models translate well: 50%, and $3.50, but not the parameter $1
_PROSE = re.compile(r"(?:(?<=\d)|(?<=\d\s))%(?![\w%(])|\$\d(?:[.,]?\d|\s?(?:[mb]illion|m|bn)\b)")
# Of a tag only the name, and of an ICU plural only the argument, since the rest is translated
_PLACEHOLDER = re.compile(r"%[^%].*|[$%#]?\{+\s*[\w.]*|\$[^\W\d]\w*|</?\w+(?=[\s/>])")
_RUN = re.compile(  # as %s.%s or file%d
    rf"((?<![A-Za-z0-9])[A-Za-z0-9]++|)({ITEM.pattern}(?:[!-~]{{0,3}}{ITEM.pattern})*)"
    r"((?:[A-Za-z0-9]|\.\d)*)"
)
_BESIDE_WORDS = re.compile(r"</?\w[^<>]*>|&#?\w+;|\[\^\w+\]|[*_]+")  # markup, no part of a word
_AT_EDGE = re.compile(rf"(?:^|(?<={BREAK.pattern})){ITEM.pattern}|{ITEM.pattern}$")
_SENTENCE_END, _LONG_WORD = re.compile(r"(?<=[.!?])\s"), re.compile(r"[^\W\d_]{2,}")
_LABEL, _DETAIL = re.compile(rf"(?:{ITEM.pattern}:\s+)+"), re.compile(rf":\s*{ITEM.pattern}\.?\Z")
QUOTES = "\"'\u201c\u201d\u201e\u2018\u2019\u201a\u00ab\u00bb \u00a0\u202f"
_ENCLOSURES = "() \"\" '' \u201c\u201d \u2018\u2019 \u00ab\u00bb \u00bb\u00ab \u201e\u201c"
_ENCLOSED = re.compile("|".join(ITEM.pattern.join(map(re.escape, e)) for e in _ENCLOSURES.split()))


@dataclass
class Pair:
    opening: str
    start: int  # in the masked text
    closing: str = ""
    end: int = 0
    inner: list["Pair"] = field(default_factory=list)


@dataclass
class Masked:
    text: str
    pairs: list[Pair] = field(default_factory=list)
    pieces: dict[int, str] = field(default_factory=dict)  # by the code of their character
    message: Message | None = None

    def restored(self, text: str) -> str:
        plain = text.translate(self.pieces)
        if not self.message or plain.count(_BRANCH) != len(self.message) - 1:
            return plain  # a part of a message is only looked up
        escaped = self.message.escaped(text, f"{ITEM.pattern}|{BREAK.pattern}")
        return self.message.filled(escaped.translate(self.pieces).split(_BRANCH))

    def up_to(self, end: int) -> "Masked":
        """Its beginning, at whose end any pair that is still open closes."""

        def clipped(pairs: list[Pair]) -> list[Pair]:
            begun = (pair for pair in pairs if pair.start < end)
            return [replace(p, end=min(p.end, end), inner=clipped(p.inner)) for p in begun]

        return Masked(self.text[:end], clipped(self.pairs), self.pieces)

    def keeps_order(self, item: str) -> bool:
        return bool(_POSITIONAL.search(self.pieces[ord(item)]))

    def hidden(self, text: str, first: int = _FIRST_ITEM) -> str:
        """A new character for this text, which may hold earlier ones."""
        if len(self.pieces) >= MAX_PIECES:
            raise InputError(f"has over {MAX_PIECES:,} pieces to protect; split the line")
        self.pieces[code := first + len(self.pieces)] = text.translate(self.pieces)
        return chr(code)


def mask(
    line: str,
    patterns: Sequence[re.Pattern[str]] = (),
    losses: Losses | None = None,
    keep_pairs: bool = False,
) -> Masked:
    """`patterns` are further items, and so is all that `losses` finds."""
    masked = Masked("")

    def verbatim(match: re.Match[str]) -> str:
        character = masked.hidden("")
        masked.pieces[ord(character)] = match[0]
        return character

    line = re.sub("[\U000f0000-\U0010ffff]+", verbatim, line)
    message = None if keep_pairs or masked.pieces else _message_in(line)
    if message:
        line = _BRANCH.join(message.texts(masked.hidden))
    elif is_unclosed(line):
        patterns = [re.compile(f"{HEAD.pattern}[^`]*"), *patterns]
    for pattern in patterns:
        line = _without_matches(line, pattern, masked)
    tags: list[str] = []
    text = _paired(line, masked, tags)

    def is_markup(items: str) -> bool:
        return bool(_BESIDE_WORDS.fullmatch(masked.restored(items)))

    def as_break(edge: re.Match[str]) -> str:  # such as a tag that closes on a later line
        return masked.hidden(edge[0], _FIRST_BREAK) if is_markup(edge[0]) else edge[0]

    def as_item(run: re.Match[str]) -> str:
        return run[0] if len(run[0]) == 1 or is_markup(run[2]) else masked.hidden(run[0])

    text = _RUN.sub(as_item, _AT_EDGE.sub(as_break, text))
    text = _RUN.sub(as_item, _ENCLOSED.sub(lambda enclosed: masked.hidden(enclosed[0]), text))
    if losses:
        text = _without_losses(text, masked, losses)
    _take_out_pairs(text, masked, set() if keep_pairs else set(tags))
    masked.message = message
    return masked


def placeholders(text: str) -> Counter[str]:
    """What a program fills in or reads, without the numbers by which a translator reorders it."""
    pieces = (piece[0] for piece in _PIECE.finditer(text))
    found = (kept[0] for piece in pieces if (kept := _PLACEHOLDER.match(piece)))
    return Counter(re.sub(r"\d+\$", "", piece) for piece in found)


def sentence_proper(text: str, start: int, end: int) -> tuple[int, int]:
    """In "%s: cannot open the file: %m", once masked, the ends are no part of the sentence."""
    start = label.end() if (label := _LABEL.match(text, start, end)) else start
    return start, detail.start() if (detail := _DETAIL.search(text, start, end)) else end


def unquoted(piece: str) -> str:
    return piece.strip(QUOTES)


def with_items_of(text: str, items: Sequence[str], masked: Masked) -> str:
    """A similar sentence, with these items in the places of its own. The rest is not masked."""
    try:
        other = mask(text, keep_pairs=True)
    except InputError:
        return ""
    sentence = other.text[slice(*sentence_proper(other.text, 0, len(other.text)))]
    free, places = list(items), {}
    for is_strict in True, False:  # equal pieces first, and then the others in their order
        for theirs in ITEM.findall(sentence):
            piece = unquoted(other.restored(theirs))
            ours = (i for i in free if not is_strict or unquoted(masked.restored(i)) == piece)
            if ord(theirs) not in places and (item := next(ours, None)):
                places[ord(theirs)] = item
                free.remove(item)
    rest = {code: re.sub("[\U000f0000-\U0010ffff]", " ", p) for code, p in other.pieces.items()}
    sentence = sentence.translate(rest | places)
    for item in free:  # such as a word that the vocabulary lacks
        sentence = sentence.replace(masked.restored(item), item, 1)
    return sentence


def is_shouted(sentence: str) -> bool:
    """One word in capitals is more often an abbreviation."""
    return sentence.isupper() and len(_LONG_WORD.findall(sentence)) > 1


def needs_masking(line: str, losses: Losses) -> bool:
    """Whether a model could not be trusted with the line as it stands."""
    if line.isupper() or not LETTER.search(line) or any(losses.find(line)):
        return True
    if any(map(is_shouted, _SENTENCE_END.split(line))):
        return True
    return any(not _PROSE.match(line, piece.start()) for piece in _PIECE.finditer(line))


def _message_in(line: str) -> Message | None:
    """None if it has no branches, is malformed, or is shown as code."""
    if not HEAD.search(line) or _BRANCH in line:
        return None
    if any((p["ticks"] or p["verbatim"]) and HEAD.search(p[0]) for p in _PIECE.finditer(line)):
        return None
    try:
        return message if len(message := Message(line)) > 1 else None
    except ValueError:
        return None


def _without_matches(line: str, pattern: re.Pattern[str], masked: Masked) -> str:
    """A match inside an item, such as a name in a URL, is left to that item."""
    if not pattern.search(line):
        return line
    items = [piece.span() for piece in _PIECE.finditer(line) if piece["item"]]

    def hidden(match: re.Match[str]) -> str:
        index = bisect_right(items, (match.start(), len(line)))
        is_inside = index and match.end() <= items[index - 1][1]
        return masked.hidden(match[0]) if match[0] and not is_inside else match[0]

    return pattern.sub(hidden, line)


def _paired(line: str, masked: Masked, tags: list[str]) -> str:
    """Hides every piece. The two characters of each pair go into `tags`."""
    parts: list[str] = []
    unclosed: list[tuple[str, int]] = []  # each opening's key, and its place in `parts`
    last_letters, taken = -1, 0  # the last part that has text to translate
    for match in _PIECE.finditer(line):
        parts.append(line[taken : match.start()])
        last_letters = len(parts) - 1 if LETTER.search(parts[-1]) else last_letters
        taken, is_break = match.end(), match["break"] is not None
        if match["in_word"] and not SYNTAX.search(letter := html.unescape(match[0])):
            parts.append(letter)  # as in don&#39;t, which the model must read whole
            continue
        parts.append(masked.hidden(match[0], _FIRST_BREAK if is_break else _FIRST_ITEM))
        if match["tag"] is None:
            continue
        key, opens, closes = _kind_of_tag(match)
        keys = [key for key, _ in unclosed]
        if closes and key in keys:
            depth = len(keys) - 1 - keys[::-1].index(key)
            start = unclosed[depth][1]
            del unclosed[depth:]
            if last_letters < start:
                parts[start:] = [masked.hidden("".join(parts[start:]))]
            else:
                for place in (start, -1):
                    tags.append(masked.hidden(parts[place], _FIRST_BREAK))
                    parts[place] = tags[-1]
        elif opens and len(unclosed) < _MAX_DEPTH:
            unclosed.append((key, len(parts) - 1))
    return "".join(parts) + line[taken:]


def _kind_of_tag(match: re.Match[str]) -> tuple[str, bool, bool]:
    """-> what its other half shares with it, whether it can open, and whether it can close"""
    text = match[0]
    if match["name"]:
        return match["name"].lower(), text[1] != "/" and text[-2] != "/", text[1] == "/"
    if text[0] in "![]":
        return "[", text[0] != "]", text[0] == "]"
    before = match.string[match.start() - 1] if match.start() else " "
    after = match.string[match.end() : match.end() + 1] or " "
    return text, not after.isspace(), not before.isspace()


def _without_losses(text: str, masked: Masked, losses: Losses) -> str:
    spans: list[list[int]] = []
    visible = BREAK.sub(" ", ITEM.sub(" ", losses.with_plain_typography(text)))
    for (start, end), _ in losses.find(visible):
        end += len(digits[0]) if (digits := _DIGITS.match(text, end)) else 0  # as in ₹500
        if spans and spans[-1][1] >= start:
            spans[-1][1] = max(end, spans[-1][1])
        else:
            spans.append([start, end])
    parts, taken = [], 0
    for start, end in spans:
        # An emoji takes part in a sentence only if that goes on after it.
        is_emoji = any(unicodedata.category(character) == "So" for character in text[start:end])
        goes_on = text[end : end + 9].lstrip()[:1].islower() and LETTER.search(text, 0, start)
        first = _FIRST_BREAK if is_emoji and not goes_on else _FIRST_ITEM
        parts += [text[taken:start], masked.hidden(text[start:end], first)]
        taken = end
    return "".join(parts) + text[taken:]


def _take_out_pairs(text: str, masked: Masked, tags: set[str]) -> None:
    """An opening's character comes just before its closing's, in the order of their codes."""
    characters: list[str] = []
    unclosed = [Pair("", 0, inner=masked.pairs)]
    for character in text:
        if character not in tags:
            characters.append(character)
        elif len(unclosed) > 1 and ord(character) == ord(unclosed[-1].opening) + 1:
            pair = unclosed.pop()
            pair.closing, pair.end = character, len(characters)
        else:
            unclosed[-1].inner.append(pair := Pair(character, len(characters)))
            unclosed.append(pair)
    masked.text = "".join(characters)
