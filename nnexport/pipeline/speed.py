"""What an export says about speed."""

from typing import TYPE_CHECKING

from nnexport.errors import DataError, NotSupportedError, warn
from nnexport.graph import Graph, Target
from nnexport.pipeline.checks.probes import CAUTIOUS_INTEGERS, make_probes
from nnexport.pipeline.request import Request
from nnexport.report.facts import SlowOp, Speed
from nnexport.runtime import Runner
from nnexport.runtime.speed import milliseconds, outside_xnnpack

if TYPE_CHECKING:
    from nnexport.pipeline.stages import Built


def measure_speed(request: Request, built: "Built") -> Speed | None:
    """Only for LiteRT: the kernels of a microcontroller or an NPU have nothing in common with those that run here."""
    options, verification = request.options, built.facts.verification
    is_timed = options.latency or (options.report is not None and options.check)
    if request.target is not Target.LITERT or built.failure or not (is_timed or options.check):
        return None
    slow = own = in_float = None
    try:
        if verification and not verification.unchecked:  # any other file is only opened in a child process
            checked = built.float_file
            nodes = outside_xnnpack(built.graph, checked.on_xnnpack if checked and checked.file is built.file else None)
            slow = tuple(SlowOp(node.label, node.op.code, str(node.dtype)) for node in nodes)
        if is_timed:
            own = _time(built.graph)
            in_float = _time(built.reference) if built.reference else None
    except (DataError, NotSupportedError) as error:
        if options.latency:
            warn(f"the latency could not be measured: {error}")
    return Speed(own, in_float, slow)


def _time(graph: Graph) -> float:
    runner = Runner(graph)
    try:
        return milliseconds(runner, make_probes(runner.graph, [(0.05, 1)])[0])
    except DataError:
        return milliseconds(runner, make_probes(runner.graph, [(0.05, 1)], CAUTIOUS_INTEGERS[1])[0])
