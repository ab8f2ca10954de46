"""What the verifier found."""

from typing import NamedTuple

from nnexport.errors import VerificationError
from nnexport.graph import Graph

SHOWN = 3


class Finding(NamedTuple):
    name: str  # the op's, which is its first result's; empty for a finding about the whole file
    code: str
    message: str
    runnable: bool = False  # the kernels survive this fault, though their results may be wrong

    def __str__(self) -> str:
        return f"'{self.name}' ({self.code}): {self.message}" if self.code else self.message


class Verdict(NamedTuple):
    """Each op passed, has faults, or is unchecked because nnexport does not know it."""

    graph: Graph  # the main graph, with static shapes
    faults: tuple[Finding, ...]
    unchecked: tuple[Finding, ...]

    @property
    def passed(self) -> bool:
        return not self.faults

    def require(self) -> None:
        if self.faults:
            raise VerificationError(summary(self.faults), fix="`nnexport verify` lists every fault of a file")


def summary(findings: tuple[Finding, ...]) -> str:
    rest = f"; and {len(findings) - SHOWN} more" if len(findings) > SHOWN else ""
    return "; ".join(map(str, findings[:SHOWN])) + rest
