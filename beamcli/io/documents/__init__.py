"""Documents whose text is translated while all else stays: Markdown, subtitles and PO files."""
