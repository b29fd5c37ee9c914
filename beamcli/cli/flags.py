"""The options that mean the same in every command that has them."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from beamcli.options import (
    DEFAULT_MODEL,
    DiversityName,
    DType,
    LengthSource,
    OnError,
    Selection,
    Spelling,
    StopRule,
    StrategyName,
)
from beamcli.search.methods import METHODS

MODEL_HELP = (
    "An archive, sample:en-de, sample:zh-en, or a Hugging Face name or folder. "
    "An archive is a TorchScript program: load only those that you trust."
)
REFERENCES = Option(metavar="FILE", help="A reference for each source line. Repeat it for more.")

Input = Annotated[
    Path | None, Argument(metavar="FILE", help="One source per line. Default: stdin.")
]
MODEL_VARIABLE = "BEAMCLI_MODEL"
Models = Annotated[
    list[str] | None,
    Option(
        "--model",
        "-m",
        envvar=MODEL_VARIABLE,
        metavar="MODEL",
        help=f"{MODEL_HELP} Repeat it for an ensemble. Default: {DEFAULT_MODEL}.",
    ),
]
Model = Annotated[
    str, Option("--model", "-m", envvar=MODEL_VARIABLE, metavar="MODEL", help=MODEL_HELP)
]
SourceLang = Annotated[
    str | None, Option(metavar="CODE", help="For a multilingual model, such as NLLB's eng_Latn.")
]
TargetLang = Annotated[str | None, Option(metavar="CODE", help="Likewise; `info` lists the codes.")]
InputAs = Annotated[Spelling, Option(help="Sources may be tokens, with spaces between.")]
OutputAs = Annotated[Spelling, Option(help="And so may outputs.")]
MinLength = Annotated[
    int | None, Option(metavar="N", help="The fewest output tokens, the end token among them.")
]
NoRepeatNgram = Annotated[
    int | None, Option(metavar="N", help="Let no run of N tokens occur twice in an output.")
]
Prefix = Annotated[str | None, Option(metavar="TEXT", help="Begin every output with this.")]
Term = Annotated[
    list[str] | None, Option(metavar="TEXT", help="Every output holds this. Repeat it for more.")
]
Glossary = Annotated[
    Path | None,
    Option(metavar="FILE", help="source<TAB>target terms; a line with the one gets the other."),
]
Ban = Annotated[
    list[str] | None, Option(metavar="WORD", help="No output holds this. Repeat it for more.")
]
BanFile = Annotated[Path | None, Option(metavar="FILE", help="Banned words, one on each line.")]
Prompt = Annotated[
    str | None,
    Option(
        metavar="TEXT", help='Put before each source, as T5\'s "translate English to German: ".'
    ),
]
Beam = Annotated[int, Option("--beam", "-b", metavar="N", help="The beam size; 1 is greedy.")]
NBest = Annotated[int, Option("--n-best", "-n", metavar="N", help="Outputs to print per line.")]
Strategy = Annotated[
    StrategyName, Option(help="Beam search, diverse beam search, or -b random samples.")
]
Groups = Annotated[
    int | None, Option(metavar="N", help="Diverse groups; must divide the beam. Default: the beam.")
]
Diversity = Annotated[
    DiversityName | None, Option(help="How a group's likeness is measured. Default: hamming.")
]
Strength = Annotated[
    str | None,
    Option(
        metavar="X[:X...]",
        help="The weight of that likeness, or one for each step, the last for all further steps. "
        "Default: 0.5.",
    ),
]
DiversityOrder = Annotated[
    int | None,
    Option(metavar="N", help="The n-gram's length. Default: 2 in ngram, 1 in embedding."),
]
Embeddings = Annotated[
    Path | None,
    Option(
        metavar="FILE", help="word2vec vectors for --diversity embedding. Default: the model's."
    ),
]
SiblingPenalty = Annotated[
    float | None,
    Option(metavar="X", help="Hold back a beam's k-th best extension by k times this. Default: 0."),
]
Temperature = Annotated[
    float | None, Option(metavar="X", help="Below 1, samples keep to likelier tokens. Default: 1.")
]
TopK = Annotated[int | None, Option(metavar="N", help="Sample among the N likeliest tokens.")]
TopP = Annotated[
    float | None, Option(metavar="P", help="Sample among the likeliest tokens that add up to P.")
]
Epsilon = Annotated[
    float | None, Option(metavar="P", help="Sample among the tokens with a probability from P.")
]
Seed = Annotated[int | None, Option(metavar="N", help="Makes samples repeatable.")]
Select = Annotated[
    Selection, Option(help="Rank by the method's score, or by expected chrF within the beam.")
]
Distinct = Annotated[
    bool, Option("--distinct/--no-distinct", help="Leave repeated texts out of a list.")
]
Method = Annotated[
    str | None,
    Option(
        metavar="NAME",
        autocompletion=lambda: list(METHODS),
        help=f"How finished outputs rank: {', '.join(METHODS)}. "
        "Default: bp-norm if the model has a length ratio, else length-norm.",
    ),
]
Alpha = Annotated[
    float | None,
    Option(metavar="X", help="The length's exponent. Default: 1 in length-norm, 0.3 in gnmt."),
]
Beta = Annotated[
    float | None, Option(metavar="X", help="The weight of gnmt's coverage penalty. Default: 0.3.")
]
Reward = Annotated[
    float | None,
    Option(
        metavar="X",
        help="Per token, in word-reward and bounded-reward. Default: as calibrated, else 1.",
    ),
]
Prune = Annotated[
    str | None,
    Option(
        metavar="NATS",
        help="Drop hypotheses this far below the best of their step: try 1.5, or `off`.",
    ),
]
Stop = Annotated[
    StopRule | None, Option(help="When a sentence's search ends. Default: the method's own rule.")
]
Length = Annotated[
    LengthSource | None,
    Option(
        help="Where the expected length comes from. Default: the first of these that the model has."
    ),
]
LengthRatio = Annotated[
    float | None, Option(metavar="X", help="Output tokens per source token. Default: the model's.")
]
LengthScale = Annotated[
    float | None,
    Option(
        metavar="X",
        help="A factor on the expected length. Default: as calibrated, else 0.85; for a draft 0.9.",
    ),
]
MaxLength = Annotated[
    int | None,
    Option(metavar="N", help="The cap on output tokens. Default: 3 x the source's + 10."),
]
Tokenize = Annotated[
    str, Option(metavar="NAME", help="sacrebleu's tokenizer for BLEU, such as zh, intl or char.")
]
Truncate = Annotated[
    bool,
    Option(
        "--truncate/--no-truncate",
        help="Cut a line that is too long for the model, with a warning.",
    ),
]
ErrorPolicy = Annotated[
    OnError, Option(help="At a bad line: stop, or give it a blank output and a warning.")
]
Encoding = Annotated[str, Option(metavar="NAME", help="The input's encoding. Output is UTF-8.")]
Device = Annotated[
    str, Option(metavar="NAME", help="auto, cpu, cuda, cuda:N, or several, as in cuda:0,cuda:1.")
]
Ray = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on a Ray cluster; `local` starts one here.")
]
SplitLong = Annotated[
    bool,
    Option("--split-long/--no-split-long", help="Decode a line that is too long by its sentences."),
]
NumberType = Annotated[
    DType,
    Option(help="auto is float32 on a CPU and bfloat16 on a GPU; fastest is int8 where it can be."),
]
Fast = Annotated[
    bool,
    Option(
        "--fast/--no-fast",
        help="Default to --dtype fastest, and prune any beam search.",
    ),
]
Threads = Annotated[
    int | None, Option(metavar="N", help="CPU cores to use. Default: the physical ones.")
]
BatchSize = Annotated[
    int | None,
    Option(
        metavar="N", help="The most sentences in a batch. Default: by their length and the beam."
    ),
]
Output = Annotated[
    Path | None, Option("--output", "-o", metavar="FILE", help="Write here, not to stdout.")
]
Archive = Annotated[Path, Option("--output", "-o", metavar="FILE", help="The archive to write.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print nothing on stderr but errors.")]
