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


_COMMON = """
ar/arb/Arabic bg/bul/Bulgarian bn/ben/Bengali ca/cat/Catalan cs/ces/Czech da/dan/Danish
de/deu/German el/ell/Greek en/eng/English es/spa/Spanish et/est/Estonian fa/pes/Persian
fi/fin/Finnish fr/fra/French he/heb/Hebrew hi/hin/Hindi hu/hun/Hungarian id/ind/Indonesian
it/ita/Italian ja/jpn/Japanese ko/kor/Korean lt/lit/Lithuanian nl/nld/Dutch pl/pol/Polish
pt/por/Portuguese ro/ron/Romanian ru/rus/Russian sk/slk/Slovak sl/slv/Slovenian sv/swe/Swedish
th/tha/Thai tr/tur/Turkish uk/ukr/Ukrainian ur/urd/Urdu vi/vie/Vietnamese zh/zho/Chinese
"""
_ROWS = [entry.split("/") for entry in _COMMON.split()]
NAMES = {short: name for short, _, name in _ROWS}
_SHORT = {code: short for short, long, _ in _ROWS for code in (short, long)}


def common_language(code: str) -> str | None:
    """The key in NAMES of de, de_DE, __de__ or deu_Latn, if it has one."""
    return _SHORT.get(code.strip("_").partition("_")[0])
