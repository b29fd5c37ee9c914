"""The tokens that a model expects around a source and before an output, for given languages."""

import difflib
from typing import NamedTuple

from beamcli.errors import UsageError
from beamcli.options import flag_name
from beamcli.store.metadata import Metadata


class Frame(NamedTuple):
    before_source: list[int]
    after_source: list[int]
    before_target: list[int]  # fed to the decoder, and no part of an output


def make_frame(metadata: Metadata, source_lang: str | None, target_lang: str | None) -> Frame:
    """A slot such as "source_lang" takes that language's token. With a "?" it may stay empty."""
    templates = metadata.frame_templates
    slots = {entry for template in templates for entry in template}
    tokens: dict[int | str, list[int]] = {}
    for option, given in (("source_lang", source_lang), ("target_lang", target_lang)):
        if given is not None and not slots & {option, f"{option}?"}:
            raise UsageError(f"this model takes no {flag_name(option)}; leave it out")
        code = getattr(metadata, option) if given is None else given
        own = [_token(metadata, option, code)] if code is not None or option in slots else []
        tokens[option] = tokens[f"{option}?"] = own
    return Frame(
        *(
            [
                token
                for entry in own
                for token in ([entry] if isinstance(entry, int) else tokens[entry])
            ]
            for own in templates
        )
    )


def _token(metadata: Metadata, option: str, code: str | None) -> int:
    if code in metadata.languages:
        return metadata.languages[code]
    codes, flag = list(metadata.languages), flag_name(option)
    start = (code or "en").lower().strip("><_")[:3]
    alike = [one for one in codes if one.lower().startswith(start)]
    examples = ", ".join((alike or difflib.get_close_matches(code or "", codes) or codes)[:5])
    problem = f"needs {flag}" if code is None else f"has no {flag} {code!r}"
    raise UsageError(
        f"this model {problem}; its codes are like {examples} (`beamcli info` has all)"
    )
