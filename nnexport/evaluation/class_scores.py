"""Whether an output scores classes, judged by the ops that make it and by its shape."""

from typing import NamedTuple

from nnexport import ops
from nnexport.datasets.slots import squeezed
from nnexport.graph import Constant, Graph, Node, Tensor

_FEW_CLASSES = 32
_SAME_ORDER = (ops.Reshape, ops.Squeeze, ops.ExpandDims, ops.Quantize, ops.Dequantize)


class ClassScores(NamedTuple):
    kind: str  # "probabilities" or "logits"
    classes: int  # the length of one row of scores; 1 is the probability of the second of two classes


def class_scores(graph: Graph, output: Tensor, batch: int) -> ClassScores | None:
    size = output.size // batch
    is_vector = len(squeezed(output.shape[batch > 1 :])) <= 1
    node = _maker(graph, output, through_transposes=is_vector)
    if node is None or size == 0:
        return None
    if isinstance(node.op, ops.Softmax | ops.LogSoftmax):
        classes = node.output.shape[-1]
        return ClassScores("probabilities", classes) if classes > 1 and size % classes == 0 else None
    # A reconstruction is as large as an input, and what a decoder generates is larger than all of them.
    inputs = [tensor.size // batch for tensor in graph.inputs]
    if not is_vector or size in inputs or size > max(sum(inputs), _FEW_CLASSES):
        return None
    if isinstance(node.op, ops.Logistic) and _is_projection(graph, _maker(graph, node.inputs[0])):
        return ClassScores("probabilities", size)
    return ClassScores("logits", size) if size > 1 and _is_projection(graph, node) else None


def _maker(graph: Graph, tensor: Tensor, through_transposes: bool = True) -> Node | None:
    """The last node that changes the values."""
    passed = (*_SAME_ORDER, ops.Transpose) if through_transposes else _SAME_ORDER
    node = graph.producer(tensor)
    while node and isinstance(node.op, passed):
        node = graph.producer(node.inputs[0])
    return node


def _is_projection(graph: Graph, node: Node | None) -> bool:
    """Whether the node gives weighted sums with no activation, perhaps pooled, scaled or shifted afterwards."""
    while node and not getattr(node.op, "fused_activation_function", 0):
        if isinstance(node.op, ops.WeightedOp | ops.BatchMatMul):
            return True
        makers = [_maker(graph, tensor) for tensor in node.operands if not isinstance(tensor, Constant)]
        computed = [maker for maker in makers if maker]
        if len(computed) != 1 or not isinstance(node.op, ops.Add | ops.Sub | ops.Mul | ops.Div | ops.Mean | ops.Pool2D):
            return False
        node = computed[0]
    return False
