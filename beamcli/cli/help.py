"""A command's short and full help, and its answer to more arguments than it takes."""

from collections.abc import Collection
from typing import Annotated, Any

from typer import Context, Exit, Option, echo
from typer.core import TyperCommand

from beamcli.declaration import GENERAL, GROUPS

_FEW = 20  # options that fit in the short help, and need no groups
_HYPHEN = "\N{NON-BREAKING HYPHEN}"  # while lines are wrapped, so that no name is cut in two
_SEVERAL_FILES = (
    "decode takes one FILE, but also got {extra}. Put a value with spaces in quotes. To decode "
    "several recordings, images or text files, list them on stdin:\n\n"
    "  ls *.mp3 | beamcli decode --input-format paths -m openai/whisper-base\n\n"
    "For a document such as a Markdown file, run decode once for each."
)


def _show_all(context: Context, asked: bool) -> None:
    if asked and not context.resilient_parsing:
        context.meta["help_all"] = True
        echo(context.get_help())
        raise Exit


HelpAll = Annotated[
    bool,
    Option(
        "--help-all",
        is_eager=True,
        callback=_show_all,
        rich_help_panel=GENERAL,
        help="Show every flag and exit.",
    ),
]


class Command(TyperCommand):
    """--help leaves out the rarer options, and --help-all has every option, in groups.

    They are not hidden from typer, so completion and its suggestions still know them.
    """

    rare: Collection[str] = ()

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.allow_extra_args = self.name == "decode"
        extra = super().parse_args(ctx, args)
        if extra and not ctx.resilient_parsing:
            ctx.fail(_SEVERAL_FILES.format(extra=repr(" ".join(extra)[:80])))
        return extra

    def get_help(self, ctx: Any) -> str:
        return super().get_help(ctx).replace(_HYPHEN, "-")

    def _left_out(self, ctx: Any) -> Collection[str]:
        return () if ctx.meta.get("help_all") or len(self.params) <= _FEW else self.rare

    def format_options(self, ctx: Any, formatter: Any) -> None:
        left_out = self._left_out(ctx)
        is_grouped = len(self.params) > _FEW and not left_out
        sections: dict[str, list[Any]] = {title: [] for title in ("Arguments", "Options", *GROUPS)}
        for entry in self.get_params(ctx):
            group = GENERAL if entry.name == "help" else getattr(entry, "rich_help_panel", None)
            title = "Arguments" if entry.param_type_name == "argument" else group or "Options"
            if entry.name not in left_out:
                sections[title] += filter(None, [entry.get_help_record(ctx)])
        if not is_grouped:
            sections["Options"] += [record for title in GROUPS for record in sections.pop(title)]
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(
                        [(flag, text.replace("-", _HYPHEN)) for flag, text in records]
                    )

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Examples"):
            formatter.write("".join(f"  {line}\n" for line in str(self.epilog).splitlines()))
        if left_out := self._left_out(ctx):
            formatter.write_paragraph()
            formatter.write_text(
                f"`{ctx.command_path} --help-all` shows {len(left_out)} more flags."
            )
