"""The plural forms of a catalogue's language, each translated with a number that takes it."""

import gettext
import re
from contextlib import suppress

_COUNT = re.compile(r"%(?:\d+\$|\(\w+\))?'?(?:l{0,2}|z)[diu]\b|%n\b|%1\b|\{(?:n|count|0)?\}")
# 0 comes last, since a translation may say "none" for it.
_EXAMPLES = (*range(1, 200), 1_000_000, 0)


class Plurals:
    def __init__(self, header: str) -> None:
        """`header` is the value of Plural-Forms."""
        forms = re.search(r"nplurals\s*=\s*([1-9])\b", header)
        self.count = int(forms[1]) if forms else None
        self._examples: dict[int, int] = {}  # by form
        if rule := re.search(r"\bplural\s*=([^;]+)", header):
            with suppress(ValueError, ArithmeticError):  # such as a template's EXPRESSION
                form_of = gettext.c2py(rule[1].strip())
                self._examples = {form_of(number): number for number in reversed(_EXAMPLES)}

    def is_singular(self, form: int, forms: int) -> bool:
        return forms > 1 and self._examples.get(form, 2 if form else 1) == 1

    def counted(self, plural: str) -> dict[int, str]:
        """By form, the message with a number for its count, if the language has several plurals."""
        numbers = {form: number for form, number in self._examples.items() if number != 1}
        if len(numbers) < 2 or len(_COUNT.findall(plural)) != 1:
            return {}
        return {form: _COUNT.sub(str(numbers[form]), plural) for form in sorted(numbers)}

    def uncounted(self, plural: str, form: int, translation: str) -> str | None:
        """With the count's placeholder again. None if the number is not there once."""
        number, placeholder = rf"(?<![\w.,%]){self._examples[form]}\b", _COUNT.findall(plural)[0]
        text, count = re.subn(number, placeholder, translation)
        return text if count == 1 else None
