"""Computes int64 indices in int32, since Micro has hardly any int64 kernel and TensorFlow's ARG_MAX defaults to one.

    x -> ARG_MAX(int64) -> RESHAPE -> GATHER    becomes    the same ops on int32

Unlike an expansion, this changes several nodes at once, and the type of an int64 input or output of the model.
"""

from collections.abc import Hashable
from dataclasses import replace
from math import inf, prod

import numpy as np

from nnexport import ops
from nnexport.graph import Constant, DType, Graph, Node, Tensor

_LARGEST = DType.INT32.bounds[1]
_MOST_ROUNDS = 4  # a carried value whose bound still grows after these, as a counter's does, has none


def wide_nodes(graph: Graph) -> list[Node]:
    """Those that read or write int64 values which are only known as the model runs."""
    return [node for node in graph.nodes if any(map(_is_wide, (*node.inputs, *node.outputs)))]


def narrow_integers(graph: Graph) -> None:
    """Rewrite in place. Declines if any value might not fit, given that the model's inputs do."""
    nodes = wide_nodes(graph)
    if any(isinstance(node.op, ops.Opaque) for node in nodes):
        return
    carried: dict[Hashable, float] = {}
    for _ in range(_MOST_ROUNDS):
        before, peaks = dict(carried), _peaks(graph, nodes, carried)
        if carried == before:
            break
    if carried != before or max(peaks.values(), default=0) > _LARGEST:
        return
    new = {tensor: _narrowed(tensor) for tensor in peaks}
    for node in nodes:
        node.op = node.op.replace(**{key: DType.INT32 for key, value in vars(node.op).items() if value is DType.INT64})
        graph.rewire(node, inputs=[new.get(t, t) for t in node.inputs], outputs=[new.get(t, t) for t in node.outputs])
    graph.inputs, graph.outputs = ([new.get(t, t) for t in side] for side in (graph.inputs, graph.outputs))


def _peaks(graph: Graph, nodes: list[Node], carried: dict[Hashable, float]) -> dict[Tensor, float]:
    """A bound for each int64 tensor. `carried` has those of the values of loops and variables, and is raised."""
    peaks: dict[Tensor, float] = dict.fromkeys(filter(_is_wide, graph.inputs), _LARGEST)
    for node in nodes:
        for tensor in node.inputs:
            if isinstance(tensor, Constant) and tensor.dtype is DType.INT64:
                peaks[tensor] = np.abs(tensor.data.astype(np.float64)).max(initial=0)
        peak = _peak(graph, node, [peaks.get(tensor, inf) for tensor in node.operands])
        if node.op.link is not None:
            peak = carried[node.op.link] = max(peak, carried.get(node.op.link, 0))
        peaks.update(dict.fromkeys(filter(_is_wide, node.outputs), peak))
    return peaks


def _peak(graph: Graph, node: Node, operands: list[float]) -> float:
    """A bound on the magnitude of the node's int64 results, from those of its operands."""
    match node.op:
        case ops.ArgExtremum():
            return node.inputs[0].size
        case ops.Cast() if node.dtype is not DType.INT64:
            if node.dtype is DType.BOOL:
                return 1
            if node.dtype.numpy.kind in "iu":
                return node.dtype.bounds[1]
            return _LARGEST if _only_indexes(graph, node.output) else inf
        case ops.Add() | ops.Sub():
            return sum(operands)
        case ops.Mul():
            return prod(operands)
        case ops.Sum() | ops.Cumsum():
            return operands[0] * node.inputs[0].size
        case ops.Cast() | ops.Extremum() | ops.Selection() | ops.FloorDivision() | ops.Neg() | ops.Marker():
            return max(operands)
    return max(operands) if node.op.picks_values else inf


def _only_indexes(graph: Graph, tensor: Tensor) -> bool:
    """An index that does not fit int32 lies outside any table, so the source would have failed on it too."""
    return tensor not in graph.outputs and all(tensor in node.op.index_bounds(node) for node in graph.readers(tensor))


def _is_wide(tensor: Tensor) -> bool:
    return tensor.dtype is DType.INT64 and not isinstance(tensor, Constant)


def _narrowed(tensor: Tensor) -> Tensor:
    if isinstance(tensor, Constant):
        return replace(tensor, dtype=DType.INT32, data=tensor.data.astype(np.int32))
    return replace(tensor, dtype=DType.INT32)
