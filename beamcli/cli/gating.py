"""The flags of gates, and telling their outcome: on stderr, in JUnit XML and by the exit code."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from beamcli.cli.config import refuse_flags
from beamcli.cli.reporting import log, tell
from beamcli.cli.reports import signature_fields
from beamcli.errors import UsageError
from beamcli.evaluation.gates.checks import Check, Gates
from beamcli.io.streams import InUse, check_output, is_standard, open_output
from beamcli.options import flag_name
from beamcli.text.tidying import printable

GATE_FAILED = 1
_SHARES = ("min_distinct_1", "min_distinct_2", "min_distinct_3", "min_distinct_4", "min_unique")
_LIMITS = (
    *("min_bleu", "min_chrf", "min_length_ratio", "max_length_ratio"),
    *("max_perplexity", "max_self_bleu", *_SHARES),
)
_OPTIONS = (*_LIMITS, "baseline", "max_drop", "junit")

MinBleu = Annotated[float | None, Option(metavar="X", help="Gate: exit 1 below this BLEU.")]
MinChrf = Annotated[float | None, Option(metavar="X", help="Gate: exit 1 below this chrF.")]
MinLengthRatio = Annotated[
    float | None, Option(metavar="X", help="Gate: the least output words per reference word.")
]
MaxLengthRatio = Annotated[float | None, Option(metavar="X", help="Gate: the most of the same.")]
MinShare = Annotated[float | None, Option(metavar="X", help="Gate: the least share, from 0 to 1.")]
Baseline = Annotated[
    Path | None, Option(metavar="FILE", help="Gate: a saved JSON report on the same data.")
]
MaxDrop = Annotated[
    float | None,
    Option(metavar="X", help="How much worse than the baseline a figure may be. Default: 0."),
]
JUnit = Annotated[
    Path | None, Option(metavar="FILE", help="Write the gates' results as JUnit XML.")
]


def gates_of(arguments: Mapping[str, Any], from_config: Collection[str]) -> Gates:
    limits = {name: arguments[name] for name in _LIMITS if arguments.get(name) is not None}
    for name in limits.keys() & _SHARES:
        if limits[name] > 1:
            raise UsageError(f"{flag_name(name)} is a share from 0 to 1, not {limits[name]:g}")
    max_drop = arguments["max_drop"]
    if arguments["baseline"] is not None:
        return Gates(limits, max_drop or 0.0)
    refuse_flags(arguments, from_config, "needs --baseline", "max_drop")
    if not limits:
        refuse_flags(arguments, from_config, "needs a gate, such as --baseline", "junit")
    return Gates(limits, None)


def skip_gates(arguments: Mapping[str, Any], from_config: Collection[str], reason: str) -> None:
    """For a run that has no figures to judge."""
    refuse_flags(arguments, from_config, reason, *_OPTIONS)
    for name in (*_LIMITS, "baseline"):
        if arguments.get(name) is not None:
            log.warning("the config file's gate %s is not checked: it %s", flag_name(name), reason)


def check_files(arguments: Mapping[str, Any], in_use: InUse) -> None:
    """Before long work. Adds the baseline to `in_use`."""
    junit, output = arguments["junit"], arguments["output"]
    if arguments["baseline"] is not None:
        in_use[arguments["baseline"]] = "baseline"
    if junit is not None:
        if is_standard(junit) or (output and output.resolve() == junit.resolve()):
            raise UsageError("--junit needs a file of its own")
        check_output(junit, in_use)


def conclude(
    command: str, checks: Sequence[Check], report: Mapping[str, Any], junit: Path | None
) -> None:
    if junit is not None:
        with open_output(junit, {}) as sink:
            sink.write(_as_junit(command, checks, signature_fields(report)))
    failed = [check for check in checks if check.failure]
    told = set()
    for check in failed:
        tell(f"beamcli: gate failed: {check.subject}: {check.failure}")
        if (check.subject, check.details) not in told:
            told.add((check.subject, check.details))
            for line in check.details:
                tell(f"  {line}")
    if failed:
        raise Exit(GATE_FAILED)
    if checks:
        log.info("%s passed", "1 check" if len(checks) == 1 else f"all {len(checks)} checks")


def _as_junit(command: str, checks: Sequence[Check], properties: Mapping[str, str]) -> str:
    from xml.etree.ElementTree import Element, SubElement, indent, tostring

    failures = sum(bool(check.failure) for check in checks)
    counts = {"tests": str(len(checks)), "failures": str(failures), "errors": "0"}
    root = Element("testsuites", counts)
    suite = SubElement(root, "testsuite", counts, name=f"beamcli {command}")
    listed = SubElement(suite, "properties")
    for name, value in properties.items():
        SubElement(listed, "property", name=name, value=printable(value))
    for check in checks:
        case = SubElement(suite, "testcase", classname=printable(check.subject), name=check.name)
        if check.failure:
            failure = SubElement(case, "failure", message=check.failure)
            failure.text = "\n".join(map(printable, (check.failure, *check.details)))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'
