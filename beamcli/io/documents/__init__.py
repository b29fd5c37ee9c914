"""Documents whose text is translated while all else stays: Markdown, HTML, subtitles, PO files."""
