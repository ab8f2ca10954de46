"""Rewrites of the ops that only move data."""

from nnexport import ops
from nnexport.graph import Graph, Node, Op, layers_of
from nnexport.passes.rewriting import absorb, become, indices, private_producer, producer_of, rewrites


@rewrites(Op)
def as_reshape(graph: Graph, node: Node, op: Op) -> bool:
    """An op that leaves its operand's values in order is a RESHAPE."""
    if isinstance(op, ops.Reshape) or not op.only_reshapes(node):
        return False
    become(graph, node, ops.Reshape(), node.operands[0], indices(node.output.shape))
    return True


@rewrites(ops.Reshape)
def drop_reshape(graph: Graph, node: Node, op: ops.Reshape) -> bool:
    return node.inputs[0].shape == node.output.shape and graph.substitute(node, node.inputs[:1])


@rewrites(ops.Reshape)
def merge_reshapes(graph: Graph, node: Node, op: ops.Reshape) -> bool:
    first = producer_of(graph, node.inputs[0], ops.Reshape)
    if not first:
        return False
    _inherit(graph, first, node)
    become(graph, node, ops.Reshape(), first.inputs[0], indices(node.output.shape))
    return True


@rewrites(ops.Transpose)
def merge_transposes(graph: Graph, node: Node, op: ops.Transpose) -> bool:
    first = graph.producer(node.inputs[0])
    if not first or not isinstance(first.op, ops.Transpose):
        return False
    order = indices(first.op.permutation(first.inputs))[op.permutation(node.inputs)]
    _inherit(graph, first, node)
    become(graph, node, op, first.inputs[0], order)
    return True


@rewrites(ops.Reshape)
def reshape_in_reduction(graph: Graph, node: Node, op: ops.Reshape) -> bool:
    """A reduction keeps or drops its axes by itself."""
    reduction = private_producer(graph, node.inputs[0])
    if not reduction or not isinstance(reduction.op, ops.Reduction):
        return False
    return _yield_directly(graph, reduction, reduction.op.replace(keep_dims=not reduction.op.keep_dims), node)


@rewrites(ops.Reshape)
def reshape_after_dense(graph: Graph, node: Node, op: ops.Reshape) -> bool:
    dense = private_producer(graph, node.inputs[0])
    if not dense or not isinstance(dense.op, ops.FullyConnected):
        return False
    can_keep_axes = dense.inputs[0].shape[-1:] == dense.inputs[1].shape[1:]
    other = dense.op.replace(keep_num_dims=not dense.op.keep_num_dims)
    return can_keep_axes and _yield_directly(graph, dense, other, node)


@rewrites(ops.FullyConnected)
def reshape_before_dense(graph: Graph, node: Node, op: ops.FullyConnected) -> bool:
    """FULLY_CONNECTED flattens its input by itself."""
    if node.output.rank != 2:
        return False
    reshape = producer_of(graph, node.inputs[0], ops.Reshape)
    # A row has to hold whole runs of channels, so that each weight column belongs to one channel.
    if reshape and reshape.inputs[0].rank > 1 and node.inputs[1].shape[1] % reshape.inputs[0].shape[-1] == 0:
        node.layers = layers_of(node, reshape) if graph.only_reader(reshape.output) else node.layers
        become(graph, node, op.replace(keep_num_dims=False), reshape.inputs[0], *node.inputs[1:])
        return True
    node.op = op.replace(keep_num_dims=False)  # it has no effect at this rank, and needs a newer runtime
    return op.keep_num_dims


def _yield_directly(graph: Graph, node: Node, op: Op, reshape: Node) -> bool:
    if op.shapes(node.inputs) != [reshape.output.shape]:
        return False
    node.op = op
    absorb(graph, [node], reshape)
    return True


def _inherit(graph: Graph, bypassed: Node, node: Node) -> None:
    if graph.only_reader(bypassed.output):
        node.layers = layers_of(bypassed, node)
