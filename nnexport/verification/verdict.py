"""What the verifier found."""

from enum import Enum, auto
from typing import NamedTuple

from nnexport.errors import VerificationError
from nnexport.graph import Graph

SHOWN = 3


class Severity(Enum):
    UNSAFE = auto()  # a fault that leaves nothing worth running
    WRONG = auto()  # a fault of the numbers, or not what was asked for; the file may still run, in a child process
    UNCHECKED = auto()  # no fault that we know of, and no assurance either


Remark = tuple[Severity, str]


class Finding(NamedTuple):
    name: str  # the op's, which is its first result's; empty for a finding about the whole file
    code: str
    message: str
    severity: Severity
    fix: str = "`nnexport verify` lists every fault of a file"

    def __str__(self) -> str:
        return f"'{self.name}' ({self.code}): {self.message}" if self.code else self.message


class Verdict(NamedTuple):
    """Each op passed, has faults, or is unchecked because nnexport cannot judge it."""

    graph: Graph  # the main graph, with static shapes
    faults: tuple[Finding, ...]
    unchecked: tuple[Finding, ...]

    @property
    def passed(self) -> bool:
        """Whether there is no fault. It says nothing about the unchecked ops."""
        return not self.faults

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        faults = summary(self.faults) or "no fault"
        return f"{faults}; unchecked: {summary(self.unchecked)}" if self.unchecked else faults

    def require(self, source: Graph | None = None) -> None:
        """`source` is the graph that was written, which knows the user's names for the ops."""
        if self.faults:
            labels = {node.name: node.label for node in source.nodes} if source else {}
            faults = tuple(fault._replace(name=labels.get(fault.name, fault.name)) for fault in self.faults)
            raise VerificationError(summary(faults), fix=faults[0].fix)


def summary(findings: tuple[Finding, ...]) -> str:
    rest = f"; and {len(findings) - SHOWN} more" if len(findings) > SHOWN else ""
    return "; ".join(map(str, findings[:SHOWN])) + rest
