"""Whether a translation keeps the word in which its source differs from a stored twin.

python -m benchmarks.twins

twins.tsv has 60 model-written pairs that differ in a negation, an opposite, a number or a name. Its
last two columns are patterns that a right output has, or after a ! lacks.
"""

import argparse
import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import beamcli
from beamcli import DecodeOptions, Decoder


class Trial(NamedTuple):
    source: str
    alone: str
    guided: str
    is_kept_alone: bool
    is_kept: bool


def trials(
    decoder: Decoder, language: str, options: DecodeOptions, path: Path | None = None
) -> Iterator[Trial]:
    """Each line has a memory that holds only its twin."""
    text = (path or Path(__file__).with_suffix(".tsv")).read_text("utf-8")
    rows = list(csv.DictReader(text.splitlines(), delimiter="\t"))
    results = decoder.decode([row["new source"] for row in rows], options)
    with TemporaryDirectory() as folder:
        for index, (row, alone) in enumerate(zip(rows, results, strict=True)):
            memory = Path(folder, f"{index}.tsv")
            memory.write_text(f"{row['stored source']}\t{row[f'stored {language}']}\n", "utf-8")
            (guided,) = decoder.decode([alone.source], replace(options, translation_memory=memory))
            kept = (_keeps(row[f"{language} has"], result.text) for result in (alone, guided))
            yield Trial(alone.source, alone.text, guided.text, *kept)


def _keeps(pattern: str, text: str) -> bool:
    return bool(re.search(pattern.removeprefix("!"), text, re.I)) != pattern.startswith("!")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--languages", nargs="+", default=["German", "French"])
    parser.add_argument("--pairs", type=Path, help="another file like twins.tsv")
    parser.add_argument("--plain", action="store_true")
    given = parser.parse_args()
    with beamcli.load(given.model) as decoder:
        for language in given.languages:
            options = DecodeOptions(target_lang=language, plain=given.plain)
            fair = [t for t in trials(decoder, language, options, given.pairs) if t.is_kept_alone]
            print(
                f"{language}: the model alone keeps {len(fair)} differences. With the twin, it "
                f"keeps {sum(trial.is_kept for trial in fair)} of them, and follows the twin's "
                f"wording in {sum(trial.guided != trial.alone for trial in fair)}."
            )
            for trial in fair:
                if not trial.is_kept:
                    print(f"  {trial.source} -> {trial.guided} (alone: {trial.alone})")


if __name__ == "__main__":
    main()
