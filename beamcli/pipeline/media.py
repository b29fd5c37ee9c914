"""From a line that names an audio file or an image to a source.

An image is read here to check it, and again by the engine. So a window of lines holds no pixels.
"""

import math
import os
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from beamcli.declaration import flag_name, given_options
from beamcli.errors import InputError, UsageError
from beamcli.io.media import read_image
from beamcli.options import DecodeOptions
from beamcli.store.metadata import Metadata
from beamcli.text.sources import Media, Source, SourceEncoder
from beamcli.text.tidying import NOT_TEXT
from beamcli.text.tokenizers import Tokenizer

TOKENS_PER_SECOND = 5  # of speech, as a source's length; calibrated ratios rest on it
_IMAGE_NAME = re.compile(r"(?i)\.(png|jpe?g|gif|webp|bmp|tiff?|avif|heic|svg|p[bgp]m|ico)$")
_FOR_TEXT = ("template", "chat", "glossary", "input_as", "split_long", "split_sentences", "protect")


class MediaEncoder(SourceEncoder):
    def __init__(
        self,
        metadata: Metadata,
        tokenizer: Tokenizer,
        prompt: str,
        options: DecodeOptions,
        for_text: Callable[[], SourceEncoder],
    ) -> None:
        """`for_text` gives the encoder of a chat model's lines that name no image."""
        super().__init__(
            tokenizer, prompt, [], [], set(), metadata.max_source_length, options.truncate
        )
        self._metadata, self._system = metadata, options.system
        self._for_text = for_text
        unused = {*_FOR_TEXT, "protect_pattern"} & given_options(options).keys()
        unused -= {name for name in ("split_sentences", "protect") if not getattr(options, name)}
        unused |= {"prompt"} if prompt and not metadata.is_language_model else set()
        unused |= {"system"} if options.system and not metadata.chat_template else set()
        self._unused = unused
        if refused := unused - ({"template", "chat"} if metadata.chats_about_images else set()):
            raise UsageError(
                f"this model reads {metadata.modality}; leave out {flag_name(min(refused))}"
            )
        said = tokenizer.encode(f"{prompt} {options.system or ''}")
        if set(said) & set(metadata.special_ids) - {metadata.unknown_id}:
            raise UsageError("--prompt and --system cannot name one of this model's special tokens")
        self._ids = tokenizer.encode(prompt) or [metadata.start_id]

    def encode(self, line: str, number: int, even_if_blank: bool = False) -> Source:
        if NOT_TEXT.search(line):
            raise InputError(
                "is not a path; give a list of files, as in: ls *.wav | beamcli decode"
            )
        if not (path := line.strip()) and not even_if_blank:
            return Source([], 0)
        is_text = not (_IMAGE_NAME.search(path) or os.path.isfile(path))
        if self._metadata.chats_about_images and is_text:
            return self._for_text().encode(line, number, even_if_blank)
        if self._unused:
            raise InputError(f"{flag_name(min(self._unused))} is for text, but {path} is an image")
        if self._metadata.modality != "audio":
            read_image(path)
            media = Media(os.path.abspath(path), self._prompt, self._system)
            return Source(self._ids, 1, text=path, media=media)
        from beamcli.io.voice import whole  # numpy is too slow an import for `--help`

        config = self._metadata.config
        piece, is_longer = whole(path, config["sampling_rate"], config["seconds"])
        if is_longer and not self._truncate:
            raise InputError(
                f"{path} lasts over {config['seconds']:g} seconds, which only `decode` can hear; "
                "split the file, or cut it with --truncate"
            )
        return replace(self.of_sound(path, piece.samples), truncated=is_longer)

    def of_sound(self, path: str, samples: Any) -> Source:
        seconds = len(samples) / self._metadata.config["sampling_rate"]
        media = Media(path, self._prompt, self._system, samples)
        return Source(self._ids, math.ceil(seconds * TOKENS_PER_SECOND) + 1, text=path, media=media)
