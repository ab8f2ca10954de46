"""What nodes have in common: weights, and quantization parameters."""

from nnexport import ops
from nnexport.graph import Constant, DType, Graph, Node, Shared, Tensor


def owns_weights(graph: Graph, node: Node) -> bool:
    """Whether `node` has constant weights that a rewrite may change. Shared ones would need a copy for each use."""
    is_constant = isinstance(node.op, ops.WeightedOp) and node.op.constants(node) is not None
    return is_constant and graph.only_reader(node.inputs[1]) is node


def capped_node(graph: Graph, node: Node) -> Node | None:
    """If `node` is a cap, MINIMUM(x, constant), and the only reader of x: the node that computes x.

    The quantizer treats the two as one op. An integer range that ends at the cap does the capping for free.
    """
    if isinstance(node.op, ops.Minimum) and isinstance(node.inputs[1], Constant):
        capped = node.inputs[0]
        is_real = capped.dtype is DType.FLOAT32 or capped.quantization is not None  # and no index or count
        if is_real and graph.only_reader(capped) is node and capped.shape == node.output.shape:
            return graph.producer(capped)
    return None


def range_owners(graph: Graph) -> dict[Tensor, Tensor]:
    """For each tensor that has no range of its own, the tensor whose scale and zero point it takes.

    Some kernels copy stored integers without rescaling them, so the values are rounded once, at the owner:

        owner -> RESHAPE, MAX_POOL_2D, ... -> tensor
        tensor -> CONCATENATION -> owner
        tensor -> cap -> owner
    """
    owners: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        operands = node.operands
        if capped_node(graph, node):
            owners[operands[0]] = node.output
        elif isinstance(node.op.quantization, Shared) and len(operands) == 1 and not isinstance(operands[0], Constant):
            results = [tensor for tensor in node.outputs if tensor.dtype is operands[0].dtype]  # and not indices
            owners.update(dict.fromkeys(results, owners.get(operands[0], operands[0])))
        elif isinstance(node.op, ops.Concatenation):
            branches = [t for t in operands if graph.producer(t) and graph.only_reader(t) and t not in owners]
            owners.update(dict.fromkeys(branches, node.output))
    for tensor in reversed(owners):  # an owner may since have been given an owner itself
        while owners[tensor] in owners:
            owners[tensor] = owners[owners[tensor]]
    return owners
