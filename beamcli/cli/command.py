"""The class of every command, whose `--help` has options in groups, and examples."""

from typing import Any

from typer.core import TyperCommand

# By parameter. What is in no group is the command's own, and comes first.
_GROUPS = {
    "Model": "model prompt source_lang target_lang",
    "Search": "beam beams n_best method methods alpha beta reward stop stops prune prunes length "
    "length_ratio length_scale select distinct",
    "Diversity and sampling": "strategy strategies groups group_counts diversity diversities "
    "diversity_strength strengths diversity_order embeddings sibling_penalty temperature top_k "
    "top_p epsilon seed",
    "Steering": "max_length min_length no_repeat_ngram prefix term glossary ban ban_file",
    "Gates": "min_bleu min_chrf min_length_ratio max_length_ratio max_perplexity min_distinct "
    "baseline max_drop junit",
    "Input and output": "format_name output input_format input_as output_as encoding truncate "
    "split_long on_error resume shard",
    "Speed": "fast device dtype threads ray batch_size",
    "General": "config quiet help",
}
_FEW = 15  # options that need no groups

EXAMPLES = {
    "decode": [
        'echo "I am tired." | beamcli decode --method bp-norm -b 10',
        "beamcli decode news.en --strategy diverse -b 10 -n 10 -f jsonl",
        "beamcli decode news.en --fast -o out.de --resume",
    ],
    "score": ["beamcli score --source news.en --target news.de --summary"],
    "sweep-beam": ["beamcli sweep-beam news.en --ref news.de --beams 1,5 --methods raw,bp-norm"],
    "diversity-stats": ["beamcli decode news.en -n 5 -f jsonl | beamcli diversity-stats"],
    "calibrate": ["beamcli calibrate --source dev.en --ref dev.de -o tuned.pt"],
    "export": ["beamcli export google/flan-t5-small -o flan.pt"],
    "info": ["beamcli info sample:zh-en --check"],
}


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # --config is read before the other flags have their values, but needs --encoding.
        ctx.meta["typed"] = self.make_parser(ctx).parse_args(list(args))[0]
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        parameters = self.get_params(ctx)
        groups = _GROUPS if len(parameters) > _FEW else {}
        titles = {name: title for title, names in groups.items() for name in names.split()}
        sections: dict[str, list[Any]] = {title: [] for title in ("Arguments", "Options", *groups)}
        for parameter in parameters:
            is_argument = parameter.param_type_name == "argument"
            title = "Arguments" if is_argument else titles.get(parameter.name or "", "Options")
            sections[title] += filter(None, [parameter.get_help_record(ctx)])
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Examples"):
            formatter.write("".join(f"  {line}\n" for line in EXAMPLES[str(self.name)]))
