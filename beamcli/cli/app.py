"""The `beamcli` command."""

import gc
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import beamcli

EXAMPLES = {
    "decode": [
        'echo "I am tired." | beamcli decode --method bp-norm -b 10',
        "beamcli decode news.en -m google-t5/t5-small --target-lang de --fast -o out.de --resume",
        "beamcli decode guide.md -o guide.de.md",
        "beamcli decode talk.mp3 -m openai/whisper-base -o talk.srt",
        "beamcli decode prompts.txt -m HuggingFaceTB/SmolLM2-135M-Instruct --json-schema city.json",
        "beamcli decode news.en --strategy diverse -n 10 -f jsonl",
    ],
    "score": [
        "beamcli score --source news.en --target news.de",
        "beamcli score --source news.en --target news.de --summary",
    ],
    "explain": ['beamcli explain "I am tired." --ref "Ich bin erschöpft." --html search.html'],
    "serve": ["beamcli serve --port 8000 --fast"],
    "sweep-beam": [
        "beamcli sweep-beam news.en --ref news.de --beams 1,5 --methods raw,bp-norm",
        "beamcli sweep-beam news.en --ref news.de --beams 5 -f json -o saved.json",
        "beamcli sweep-beam news.en --ref news.de --beams 5 --baseline saved.json --max-drop 0.5",
    ],
    "diversity-stats": ["beamcli decode news.en -n 5 -f jsonl | beamcli diversity-stats"],
    "calibrate": ["beamcli calibrate --source dev.en --ref dev.de -o tuned.pt"],
    "export": ["beamcli export google/flan-t5-small -o flan.safetensors"],
    "info": ["beamcli info sample:zh-en --check"],
}

_YOUNG_OBJECTS = 100_000  # imports make many lasting ones, and collecting among them is in vain
_SWITCH_INTERVAL = 0.0005  # seconds that a worker may wait for Python between two steps


@cache
def _command(name: str) -> Any:
    from beamcli.cli.command import as_command

    own_name = name.replace("-", "_")
    return as_command(getattr(import_module(f"beamcli.cli.{own_name}"), own_name), EXAMPLES[name])


class _Commands(Mapping[str, Any]):
    """A run imports only its own command."""

    def __getitem__(self, name: str) -> Any:
        return _command(name)

    def __iter__(self) -> Iterator[str]:
        return iter(EXAMPLES)

    def __len__(self) -> int:
        return len(EXAMPLES)


class _Group(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.commands = _Commands()  # type: ignore[assignment]
        gc.set_threshold(_YOUNG_OBJECTS)
        sys.setswitchinterval(_SWITCH_INTERVAL)


app = typer.Typer(
    cls=_Group,
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    # Plain help and errors: they start sooner, and read the same in a log as on a terminal.
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"beamcli {beamcli.__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Beam search for sequence-to-sequence models, made for pipes.

    \b
    echo "I am tired." | beamcli decode --method bp-norm -b 10

    A .pt archive is a program, so load only those that you trust.
    """
