"""Gives fixed sizes to the ops with which TensorFlow's converter reads a loop's inputs and collects its results."""

import numpy as np

from nnexport import ops
from nnexport.flatbuffer.options import described
from nnexport.flatbuffer.reader import Subgraph
from nnexport.graph import Constant, DType, Emitter, Graph, Node, Tensor


def write_rows_in_place(stored: Subgraph) -> None:
    """The slices change their sizes in each iteration, which neither Micro nor the quantizer allows.

    CONCATENATION(list[:i], row, list[i + 1:])    becomes    DYNAMIC_UPDATE_SLICE(list, row, (i, 0, ...))

    If only the last row is kept, both slices are empty, and go.
    """
    graph = stored.graph
    for node in graph.nodes:
        if node.op != ops.Concatenation(axis=0) or len(node.inputs) != 3:
            continue
        slices = [graph.producer(part) for part in node.inputs[::2] if graph.only_reader(part)]
        if len(slices) == 2 and all(part and _is_empty_slice(stored, part) for part in slices):
            graph.rewire(node, inputs=node.inputs[1:2])
        elif found := _match(graph, node):
            rows, position = found
            zeros = Constant.of(np.zeros(rows.rank - 1, np.int32))
            start = graph.add(ops.Concatenation(axis=0), [position, zeros], f"{node.name}:start", node.layers)
            node.op = ops.DynamicUpdateSlice()
            graph.rewire(node, inputs=[rows, node.inputs[1], start.output])
            stored.versions[start] = stored.versions[node] = 1
        else:
            continue
        for part in filter(None, slices):
            graph.remove(part)


def gather_rows(stored: Subgraph) -> None:
    """TensorFlow writes x[:, i] as a slice whose bounds are computed, which has no rule for its shape or its scales.

    STRIDED_SLICE(x, (0, i, 0), ...)    becomes    GATHER(x, i), where a negative i counts from the end
    """
    graph = stored.graph
    for node in graph.nodes:
        if not (found := _picked_row(graph, node)) or found[0] in stored.open_axes.get(node.inputs[0], ()):
            continue
        (axis, index), x, emit = found, node.inputs[0], Emitter(graph, f"{node.name}:index", node.layers)
        is_negative = emit.add(ops.Less(), index, 0)
        wraps = emit.add(ops.Cast(in_data_type=DType.BOOL, out_data_type=DType.INT32), is_negative)
        node.op = ops.Gather(axis=axis)
        graph.rewire(node, inputs=[x, emit.add(ops.Add(), index, emit.add(ops.Mul(), wraps, x.shape[axis]))])
    stored.versions.update({node: 1 for node in graph.nodes if node not in stored.versions})


def _picked_row(graph: Graph, node: Node) -> tuple[int, Tensor] | None:
    """The axis and the int32 scalar, if the node takes one computed position of one axis, and all of the others."""
    if not (isinstance(node.op, ops.Opaque) and not node.op.custom and len(node.inputs) == 4):
        return None
    op, (_, begin, _, steps) = described(node.op.name, node.op.table, node.op.values), node.inputs
    if not isinstance(op, ops.StridedSlice) or op.new_axis_mask or op.ellipsis_mask or not _holds(steps, 1):
        return None
    starts = _operands(graph, begin, "PACK", begin.size) or _operands(graph, begin, "RESHAPE", 2)[:1]
    axis, others = op.shrink_axis_mask.bit_length() - 1, (2**begin.size - 1) ^ op.shrink_axis_mask
    takes_others = op.begin_mask == op.end_mask == others and op.shrink_axis_mask.bit_count() == 1
    if not (takes_others and axis < len(starts) == begin.size <= node.inputs[0].rank):
        return None
    return (axis, starts[axis]) if (starts[axis].shape, starts[axis].dtype) == ((), DType.INT32) else None


def _is_empty_slice(stored: Subgraph, node: Node) -> bool:
    is_empty = node.output.shape[:1] == (0,) and 0 not in stored.open_axes.get(node.output, ())
    return is_empty and node.op.code == "SLICE"


def _match(graph: Graph, node: Node) -> tuple[Tensor, Tensor] | None:
    """The list, and i as a vector of one."""
    before, row, after = node.inputs
    head, tail = (_operands(graph, part, "SLICE", 3) if graph.only_reader(part) else [] for part in (before, after))
    if not (head and tail and head[0] is tail[0] and row.shape[:1] == (1,)):
        return None
    size, begin = _operands(graph, head[2], "CONCATENATION", 2), _operands(graph, tail[1], "CONCATENATION", 2)
    if not (size and begin and all(map(_holds, (head[1], size[1], begin[1], tail[2]), (0, -1, 0, -1)))):
        return None
    index, following = _operands(graph, size[0], "RESHAPE", 2), _operands(graph, begin[0], "RESHAPE", 2)
    terms = _operands(graph, following[0], "ADD", 2) if index and following else []
    is_next = terms and terms[0] is index[0] and _holds(terms[1], 1)
    return (head[0], size[0]) if is_next and (size[0].shape, size[0].dtype) == ((1,), DType.INT32) else None


def _operands(graph: Graph, tensor: Tensor, code: str, count: int) -> list[Tensor]:
    """The inputs of the op that computes `tensor`, if it is of that kind; else none."""
    node = graph.producer(tensor)
    return node.inputs if node and node.op.code == code and len(node.inputs) == count else []


def _holds(tensor: Tensor, value: int) -> bool:
    return isinstance(tensor, Constant) and bool(np.all(tensor.data == value))
