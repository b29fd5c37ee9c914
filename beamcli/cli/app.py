"""The `beamcli` command."""

from typing import Annotated

import typer

import beamcli
from beamcli.cli.calibrate import calibrate
from beamcli.cli.command import Command, as_command
from beamcli.cli.decode import decode
from beamcli.cli.diversity_stats import diversity_stats
from beamcli.cli.explain import explain
from beamcli.cli.export import export
from beamcli.cli.info import info
from beamcli.cli.score import score
from beamcli.cli.serve import serve
from beamcli.cli.sweep_beam import sweep_beam

EXAMPLES = {
    "decode": [
        'echo "I am tired." | beamcli decode --method bp-norm -b 10',
        "beamcli decode news.en --strategy diverse -b 10 -n 10 -f jsonl",
        "beamcli decode news.en --fast -o out.de --resume",
    ],
    "score": ["beamcli score --source news.en --target news.de --summary"],
    "explain": ['beamcli explain "I am tired." --ref "Ich bin erschöpft." --html search.html'],
    "serve": ["beamcli serve --port 8000 --fast"],
    "sweep-beam": ["beamcli sweep-beam news.en --ref news.de --beams 1,5 --methods raw,bp-norm"],
    "diversity-stats": ["beamcli decode news.en -n 5 -f jsonl | beamcli diversity-stats"],
    "calibrate": ["beamcli calibrate --source dev.en --ref dev.de -o tuned.pt"],
    "export": ["beamcli export google/flan-t5-small -o flan.safetensors"],
    "info": ["beamcli info sample:zh-en --check"],
}

# Plain help and errors: they start sooner, and read the same in a log as on a terminal.
app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    decode,
    score,
    explain,
    serve,
    sweep_beam,
    diversity_stats,
    calibrate,
    export,
    info,
):
    examples = "\n".join(EXAMPLES[command.__name__.replace("_", "-")])
    app.command(cls=Command, short_help=command.__doc__, epilog=examples)(as_command(command))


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
