"""Warnings about places where integers lose what float kept, and that no choice of scale can mend."""

from nnexport import ops
from nnexport.errors import warn
from nnexport.graph import DType, Node
from nnexport.quantization.plan import Plan
from nnexport.quantization.ranges import Calibrated

_FEWEST_STEPS = 8


def warn_of_hazards(calibrated: Calibrated, plan: Plan) -> None:
    for node in calibrated.graph.nodes:
        dtype = plan.precision(calibrated.graph, node).dtype
        if dtype is not DType.FLOAT32 and node.output in calibrated.ranges:
            if isinstance(node.op, ops.Concatenation):
                _check_branches(calibrated, node, dtype)
            elif isinstance(node.op, ops.Rsqrt):
                _check_pole(calibrated, node, dtype)


def _check_branches(calibrated: Calibrated, node: Node, dtype: DType) -> None:
    step = calibrated.ranges[node.output].for_dtype(dtype).scale(dtype)
    for tensor in node.inputs:
        width = calibrated.extremes[tensor].overall.width if tensor in calibrated.extremes else 0
        if 0 < width < _FEWEST_STEPS * step:
            producer = calibrated.graph.producer(tensor)
            warn(
                f"layer {node} joins very unlike ranges: branch '{producer.label if producer else tensor.name}' is "
                f"wiped out, spanning {width / step:.1f} steps of {dtype}; {_remedy(node, dtype)}"
            )


def _check_pole(calibrated: Calibrated, node: Node, dtype: DType) -> None:
    """The kernels give their greatest value for a zero, which is the greatest that calibration saw."""
    step = calibrated.ranges[node.inputs[0]].for_dtype(dtype).scale(dtype)
    least = max(calibrated.extremes[node.output].overall.high, 1e-18) ** -2
    if least < step / 2:
        warn(f"layer {node}: its least input, {least:.2g}, rounds to zero in {dtype}; {_remedy(node, dtype)}")


def _remedy(node: Node, dtype: DType) -> str:
    return f"if that matters, use --set '{node.label}: dtype={'float32' if dtype is DType.INT16 else 'int16'}'"
