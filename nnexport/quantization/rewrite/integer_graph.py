"""The rewrite of a float graph into a quantized one: types first, then activation scales, then weights."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnexport import ops
from nnexport.analysis.interval import Range
from nnexport.analysis.sharing import capped_node
from nnexport.graph import Constant, DType, Graph, Node, Quantization, Target, Tensor
from nnexport.ops.lstm import MEMORY
from nnexport.quantization.config.plan import Plan, Precision
from nnexport.quantization.learnt.pins import BOUND, drop_idle_bound
from nnexport.quantization.rewrite.increments import ACCUMULATE, carry_remainder
from nnexport.quantization.rewrite.lstm import compress_lstm, quantize_lstm
from nnexport.quantization.rewrite.retype import Draft, retype
from nnexport.quantization.rewrite.scales import assign_scales
from nnexport.quantization.rewrite.small_tanh import skip_small_tanh
from nnexport.quantization.rewrite.weight_only import compress_tables, compress_weights, float_tables
from nnexport.quantization.rewrite.weights import (
    Use,
    fits_narrow_accumulator,
    round_bias,
    round_weights,
    weight_parameters,
)


class Quantized(NamedTuple):
    graph: Graph
    origins: Mapping[Node, Node]  # the float node that each node stands for; an added conversion has none


def quantize(graph: Graph, ranges: Mapping[Tensor, Range], plan: Plan) -> Quantized:
    """A new graph with the plan's types, its weights rounded to nearest. The arguments are left alone."""
    draft = retype(graph, plan)
    skip_small_tanh(draft, ranges)
    _set_scales(draft, assign_scales(draft, ranges, plan.fed_back))
    # Ops that share a constant are handled together, so that it is stored once.
    users: dict[tuple[Tensor, Precision], list[Node]] = {}
    readers: dict[tuple[Constant, Precision], list[Node]] = {}
    for node, origin in draft.node_origins.items():
        precision = plan.precision(graph, origin)
        if isinstance(node.op, ops.WeightedOp) and node.op.constants(node):
            users.setdefault((node.inputs[1], precision), []).append(node)
        elif isinstance(node.op, ops.SequenceLSTM) and precision.dtype is DType.INT8:
            quantize_lstm(draft.graph, node, ranges[origin.inputs[MEMORY]].wide)
        elif isinstance(node.op, ops.SequenceLSTM) and precision.weights in (DType.INT8, DType.INT4):
            compress_lstm(draft.graph, node)
        elif origin.role == ACCUMULATE and precision.dtype.bits == 8:
            carry_remainder(draft.graph, node)
        elif precision.weights is not DType.FLOAT32 and not isinstance(node.op, ops.Opaque):
            for table in float_tables(node):
                readers.setdefault((table, precision), []).append(node)
    for (table, precision), nodes in readers.items():
        compress_tables(draft.graph, nodes, table, precision)
    for (_, precision), nodes in users.items():
        if precision.dtype is not DType.FLOAT32:
            _quantize_weights(draft.graph, nodes, precision, plan)
        elif precision.weights is not DType.FLOAT32:
            compress_weights(draft.graph, nodes, precision)
    for node in draft.graph.nodes:
        if node in draft.node_origins and draft.node_origins[node].role == BOUND:
            drop_idle_bound(draft.graph, node)
        else:
            _drop_idle_cap(draft.graph, node)
    return Quantized(draft.graph, draft.node_origins)


def _set_scales(draft: Draft, scales: Mapping[Tensor, Quantization]) -> None:
    """Tensors are immutable, so each is replaced by one that has its parameters."""
    final: dict[Tensor, Tensor] = {}
    for tensor, parameters in scales.items():
        if isinstance(tensor, Constant):
            final[tensor] = replace(
                tensor, quantization=parameters, data=parameters.quantize(tensor.data, tensor.dtype)
            )
        else:
            final[tensor] = replace(tensor, quantization=parameters)

    def finished(tensors: list[Tensor]) -> list[Tensor]:
        return [final.get(tensor, tensor) for tensor in tensors]

    graph = draft.graph
    graph.inputs, graph.outputs = finished(graph.inputs), finished(graph.outputs)
    for node in graph.nodes:
        graph.rewire(node, inputs=finished(node.inputs), outputs=finished(node.outputs))


def _quantize_weights(graph: Graph, nodes: list[Node], precision: Precision, plan: Plan) -> None:
    """`nodes` share their weights, which are stored once with scales that suit them all."""
    op, uses = nodes[0].op, []
    assert isinstance(op, ops.WeightedOp)
    for node in nodes:
        constants, before, after = op.constants(node), node.operands[0].quantization, node.output.quantization
        assert constants and before and after
        weights = constants[0]
        uses.append(Use(before.scale, after.scale, constants[1]))
    accumulator, options = DType.INT32, {}
    if precision.dtype is DType.INT16:
        if _offers_narrow_accumulator(nodes[0], plan) and fits_narrow_accumulator(op, weights, precision, uses):
            options = {"quantized_bias_type": DType.INT32}
        else:
            accumulator = DType.INT64
    parameters = weight_parameters(op, weights, precision, uses, accumulator, plan.keeps_grids)
    stored = round_weights(weights, precision.weights, parameters)
    for node, use in zip(nodes, uses):
        # The int16 kernels take the accumulator's type from the bias.
        has_bias = op.bias(node.inputs) or precision.dtype is DType.INT16
        bias = round_bias(use.bias, use.input_scale, parameters, accumulator) if has_bias else None
        graph.rewire(node, inputs=op.with_constants(node, stored, bias))
        node.op = node.op.replace(**options)


def _offers_narrow_accumulator(node: Node, plan: Plan) -> bool:
    """Whether an int16 op may sum in 32 bits rather than 64.

    Only these two ops compute correctly that way in all of LiteRT's kernel sets. The option raises the op's version,
    and gains nothing on an NPU.
    """
    offered = isinstance(node.op, ops.WeightedOp) and node.op.offers_narrow_accumulator
    return offered and plan.target is Target.LITERT and node.op.code not in plan.max_op_versions


def _drop_idle_cap(graph: Graph, node: Node) -> None:
    """Remove a cap at or above the top of the integer range, where values saturate anyway.

    CONV_2D -> MINIMUM(127) -> y    becomes    CONV_2D -> y
    """
    caps = node.inputs[-1] if capped_node(graph, node) else None
    if isinstance(caps, Constant) and caps.quantization and np.all(caps.data == caps.dtype.bounds[1]):
        graph.substitute(node, node.inputs[:1])
