"""The ranges that follow from the pinned ones with no data."""

from collections.abc import Mapping
from functools import reduce

import numpy as np

from nnexport import ops
from nnexport.analysis.interval import Interval
from nnexport.graph import Carried, Constant, DType, Fixed, Graph, Node, Shared, Tensor
from nnexport.quantization.learnt.pins import BOUND


def implied_ranges(graph: Graph, pinned: Mapping[Tensor, Interval]) -> dict[Tensor, Interval]:
    """`pinned`, and what it gives the tensors around them. Training learns no range for a reshape or a pool.

    An op that moves values takes the range of its result if that is known, and else passes on those of its operands.
    """
    known = dict(pinned)
    for node in graph.nodes:
        if found := _result_range(node, known) or _inner_range(graph, node, known):
            known |= {tensor: found for tensor in node.outputs if tensor not in known}
    for node in reversed(graph.nodes):
        if _shares_scale(node) and node.output in known:
            free = [tensor for tensor in node.operands if tensor not in known and graph.only_reader(tensor)]
            known |= dict.fromkeys(free, known[node.output])
    return known


def _shares_scale(node: Node) -> bool:
    return isinstance(node.op.quantization, Shared) and not isinstance(node.op.quantization, Carried)


def _result_range(node: Node, known: Mapping[Tensor, Interval]) -> Interval | None:
    rule = node.op.quantization
    if isinstance(rule, Fixed):
        return Interval.covered_by(rule.parameters(DType.INT8), DType.INT8)
    operands = [Interval.of(t.data) if isinstance(t, Constant) else known.get(t) for t in node.operands]
    if not operands or None in operands or not (_shares_scale(node) or isinstance(node.op, ops.Mean | ops.Clamp)):
        return None
    hull = reduce(Interval.hull, filter(None, operands))
    return hull.clipped(Interval(*node.op.saturates))


def _shifts(node: Node) -> bool:
    """A `.tflite` file does not say which ops make up a layer, but this is the second step of a batch norm."""
    return isinstance(node.op, ops.Add | ops.Sub) and isinstance(node.inputs[1], Constant)


def _inner_range(graph: Graph, node: Node, known: Mapping[Tensor, Interval]) -> Interval | None:
    """All that arithmetic with a constant can give, for a step inside a layer such as a batch norm or a hard sigmoid.

    A layer's result is left without, since data would give it a much narrower range.
    """
    is_inner = node.output not in graph.outputs and all(
        (node.label in reader.layers or _shifts(reader)) and reader.role != BOUND
        for reader in graph.readers(node.output)
    )
    match node.op, node.inputs:
        case ops.Add() | ops.Sub() | ops.Mul() as op, [x, Constant(data=constant)] if is_inner and x in known:
            results = [op.compute(np.array(end), constant)[0] for end in known[x]]
            return Interval.of(np.array(results)).clipped(Interval(*op.fused_activation_function.bounds))
    return None
