"""Schemas, regular expressions and grammars, as llguidance takes them, and a vocabulary's bytes."""


class TokenBytes:
    pass
