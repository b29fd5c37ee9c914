"""A command's gates: their files, and telling their outcome on stderr and by the exit code."""

from collections.abc import Sequence
from pathlib import Path

from typer import Exit

from beamcli.cli.command import Call
from beamcli.cli.reporting import log, tell
from beamcli.declaration import Name, flag_name, flags_of, given_options
from beamcli.errors import UsageError
from beamcli.evaluation.gate import Check, Gate, Gates
from beamcli.evaluation.report import Report
from beamcli.io.inputs import is_standard
from beamcli.io.output import InUse, check_output

GATE_FAILED = 1
OF_ANY_REPORT = ("baseline", "max_drop", "junit")


def start(call: Call, gates: Gates, kind: type[Report], in_use: InUse, output: Name | None) -> Gate:
    """Before long work. Adds the baseline to `in_use`."""
    if gates.baseline is None:
        call.refuse("needs --baseline", ["max_drop"])
    else:
        in_use[Path(gates.baseline)] = "baseline"
    if not gates:
        call.refuse("needs a gate, such as --baseline", ["junit"])
    if junit := gates.junit:
        if is_standard(junit) or (output and Path(output).resolve() == Path(junit).resolve()):
            raise UsageError("--junit needs a file of its own")
        check_output(junit, in_use)
    return Gate(gates, kind)


def skip(call: Call, gates: Gates, reason: str) -> None:
    """For a run that has no figures to judge."""
    call.refuse(reason, flags_of(Gates))
    for name in given_options(gates):
        if name not in ("max_drop", "junit"):
            log.warning("the config file's gate %s is not checked: it %s", flag_name(name), reason)


def conclude(checks: Sequence[Check]) -> None:
    failed, told = [check for check in checks if check.failure], set()
    for check in checks:
        if not check.failure and check.details:
            log.info("%s: %s", check.subject, "; ".join(check.details))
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
