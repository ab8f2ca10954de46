"""Finds the part of each activation's range that its readers can tell apart."""

from collections.abc import Mapping
from functools import reduce
from math import inf

from nnexport import ops
from nnexport.graph import Constant, Graph, Node, Tensor
from nnexport.quantization.calibration import Extremes
from nnexport.quantization.interval import EVERYTHING, Interval
from nnexport.quantization.plan import capped_node

_NEGLIGIBLE_LOGIT = 12.0  # this far below the others, a probability is under half a step of int16


def useful_intervals(graph: Graph, known: Mapping[Tensor, Interval]) -> dict[Tensor, Interval]:
    """For each tensor, an interval to which it can be clipped without changing the outputs, given some such."""
    useful = dict.fromkeys(graph.outputs, EVERYTHING)
    for node in reversed(graph.nodes):
        needed = Interval(*node.op.saturates)
        if isinstance(node.op, ops.Movement | ops.MaxPool2D):
            needed = reduce(Interval.hull, (useful.get(tensor, Interval(0, 0)) for tensor in node.outputs))
        for tensor in node.inputs:
            useful[tensor] = needed.hull(useful.get(tensor, needed)).clipped(known.get(tensor, EVERYTHING))
    return useful


def mask_floors(graph: Graph, extremes: Mapping[Tensor, Extremes]) -> dict[Tensor, Interval]:
    """Where a mask such as -1e9 is added before a softmax: how far down it needs to reach to have the same effect."""
    floors = {}
    for node in graph.nodes:
        reader = graph.only_reader(node.output)
        if (
            node.op != ops.Add()
            or not reader
            or reader.op != ops.Softmax()
            or not all(t in extremes for t in node.inputs)
        ):
            continue
        mask, scores = sorted(node.inputs, key=lambda tensor: extremes[tensor].overall.low)
        reach = extremes[scores].overall
        floor = -reach.width - _NEGLIGIBLE_LOGIT
        if extremes[mask].overall.low < 10 * floor:
            floors[node.output] = Interval(reach.low - _NEGLIGIBLE_LOGIT, inf)
            if graph.only_reader(mask):
                floors[mask] = Interval(floor, inf)
    return floors


def cap_interval(graph: Graph, node: Node, extremes: Mapping[Tensor, Extremes]) -> Interval | None:
    """If `node` is a cap, the widest interval for its operand and result; the lowest cap's, if no value passed that.

    A range that ends at or below every cap saturates as the cap would, so the integer graph can do without the op.
    """
    caps = node.inputs[-1]
    if not capped_node(graph, node) or not isinstance(caps, Constant) or caps.data.min() <= 0:
        return None
    lowest = float(caps.data.min())
    return Interval(-inf, lowest if extremes[node.output].overall.high <= lowest * 1.001 else float(caps.data.max()))
