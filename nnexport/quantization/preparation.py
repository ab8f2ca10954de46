"""Turns a float graph into an equivalent one that quantizes well and that the target has kernels for."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from nnexport import passes
from nnexport.datasets import Dataset
from nnexport.graph import DType, Graph, Node, Tensor
from nnexport.quantization import gates
from nnexport.quantization.balance import choose_factors, rescale
from nnexport.quantization.calibration import Extremes, calibrate
from nnexport.quantization.interval import EVERYTHING, Interval
from nnexport.quantization.plan import capped_node, computes_on_floats
from nnexport.quantization.precisions import Precisions
from nnexport.quantization.saturation import useful_intervals


class Prepared(NamedTuple):
    graph: Graph
    extremes: dict[Tensor, Extremes]  # clipped to what the readers can tell apart
    stated: dict[Tensor, Interval]  # the user's ranges


def prepare(graph: Graph, precisions: Precisions, data: Dataset) -> Prepared:
    """In place, with one pass over the data (and another only if a function has to be approximated)."""
    balancing = precisions.recipe.scheme.calibration.balance

    def is_integer(node: Node) -> bool:
        return precisions.dtypes(node) != (DType.FLOAT32,)

    if gates.apply(graph, gates.affine_as_depthwise, is_integer):
        passes.optimize(graph)
    useful = useful_intervals(graph)  # the rewrites below hide where a hard swish saturates
    stated = precisions.pins.ranges(graph)
    if balancing:
        for rewrite in (gates.open_hard_swish, gates.open_self_gate):
            gates.apply(graph, rewrite, is_integer)
        gates.apply(graph, gates.open_relu6, lambda node: is_integer(node) and node.output not in stated)
    unchanged = graph.copy()
    observed = cache(lambda: calibrate(unchanged, data.feeds(), data.feed_count))
    legalize(graph, precisions, lambda tensor: observed()[tensor].overall)

    extremes = calibrate(graph, data.feeds(), data.feed_count)
    for bounds in (useful, useful_intervals(graph)):
        extremes = {tensor: found.clipped(bounds.get(tensor, EVERYTHING)) for tensor, found in extremes.items()}
    for node in graph.nodes:
        if capped_node(graph, node):
            extremes[node.inputs[0]] = extremes[node.inputs[0]].clipped(Interval(EVERYTHING.low, extremes[node.output].overall.high))
    if balancing:
        factors = choose_factors(graph, extremes, stated)
        for old, new in rescale(graph, factors).items():
            extremes[new] = Extremes(*(side / factors[old] for side in extremes.pop(old)))
        gates.apply(graph, gates.drop_idle_gate, lambda node: node.output not in stated)
    return Prepared(graph, extremes, stated)


def legalize(graph: Graph, precisions: Precisions, ranges: Callable[[Tensor], Interval] | None = None) -> None:
    def dtypes(node: Node) -> tuple[DType, ...]:
        return precisions.dtypes(node) if computes_on_floats(node) else (node.dtype,)

    passes.legalize(graph, precisions.recipe.target, dtypes, precisions.recipe.max_op_versions, ranges)
