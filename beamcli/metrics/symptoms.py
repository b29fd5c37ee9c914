"""Signs of a failed search that show without a reference."""


def is_copy(source: str, output: str) -> bool:
    """Whether more than half of the output's words are words of its source."""
    source_words, words = set(source.split()), output.split()
    return 2 * sum(word in source_words for word in words) > len(words)
