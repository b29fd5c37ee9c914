"""Lines in and out, tokenizers and output formats."""
