"""The edges of a graph: the light ops between its inputs and its first weights, and between its last and its outputs.

That is where a model normalizes its columns or takes their logarithm, and where it undoes that.
"""

import numpy as np

from nnexport import ops
from nnexport.graph import Constant, DType, Graph, Node, Tensor

_OF_A_SPECTRUM = (
    *(ops.Movement, ops.Cast, ops.Rfft2D, ops.ComplexPart),
    *(ops.Add, ops.Sub, ops.Mul, ops.Square, ops.Sqrt, ops.Pow, ops.Maximum, ops.Sum),
)


def leading_nodes(graph: Graph) -> list[Node]:
    """The light float ops that read only float inputs, constants and each other, in running order.

    A spectrogram counts as light, since it has to precede the logarithm that makes its values even.
    """
    reached, nodes, spectrogram = set(graph.inputs), [], spectrogram_nodes(graph)
    for node in graph.nodes:
        if node in spectrogram or (_is_light(node) and reached.issuperset(variables(node))):
            reached.update(node.outputs)
            nodes.append(node)
    return nodes


def spectrogram_nodes(graph: Graph) -> set[Node]:
    """The ops from the inputs up to each LOG of a power spectrum: filters, then squares, and no trained layer."""
    found = set[Node]()
    for log in (node for node in graph.nodes if isinstance(node.op, ops.Log)):
        before = graph.needed_for(log.inputs)
        if all(isinstance(node.op, _OF_A_SPECTRUM) or _only_filters(node) for node in before):
            squared = graph.needed_for(node.inputs[0] for node in before if _squares(node))
            if any(isinstance(node.op, ops.WeightedOp | ops.Rfft2D) for node in squared):
                found |= before | {log}
    return found


def _only_filters(node: Node) -> bool:
    """It has no activation, and no bias but the one number that keeps a logarithm from zero."""
    if not isinstance(node.op, ops.WeightedOp) or node.op.fused_activation_function:
        return False
    constants = node.op.constants(node)
    return constants is not None and not np.ptp(constants[1])


def _squares(node: Node) -> bool:
    is_product = isinstance(node.op, ops.Mul) and node.inputs[0] is node.inputs[1]
    return is_product or isinstance(node.op, ops.Square | ops.ComplexAbs)


def trailing_nodes(graph: Graph) -> list[Node]:
    """The light float ops whose results go only to outputs and to each other, in running order."""
    nodes: dict[Node, None] = {}
    for node in reversed(graph.nodes):
        if _is_light(node) and all(reader in nodes for result in node.outputs for reader in graph.readers(result)):
            nodes[node] = None
    return list(reversed(nodes))


def variables(node: Node) -> list[Tensor]:
    """The inputs that depend on the record."""
    return [tensor for tensor in node.inputs if not isinstance(tensor, Constant)]


def _is_light(node: Node) -> bool:
    """Whether the op works in float, and does about as little work as converting its values would."""
    if not isinstance(node.op, ops.Elementwise | ops.Movement | ops.Reduction) or not variables(node):
        return False
    values = (*variables(node), *node.outputs)
    return all(tensor.dtype is DType.FLOAT32 and not tensor.is_variable for tensor in values)
