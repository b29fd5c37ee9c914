"""Images and whole texts, each from a file that a line of the input names."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from beamcli.errors import BeamcliError, InputError, last_line
from beamcli.io.inputs import InputFile
from beamcli.text.tidying import MAX_LINE_CHARACTERS

MAX_PIXELS = 64_000_000


@contextmanager
def _reading(path: str, kind: str) -> Iterator[None]:
    if not os.path.isfile(path):
        problem = "it is a folder" if os.path.isdir(path) else f"there is no file {path[:200]!r}"
        raise InputError(f"{problem}; each line must name {kind}")
    try:
        yield
    except BeamcliError:
        raise
    except Exception as error:  # each decoder of a format has exceptions of its own
        raise InputError(f"cannot read {path} as {kind}: {last_line(error)}") from error


def read_image(path: str) -> Any:
    """Upright, and in RGB."""
    from PIL import Image, ImageOps

    with _reading(path, "an image"), Image.open(path) as image:
        if image.width * image.height > MAX_PIXELS:
            raise InputError(f"{path} is over the limit of {MAX_PIXELS:,} pixels")
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I;16"):  # which a conversion would clip, not scale
            upright = upright.point(lambda value: value / 256)
        # What is transparent is shown on white, as a viewer shows it.
        page = Image.new("RGBA", upright.size, "white")
        return Image.alpha_composite(page, upright.convert("RGBA")).convert("RGB")


def read_text(path: str, encoding: str) -> str:
    """Of a text that is too long, only enough to tell that it is."""
    lines, size = [], 0
    with _reading(path, "a text file"):
        try:
            for line in InputFile(path, encoding).lines():
                lines.append(line)
                if (size := size + len(line) + 1) > MAX_LINE_CHARACTERS + 1:
                    break
        except BeamcliError as error:
            raise InputError(str(error)) from None
    return "\n".join(lines)
