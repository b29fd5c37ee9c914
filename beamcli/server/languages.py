"""The languages that a server offers, by the codes of LibreTranslate's clients."""

from typing import Any

from beamcli.errors import UsageError
from beamcli.pipeline.treatment import Treatment
from beamcli.server.service import Service
from beamcli.text.languages import closest_code, name_of, short_code

Offered = dict[str, dict[str, Any]]  # each code, with the options that choose it
_ALIASES = {"zt": "zh-Hant", "pb": "pt-BR"}  # LibreTranslate's own
_LONGEST_CODE = 35


class Languages:
    def __init__(self, service: Service) -> None:
        model = service.decoder.pipeline.model
        self._usual = usual = Treatment(model, service.defaults).languages
        slots = {entry for template in model.metadata.frame_templates for entry in template}
        self.sources: Offered = {}
        self.targets: Offered = {}
        if service.modality != "text":
            return
        if given := service.server.languages:
            source, target = (_ALIASES.get(code, code) for code in given.split(":"))
            self.sources, self.targets = {source: {}}, {target: {}}
        elif {"source_lang", "target_lang"} <= slots:
            # A language goes by the model's own code too, which a rare one must.
            codes = {code: code for code in model.metadata.languages}
            shorts = {short for short in map(short_code, codes) if short and len(short) == 2}
            common = {*shorts, "zh-Hans", "zh-Hant"}
            codes |= {code: own for code in common if (own := closest_code(code, codes))}
            self.sources, self.targets = (
                {code: {slot: own} for code, own in codes.items()}
                for slot in ("source_lang", "target_lang")
            )
        elif usual[0] and usual[1]:
            self.sources, self.targets = {usual[0]: {}}, {usual[1]: {}}

    def listed(self) -> list[dict[str, Any]]:
        def targets(code: str) -> list[str]:
            return sorted(self.targets.keys() - {code}) if code in self.sources else []

        codes = sorted({*self.sources, *self.targets})
        return [{"code": c, "name": name_of(c), "targets": targets(c)} for c in codes]

    def usual(self) -> tuple[str, str]:
        """The pair that the server was started for."""
        self._check_known()
        source, target = (
            code if code in offered else min(offered)
            for code, offered in zip(self._usual, (self.sources, self.targets), strict=True)
        )
        return str(source), str(target)

    def options(self, source: str, target: str) -> dict[str, Any]:
        self._check_known()
        return _chosen(source, self.sources, "source") | _chosen(target, self.targets, "target")

    def _check_known(self) -> None:
        if not self.targets:
            raise UsageError(
                "this model's languages are unknown; start the server with --languages"
            )


def _chosen(code: str, offered: Offered, role: str) -> dict[str, Any]:
    """In any case, and with or without a region. Another script is another language."""
    wanted = _ALIASES.get(code.lower(), code)
    found = next((known for known in offered if known.lower() == wanted.lower()), None)
    if not found and len(wanted) <= _LONGEST_CODE and short_code(wanted):
        found = closest_code(wanted, offered)
    if not found:
        raise UsageError(f"{code!r:.20} is not supported as a {role}; see /languages")
    return offered[found]
