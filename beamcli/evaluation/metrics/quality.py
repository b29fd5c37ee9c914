"""BLEU and chrF, from sacrebleu."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from beamcli.declaration import check_choice
from beamcli.errors import UsageError

DEFAULT_TOKENIZE = "13a"
UNRELATED_BLEU = 1.0  # below this, the outputs have next to nothing in common with the references
UNRELATED_ADVICE = (
    "check that source and reference are the right way round and match line for line, "
    "and check --prompt and --tokenize"
)


@dataclass(frozen=True)
class Quality:
    bleu: float
    chrf: float
    brevity_penalty: float
    length_ratio: float  # the outputs' words over the references'


def make_bleu(tokenize: str, **settings: Any) -> Any:
    """sacrebleu's BLEU, or a message that says why it cannot have this tokenizer."""
    from sacrebleu.metrics import BLEU  # too slow an import for `--help`

    check_choice("--tokenize", tokenize, tuple(BLEU.TOKENIZERS))
    try:
        # `force` silences a warning about text that looks tokenised.
        return BLEU(tokenize=tokenize, force=True, **settings)
    except (ImportError, OSError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise UsageError(f"sacrebleu cannot use --tokenize {tokenize}: {cause}") from error


class References:
    """One or more references for a list of lines, prepared once for any number of outputs."""

    def __init__(self, references: Sequence[Sequence[str]], tokenize: str) -> None:
        from sacrebleu.metrics import CHRF

        self._references = references
        self._bleu = make_bleu(tokenize, references=references)
        self._chrf = CHRF(references=references)

    def of_line(self, line: int) -> list[str]:
        return [lines[line] for lines in self._references]

    def bleu(self, outputs: Sequence[str]) -> float:
        return self._bleu.corpus_score(outputs, None).score

    def quality(self, outputs: Sequence[str]) -> Quality:
        bleu = self._bleu.corpus_score(outputs, None)
        return Quality(
            bleu.score, self._chrf.corpus_score(outputs, None).score, bleu.bp, bleu.ratio
        )

    def signatures(self) -> dict[str, str]:
        return {"bleu": str(self._bleu.get_signature()), "chrf": str(self._chrf.get_signature())}


def data_signature(
    sources: Sequence[str], references: Sequence[Sequence[str]], scorer: References | None
) -> dict[str, Any]:
    """What a report says of its data, and of how that was scored."""
    return {
        "lines": len(sources),
        "input": _hash(sources),
        "references": [_hash(lines) for lines in references],
        **(scorer.signatures() if scorer else {"bleu": None, "chrf": None}),
    }


def _hash(lines: Sequence[str]) -> str:
    return hashlib.sha256(json.dumps(lines).encode()).hexdigest()[:12]
