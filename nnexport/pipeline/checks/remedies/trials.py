"""Builds the file that a proposal's arguments would give, and puts it through the same gate. It is then thrown away."""

from collections.abc import Callable
from functools import cached_property
from time import process_time
from typing import NamedTuple

from nnexport import flatbuffer
from nnexport.errors import Error, withhold_warnings
from nnexport.pipeline.checks.gate import Assessment, Gate
from nnexport.pipeline.checks.kernel_rules import verdict_for
from nnexport.pipeline.checks.remedies.proposals import Proposal
from nnexport.pipeline.data import Data, Split, split_data
from nnexport.pipeline.options import choose_recipe
from nnexport.pipeline.request import Request
from nnexport.quantization import Hazard
from nnexport.runtime import Runner
from nnexport.schemes import GateProps
from nnexport.solvers.solution import Solution

# All trials together get this much CPU time, or half of what the export's own quantization and gate took. More finds
# a remedy for larger models, and a cheaper one, while the user waits.
_SECONDS = 6.0
_FULL_EFFORT_COST = 8  # about how many times longer effort=full takes than effort=fast
_FAST = Proposal(keys={"effort": "fast"})
# Where the gate took longer than this, a trial is first judged on a few records, which is enough to show most failures.
_SLOW_GATE_SECONDS, _SCREENING_RECORDS = 0.5, 64


class Rebuilder(NamedTuple):
    """How the export quantized its model, so that a trial can do the same with other arguments."""

    quantize: Callable[[Request, Split], Solution]
    data: Data
    seconds: float  # of CPU time that it took


class Outcome(NamedTuple):
    proposal: Proposal  # as it was built
    assessment: Assessment
    hazards: tuple[Hazard, ...]


class Trials:
    def __init__(
        self, request: Request, rebuilder: Rebuilder, split: Split, gate: Gate, kernels: str, gate_seconds: float
    ) -> None:
        assert request.recipe
        self.request = request
        self.scheme = request.recipe.scheme
        self.split = split
        self.ran_out_of_time = False
        self._rebuilder, self._gate, self._kernels = rebuilder, gate, kernels
        self._gate_seconds = gate_seconds
        self._allowed = max(_SECONDS, (rebuilder.seconds + gate_seconds) / 2)
        self._end = process_time() + self._allowed

    def has_time_for(self, count: int) -> bool:
        """Whether that many of the quickest trials could still end in time."""
        return process_time() + count * self._cost(_FAST) <= self._end

    def run(self, proposal: Proposal) -> Outcome | None:
        """None if it would take too long, if an export would refuse those arguments, or if it plainly fails."""
        is_fallback = proposal.name == "float16"  # which calibrates nothing, and has an allowance of its own
        if self.scheme.calibration.effort == "full" and (is_fallback or self._cost(proposal) > self._allowed / 2):
            proposal = _FAST | proposal if self.scheme.needs_data else proposal
        if is_fallback and self.request.options.is_set("data") and self.request.options.is_set("eval_data"):
            proposal = proposal._replace(without_data=True)
        if self._cost(proposal) > (self._allowed if is_fallback else self._end - process_time()):
            self.ran_out_of_time = True
            return None
        try:
            with withhold_warnings():
                return self._measure(proposal)
        except Error:
            return None

    def _cost(self, proposal: Proposal) -> float:
        effort = self.scheme.calibration.effort
        speeds = {"fast": 1, "full": _FULL_EFFORT_COST}
        return (
            self._rebuilder.seconds * speeds[proposal.keys.get("effort", effort)] / speeds[effort] + self._gate_seconds
        )

    def _measure(self, proposal: Proposal) -> Outcome | None:
        given = self.request.options
        overrides = (*(text for text in given.overrides if text not in proposal.removed), *proposal.added)
        options = given._replace(quantize=proposal.scheme_text(self.scheme), overrides=overrides)
        options = options._replace(data=None) if proposal.without_data else options
        recipe = choose_recipe(options, self.request.target)
        assert recipe
        split, gate = self.split, self._gate
        if recipe.scheme.learns_from_data != self.scheme.learns_from_data:  # then other records are held out
            split = split_data(self._rebuilder.data, recipe.scheme)
            gate = Gate(gate.evaluator.on(split.held_out), split.calibration, recipe.scheme.gate)
        unobserved = options._replace(observer=None, dump=None)
        solution = self._rebuilder.quantize(self.request._replace(options=unobserved, recipe=recipe), split)
        file = flatbuffer.write(solution.graph)
        verdict_for(self.request, file).require()
        if file.size > (self.scheme.search.max_bytes or file.size):
            return None
        candidate = Runner(file, self._kernels)
        if self._screen and any(finding.rule != "untested" for finding in self._screen.assess(candidate).findings):
            return None
        return Outcome(proposal, gate.assess(candidate), solution.hazards)

    @cached_property
    def _screen(self) -> Gate | None:
        """It has none of the user's bounds, which a few records could miss by chance."""
        evaluator = self._gate.evaluator
        if self._gate_seconds < _SLOW_GATE_SECONDS or len(evaluator.data) < 2 * _SCREENING_RECORDS:
            return None
        return Gate(evaluator.on(evaluator.data.sample(_SCREENING_RECORDS)), None, GateProps())
