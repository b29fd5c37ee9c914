"""Language codes, which each model and file format spells in its own way."""

# The three-letter codes whose first two letters are not the two-letter code
_IRREGULAR_CODES = {
    **{"ben": "bn", "bul": "bg", "ces": "cs", "est": "et", "fil": "tl", "jpn": "ja", "kan": "kn"},
    **{"kaz": "kk", "mal": "ml", "mar": "mr", "pol": "pl", "por": "pt", "slk": "sk", "spa": "es"},
    **{"swe": "sv", "tur": "tr"},
}


def two_letters(code: str | None) -> str | None:
    """Of de, de_DE or deu_Latn."""
    return code and _IRREGULAR_CODES.get(code[:3], code[:2])
