"""Applies the rules of each output's kind, and the user's bounds, to a candidate. It warns of nothing itself.

The held-out records are often too few to show a rare class. The calibration records flatter the file, so they cannot
show that it is good; but damage on them is real. They get a second look, where that is cheap or needed.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

from nnexport.datasets import Dataset
from nnexport.errors import DataError, counted
from nnexport.evaluation import Comparison, Evaluator, Part
from nnexport.evaluation.bounds import missed_bounds
from nnexport.evaluation.kinds import table
from nnexport.evaluation.kinds.kind import Kind
from nnexport.runtime import Runner
from nnexport.schemes import GateProps

# The second look takes at most this many records and bytes: enough to show a class of 1 in 200.
_MOST_RECORDS = 2000
_MOST_BYTES = 64 << 20
_CHEAP_MACS = 300_000_000  # over all those records. Up to this, the look costs too little to ask whether it is needed
_RECORDS_PER_CLASS = 4  # with fewer on average, the look could not show that any class is lost


class Finding(NamedTuple):
    severity: Literal["collapse", "miss", "doubt"]  # the first two refuse a file, and the last is a warning
    rule: str  # a key of the table's rules, a key of the scheme, or "finite"
    text: str
    output: str | None = None  # None for a bound that the user set
    part: Part | None = None
    is_from_second_look: bool = False

    def __str__(self) -> str:
        return self.text


class Assessment(NamedTuple):
    comparison: Comparison  # on the held-out records
    findings: list[Finding]  # either all refuse the file, or all are doubts
    second_look: Comparison | None = None  # on calibration records

    @property
    def is_refused(self) -> bool:
        return any(finding.severity != "doubt" for finding in self.findings)


class Gate:
    """Judges any number of candidates. The reference runs once on each set of records."""

    def __init__(self, held_out: Evaluator, calibration: Dataset | None, bounds: GateProps) -> None:
        self.evaluator = held_out
        self._bounds = bounds
        self._calibration = calibration if calibration and len(calibration) > len(held_out.data) else None
        self._has_looked_twice = False  # then later candidates get that look too, so that they can be compared

    def assess(self, candidate: Runner) -> Assessment:
        """Raises `DataError` only if the reference itself is not finite."""
        comparison = self.evaluator.compare(candidate)
        misses = (Finding("miss", miss.key, miss.text) for miss in missed_bounds(comparison, self._bounds))
        if refusals := [*_collapses(comparison), *misses]:
            return Assessment(comparison, refusals)
        self._has_looked_twice = self._has_looked_twice or self._deserves_second_look(comparison)
        second = self._second_evaluator.compare(candidate) if self._has_looked_twice else None
        return Assessment(comparison, _doubts(comparison, second), second)

    def _deserves_second_look(self, held_out: Comparison) -> bool:
        if self._calibration is None:
            return False
        count = _second_look_length(self._calibration)
        macs = sum(node.op.macs(node) + node.output.size for node in self.evaluator.reference.graph.nodes)
        kinds = (kind for output in self.evaluator.kinds for kind in output)
        is_needed = any(_is_unsettled(part, kind, count) for part, kind in zip(held_out.parts, kinds))
        return is_needed or macs * count <= _CHEAP_MACS * self._calibration.batch

    @cached_property
    def _second_evaluator(self) -> Evaluator:
        assert self._calibration
        count = _second_look_length(self._calibration)
        is_all = count == len(self._calibration)
        return self.evaluator.on(self._calibration if is_all else self._calibration.sample(count))


def _doubts(held_out: Comparison, second: Comparison | None) -> list[Finding]:
    """At most one for each part of each output."""
    looks = {"held-out record": held_out} | ({"calibration record": second} if second else {})
    tested = {part.name for look in looks.values() for part in look.parts if part.positives}
    findings: dict[str, Finding] = {}
    for noun, look in looks.items():
        for name, part in ((output.name, part) for output in look.outputs for part in output.parts):
            doubts = [doubt for doubt in table.doubts(part) if doubt.rule != "untested" or part.name not in tested]
            if doubts and part.name not in findings:
                found = ", and ".join(doubt.text for doubt in doubts[:2])
                text = f"output '{part.name}' {found}, on {counted(look.records, noun)}"
                findings[part.name] = Finding("doubt", doubts[0].rule, text, name, part, look is second)
    return list(findings.values())


def _second_look_length(records: Dataset) -> int:
    return max(1, min(len(records), _MOST_RECORDS, _MOST_BYTES // max(1, records.record_bytes)))


def _is_unsettled(part: Part, kind: Kind, more_records: int) -> bool:
    """Whether some class was never seen, or some decision changed, and more records could say what that means."""
    if part.agreement is None or part.classes_seen is None:
        return False
    if kind.name == "map":  # each record has many decisions
        return part.positives == 0
    is_open = part.agreement.value < 1 or part.classes_seen < kind.classes
    return is_open and more_records >= _RECORDS_PER_CLASS * kind.classes


def _collapses(comparison: Comparison) -> Iterator[Finding]:
    for output in comparison.outputs:
        name = f"output '{output.name}'"
        if output.reference_non_finite:
            records = counted(output.reference_non_finite, "record")
            raise DataError(f"{name} is NaN or infinite in float on {records}", fix="check the data and --preprocess")
        if output.candidate_non_finite:
            text = f"{name} is NaN or infinite on {counted(output.candidate_non_finite, 'record')}"
            yield Finding("collapse", "finite", text, output.name)
            continue
        for part in output.parts:
            for doubt in table.collapses(part, comparison.records):
                yield Finding("collapse", doubt.rule, str(doubt), output.name, part)
