"""Passing or failing any report: against fixed limits, and against a saved report."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from beamcli.declaration import GATES, Name, Options, flag_name, given_options, option
from beamcli.errors import InputError, UsageError
from beamcli.evaluation.report import FORMAT_VERSION, Report, Subject
from beamcli.io.output import InUse, open_whole
from beamcli.io.versioned import reading_versioned
from beamcli.text.tidying import printable

# From 0 to 1, so --max-drop counts their percentage points
_SHARES = {"unique", *(f"distinct_{order}" for order in range(1, 5))}
_METRIC_LIMIT = re.compile(r"(.+)=(-?[0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]{1,2})?)")
_OTHERS = {
    "bleu": "another --tokenize",
    "oracle": "another --oracle",
    "lists": "more or fewer lists",
}


def _limit(condition: str, common: bool = False) -> Any:
    return option(None, f"Fail if {condition}.", GATES, common=common)


@dataclass(frozen=True, kw_only=True)
class Gates(Options):
    """Each field is the flag of the same name. min_X and max_X are limits on the figure X."""

    min_bleu: float | None = _limit(
        "BLEU (in diversity-stats, the oracle's) is below this", common=True
    )
    min_chrf: float | None = _limit("chrF (in diversity-stats, the oracle's) is below this")
    min_length_ratio: float | None = _limit("output words per reference word are below this")
    max_length_ratio: float | None = _limit("output words per reference word are above this")
    min_rouge_1: float | None = _limit("ROUGE-1, from 0 to 100, is below this")
    min_rouge_2: float | None = _limit("ROUGE-2, from 0 to 100, is below this")
    min_rouge_l: float | None = _limit("ROUGE-L, from 0 to 100, is below this")
    min_metric: Sequence[str] | None = option(
        None, "Fail if this --metric is below X. Repeat the flag for more.", GATES, metavar="NAME=X"
    )
    max_metric: Sequence[str] | None = option(
        None, "Fail if this --metric is above X. Repeat the flag for more.", GATES, metavar="NAME=X"
    )
    max_perplexity: float | None = _limit("the perplexity is above this", common=True)
    max_self_bleu: float | None = _limit("self-BLEU is above this")
    min_distinct_1: float | None = _limit("distinct-1, a share from 0 to 1, is below this")
    min_distinct_2: float | None = _limit("distinct-2, a share from 0 to 1, is below this")
    min_distinct_3: float | None = _limit("distinct-3, a share from 0 to 1, is below this")
    min_distinct_4: float | None = _limit("distinct-4, a share from 0 to 1, is below this")
    min_unique: float | None = _limit("the share of unique outputs, from 0 to 1, is below this")
    baseline: Name | None = _limit(
        "a figure is worse than in this JSON report on the same data", common=True
    )
    max_drop: float | None = _limit(
        "a figure is over this much worse than the baseline. Default: 0", common=True
    )
    junit: Name | None = option(None, "Write the results of the gates as JUnit XML.", GATES)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, bound in {**self.limits, "max_drop": self.max_drop or 0}.items():
            if name not in self.__dataclass_fields__:  # a user's metric has no known range
                continue
            if name[4:] in _SHARES and bound > 1:
                raise UsageError(f"{flag_name(name)} is a share from 0 to 1, not {bound:g}")
            if not 0 <= bound < math.inf:
                raise UsageError(f"{flag_name(name)} must be a number from 0 up, not {bound}")
            if name.startswith("min_") and bound > self.limits.get(f"max{name[3:]}", bound):
                raise UsageError(f"{flag_name(name)} is above its maximum")

    def __bool__(self) -> bool:
        return bool(self.limits or self.baseline)

    @property
    def limits(self) -> dict[str, float]:
        """By min_ or max_, and the figure's name."""
        others = ("baseline", "max_drop", "junit", "min_metric", "max_metric")
        limits = {name: bound for name, bound in given_options(self).items() if name not in others}
        for side, texts in ("min", self.min_metric), ("max", self.max_metric):
            for text in texts or ():
                if not (found := _METRIC_LIMIT.fullmatch(text)):
                    raise UsageError(f"--{side}-metric takes NAME=X, as in comet=0.8, not {text!r}")
                limits[f"{side}_{found[1]}"] = float(found[2])
        return limits


@dataclass(frozen=True)
class Check:
    subject: str  # a cell or a file
    name: str
    failure: str | None = None
    details: tuple[str, ...] = ()  # if it passed against a baseline: both figures, then the p-value


def judge(report: Report, gates: Gates) -> list[Check]:
    """A check for each gate and each cell or file. One that passed has no `failure`."""
    if gates.max_drop is not None and gates.baseline is None:
        raise UsageError("--max-drop needs --baseline")
    return Gate(gates, type(report)).judge(report)


class Gate:
    """Reads its baseline at once, so that a bad one can be refused before long work."""

    def __init__(self, gates: Gates, kind: type[Report]) -> None:
        self.gates, self.baseline = gates, list[Subject]()
        if gates.baseline is not None:
            path, command = Path(gates.baseline), f"`beamcli {kind.command} -f json`"
            with reading_versioned(
                path,
                FORMAT_VERSION,
                f"a report of {command}",
                lambda problem: InputError(f"the baseline {path} {problem}"),
            ) as record:
                self.baseline = kind.subjects_of(record)

    def match(self, subjects: Sequence[Subject]) -> Sequence[Subject | None]:
        """Each one's counterpart in the baseline, which must be of the same data."""
        path, saved = self.gates.baseline, self.baseline
        if path is None:
            return [None] * len(subjects)
        if subjects[0].key and not len(subjects) == len(saved) == 1:
            by_key = {subject.key: subject for subject in saved}
            for subject in subjects:  # a baseline of one model serves each of several
                if (plain := by_key.get(subject.key.partition(" -m ")[0])) is not None:
                    by_key.setdefault(subject.key, plain)
            if missing := [subject.key for subject in subjects if subject.key not in by_key]:
                known = "; ".join(list(by_key)[:5]) + "; ..." * (len(by_key) > 5)
                raise UsageError(
                    f"the baseline {path} has no cell {missing[0]}, only {known}; "
                    "sweep its cells, or save a new baseline"
                )
            saved = [by_key[subject.key] for subject in subjects]
        elif len(saved) == 1:
            saved = saved * len(subjects)
        elif len(saved) != len(subjects):
            raise UsageError(f"the baseline {path} is of {len(saved)} files, not {len(subjects)}")
        for now, before in zip(subjects, saved, strict=True):
            for name, value in now.data.items():
                if None not in (value, before.data[name]) and value != before.data[name]:
                    raise InputError(
                        f"the baseline {path} was made with {_OTHERS.get(name, f'other {name}')}, "
                        "so its figures cannot be compared; use the same data, or save it anew"
                    )
        return saved

    def judge(self, report: Report) -> list[Check]:
        subjects = report.subjects() if self.gates else []
        pairs = zip(subjects, self.match(subjects), strict=True)
        checks = [check for pair in pairs for check in self._checks(report, *pair)]
        if self.gates.junit is not None:
            in_use: InUse = {Path(self.gates.baseline): "baseline"} if self.gates.baseline else {}
            with open_whole(self.gates.junit, in_use) as sink:
                sink.write(_as_junit(report, checks))
        return checks

    def _checks(self, report: Report, now: Subject, saved: Subject | None) -> Iterator[Check]:
        def check(title: str, name: str, failure: str | None, too_low: bool) -> Check:
            is_shown = failure and name in now.figures
            details = report.evidence(name, now, saved, too_low) if is_shown else ()
            return Check(now.name, title, failure, tuple(details))

        for limit, bound in self.gates.limits.items():
            name, is_minimum = limit[4:], limit.startswith("min_")
            label = report.label_of(name)
            flag = flag_name(limit) if hasattr(Gates, limit) else f"--{limit[:3]}-metric {name}"
            failure = _past_limit(label, now.figures.get(name), flag, bound)
            yield check(flag, name, failure, is_minimum)
        if saved is None:
            return
        listed, comparable = [*report.labels, *saved.figures], report.comparable(now, saved)
        for name in sorted(comparable, key=listed.index):
            label, value, before = report.label_of(name), now.figures.get(name), saved.figures[name]
            title, sign = f"{label} against the baseline", -1 if report.is_lower_better(name) else 1
            failure = _past_baseline(name, label, value, before, sign, self.gates.max_drop or 0)
            if failure or value is None:
                yield check(title, name, failure, (value or 0) < before)
                continue
            change = round(value - before, 9)
            figures = f"{label} is {value:g} against the baseline's {before:g} ({change:+g})"
            significance = report.evidence(name, now, saved, sign > 0)[:1]
            yield Check(now.name, title, None, (figures, *significance))


def _past_limit(label: str, value: float | None, flag: str, bound: float) -> str | None:
    if value is None:
        return f"there is no {label} to hold to {flag}"
    sign, side = (1, "below") if flag.startswith("--min") else (-1, "above")
    miss = sign * round(bound - value, 9)
    return f"{label} is {value:g}, {miss:g} {side} {flag} {bound:g}" if miss > 0 else None


def _past_baseline(
    name: str, label: str, value: float | None, before: float, sign: int, max_drop: float
) -> str | None:
    if value is None:
        return f"there is no {label}, but the baseline has one"
    is_share = name in _SHARES
    change = round((value - before) * (100 if is_share else 1), 9)
    if -sign * change <= max_drop:
        return None
    return (
        f"{label} {'fell' if change < 0 else 'rose'} by {abs(change):g}{' points' * is_share}, "
        f"from {before:g} to {value:g}; --max-drop is {max_drop:g}"
    )


def _as_junit(report: Report, checks: Sequence[Check]) -> str:
    from xml.etree.ElementTree import Element, SubElement, indent, tostring

    failures = sum(bool(check.failure) for check in checks)
    counts = {"tests": str(len(checks)), "failures": str(failures), "errors": "0"}
    root = Element("testsuites", counts)
    suite = SubElement(root, "testsuite", counts, name=f"beamcli {report.command.split()[0]}")
    listed = SubElement(suite, "properties")
    for name, value in report.signature_fields().items():
        SubElement(listed, "property", name=name, value=printable(value))
    for check in checks:
        case = SubElement(suite, "testcase", classname=printable(check.subject), name=check.name)
        if check.failure:
            failure = SubElement(case, "failure", message=check.failure)
            failure.text = "\n".join(map(printable, (check.failure, *check.details)))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'
