"""Gives fixed sizes to the ops with which TensorFlow's converter reads a loop's inputs and collects its results."""

import numpy as np

from nnexport import ops
from nnexport.flatbuffer.options import described
from nnexport.flatbuffer.reader import Subgraph
from nnexport.graph import Constant, DType, Emitter, Graph, Node, Tensor
from nnexport.ops.base import integers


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


def growing_lists(graph: Graph) -> list[Node]:
    """The CONCATENATIONs that `write_rows_in_place` would replace, since their parts change their sizes."""
    joins = (node for node in graph.nodes if node.op.code == "CONCATENATION" and len(node.inputs) == 3)
    return [node for node in joins if _match(graph, node)]


def gather_rows(stored: Subgraph) -> None:
    """TensorFlow writes x[:, i] as a slice whose bounds are computed, which has no rule for its shape or its scales.

    STRIDED_SLICE(x, (0, i, 0), ...)       becomes    GATHER(x, i), where a negative i counts from the end
    SLICE(x, (0, i, 0), (all, n, all))     becomes    GATHER(x, i + (0, ..., n - 1))
    """
    graph = stored.graph
    for node in graph.nodes:
        found = _picked_row(graph, node) or _picked_window(graph, node)
        if not found:
            continue
        open_axes = stored.open_axes.get(node.inputs[0], ())
        if found[0] in open_axes or (open_axes and node.op.code == "SLICE"):  # its sizes were held against placeholders
            continue
        (axis, index), x, emit = found, node.inputs[0], Emitter(graph, f"{node.name}:index", node.layers)
        if node.op.code == "SLICE":
            offset: Tensor = Constant.of(np.arange(integers(node.inputs[2])[axis], dtype=np.int32))
        else:
            wraps = emit.add(
                ops.Cast(in_data_type=DType.BOOL, out_data_type=DType.INT32), emit.add(ops.Less(), index, 0)
            )
            offset = emit.add(ops.Mul(), wraps, x.shape[axis])
        node.op = ops.Gather(axis=axis)
        graph.rewire(node, inputs=[x, emit.add(ops.Add(), index, offset)])
    stored.versions.update({node: 1 for node in graph.nodes if node not in stored.versions})


def _picked_row(graph: Graph, node: Node) -> tuple[int, Tensor] | None:
    """The axis and the int32 scalar, if the node takes one computed position of one axis, and all of the others."""
    if not (isinstance(node.op, ops.Opaque) and not node.op.custom and len(node.inputs) == 4):
        return None
    op, (x, begin, _, steps) = described(node.op.name, node.op.table, node.op.values), node.inputs
    if not isinstance(op, ops.StridedSlice) or op.new_axis_mask or not _holds(steps, 1):
        return None
    starts, entry = _scalars(graph, begin), op.shrink_axis_mask.bit_length() - 1
    others = (2**begin.size - 1) ^ op.shrink_axis_mask ^ op.ellipsis_mask
    takes_others = op.begin_mask == op.end_mask == others and op.shrink_axis_mask.bit_count() == 1
    if not (takes_others and entry < len(starts) <= x.rank and op.ellipsis_mask.bit_count() <= 1):
        return None
    follows_ellipsis = 0 < op.ellipsis_mask < op.shrink_axis_mask
    return entry + follows_ellipsis * (x.rank - len(starts)), starts[entry]


def _picked_window(graph: Graph, node: Node) -> tuple[int, Tensor] | None:
    """The same for a fixed number of positions from a computed one on."""
    if not (node.op.code == "SLICE" and len(node.inputs) == 3 and isinstance(node.inputs[2], Constant)):
        return None
    x, starts, sizes = node.inputs[0], _scalars(graph, node.inputs[1]), integers(node.inputs[2])
    if not len(starts) == len(sizes) == x.rank:
        return None
    cut = [axis for axis, start in enumerate(starts) if not (_holds(start, 0) and sizes[axis] in (-1, x.shape[axis]))]
    return (cut[0], starts[cut[0]]) if len(cut) == 1 and 0 < sizes[cut[0]] <= x.shape[cut[0]] else None


def _scalars(graph: Graph, vector: Tensor) -> list[Tensor]:
    """The int32 scalars that a vector is put together from, if it is."""
    parts = _operands(graph, vector, "PACK", vector.size) or _operands(graph, vector, "RESHAPE", 2)[:1]
    return parts if len(parts) == vector.size and all((x.shape, x.dtype) == ((), DType.INT32) for x in parts) else []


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
