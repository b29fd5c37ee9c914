"""What MDX adds to Markdown, as rules for its parser: JavaScript, JSX tags and {expressions}.

Only forms that prose does not have are read so, since a file need not say that it is MDX.
"""

import re

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline

MDX = "mdx"


def _nested(left: str, right: str, depth: int = 12) -> str:
    comment = r"/\*(?:[^*/]|\*(?!/)|/(?!\*))*+\*/"
    literal = r""""(?:\\.|[^"\n])*+"|'(?:\\.|[^'\n])*+'|`[^`]*+`"""
    inner = f"|{_nested(left, right, depth - 1)}" if depth else ""
    return rf"[{left}](?:{comment}|{literal}|[^{left}{right}]{inner})*+[{right}]"


_EXPRESSION, _BRACKETS = _nested("{", "}"), _nested(r"{(\[", r"})\]")
_ATTRIBUTE = rf"""\s+(?:[\w:-]++(?:\s*=\s*(?:"[^"]*"|'[^']*'|{_EXPRESSION}))?|{_EXPRESSION})"""
_PLAIN_ATTRIBUTE = r"""\s+[\w:-]++(?:="[^"]*"|='[^']*')?"""
# A component, a fragment, or any element with an expression for an attribute
JSX = re.compile(
    rf"</?>|</?(?=[A-Z]\w*[a-z]|\w+\.\w|\w++(?:{_PLAIN_ATTRIBUTE})*+(?:=|\s+)\{{)"
    rf"[\w.]++(?:{_ATTRIBUTE})*+\s*/?>"
)
_INLINE = re.compile(f"{JSX.pattern}|{_EXPRESSION}")
_LINES = re.compile(rf"(?:(?:{_INLINE.pattern})[ \t]*(?:</\w+>[ \t]*)*)++$", re.M)
_MODULE = re.compile(  # It goes on to a blank line that is outside all brackets.
    r"""(?:import\s+(?=["'{*]|(?:type )?[\w$]+(?:\s*,\s*[{*]|\s+from\s*["']))"""
    r"|export\s+(?=[{*]|default\s|(?:const|let|var)\s+(?:[\w$]+\s*[=:]|[{\[])"
    r"|(?:async\s+)?function\b[\s*\w$]*\(|class\s+[A-Z]))"
    rf"(?:{_BRACKETS}|`[^`]*+`|.|\n(?![ \t]*$))*+",
    re.M,
)


def mdx_plugin(parser: MarkdownIt) -> None:
    parser.block.ruler.before("html_block", MDX, _block, {"alt": ["paragraph"]})
    parser.inline.ruler.before("html_inline", MDX, _inline)


def _block(state: StateBlock, first: int, limit: int, silent: bool) -> bool:
    """`silent` asks whether it ends a paragraph, as only a closing tag does."""
    start = state.bMarks[first] + state.tShift[first]
    found = _LINES.match(state.src, start, state.eMarks[limit - 1])
    if silent:
        return bool(found and found[0].startswith("</"))
    if not (state.level or state.tShift[first]):
        found = found or _MODULE.match(state.src, start)
    if not found:
        return False
    state.line = first + found[0].count("\n") + 1
    state.push(MDX, "", 0).content = found[0]
    return True


def _inline(state: StateInline, silent: bool) -> bool:
    if not (found := _INLINE.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.push(MDX, "", 0).content = found[0]
    state.pos = found.end()
    return True


def proves_mdx(block: str) -> bool:
    """A lone <Name> or {name} may be a placeholder in ordinary Markdown."""
    return block.startswith(("import", "export", "</"))
