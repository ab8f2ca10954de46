"""Smaller weights for ops that compute in float: the float16 and dynamic schemes."""

import numpy as np

from nnexport import ops
from nnexport.errors import NotSupportedError
from nnexport.graph import Constant, DType, Emitter, Graph, Node
from nnexport.quantization.plan import Precision
from nnexport.quantization.weights import rounded_weights


def compress_weights(graph: Graph, nodes: list[Node], precision: Precision) -> None:
    """`nodes` share their weights."""
    weights = nodes[0].inputs[1]
    assert isinstance(weights, Constant)
    if precision.weights is DType.FLOAT16:
        widened = Emitter(graph, f"{nodes[0].name}:weights", nodes[0].layers).add(
            ops.Dequantize(), _half(nodes[0], weights)
        )
        for node in nodes:
            graph.set_input(node, 1, widened)
        return
    stored = rounded_weights(nodes[0], precision)
    for node in nodes:
        graph.set_input(node, 1, stored)
        if isinstance(node.op, ops.FullyConnected):
            node.op = node.op.replace(asymmetric_quantize_inputs=True)


def _half(node: Node, weights: Constant) -> Constant:
    largest = float(np.abs(weights.data).max(initial=0))
    if largest > float(np.finfo(np.float16).max):
        raise NotSupportedError(
            f"layer {node} has a weight of {largest:g}, which float16 cannot hold",
            fix=f"keep it in float with --set '{node.label}: dtype=float32'",
        )
    return Constant.of(weights.data.astype(np.float16))
