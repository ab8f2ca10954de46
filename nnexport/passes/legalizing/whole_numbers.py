"""Ops on integers, of which Micro has few, and the way from a quantized tensor back to integers."""

from math import prod

import numpy as np

from nnexport import ops
from nnexport.graph import Constant, DType, Emitter, Graph, Node, Tensor
from nnexport.passes.legalizing.expander import Expander, expands
from nnexport.passes.rewriting import producer_of

# The most candidates that a gather compares with its indices. They take as much memory.
_MAX_CANDIDATES = 2**16
# The most slices that stand in for one transpose. Each is an op.
_MAX_SLICES = 32

_MAKE_WHOLE = (ops.Floor, ops.Ceil, ops.Round, ops.Sign, ops.FloorDiv)
_KEEP_WHOLE = (
    *(ops.Movement, ops.Choice, ops.Sum, ops.ReduceMax, ops.ReduceMin, ops.Cumsum),
    *(ops.Add, ops.Sub, ops.Mul, ops.Neg, ops.Abs, ops.Maximum, ops.Minimum, ops.Relu),
)


@expands(ops.Gather)
def gather_by_choice(build: Expander, node: Node, op: ops.Gather) -> Tensor | None:
    """GATHER(int32 table, i)  becomes  SUM(table * EQUAL(i, each position)).

    Declines for other types, and past `_MAX_CANDIDATES`.
    """
    table, positions = node.inputs
    axis, shared = op.axis % table.rank, op.batch_dims + positions.rank * (op.batch_dims < 0)
    length, batches = table.shape[axis], prod(table.shape[:shared])
    if node.dtype is not DType.INT32 or node.output.size * length > _MAX_CANDIDATES:
        return None
    wanted = build.reshape(positions, (batches, 1, positions.size // batches, 1, 1))
    hits = build.add(ops.Equal(), wanted, np.arange(length, dtype=positions.dtype.numpy)[:, None])
    cells = build.reshape(table, (batches, prod(table.shape[shared:axis]), 1, length, prod(table.shape[axis + 1 :])))
    return build.add(ops.Sum(), build.mul(build.cast(hits, DType.INT32), cells), [3])


@expands(ops.Transpose)
def transpose_by_slices(build: Expander, node: Node, op: ops.Transpose) -> Tensor | None:
    """TRANSPOSE(int32 x)  becomes  a CONCATENATION of slices, for each axis that has to move.

    Declines for other types, and past `_MAX_SLICES`.
    """
    x, order = node.inputs[0], op.permutation(node.inputs)
    if node.dtype is not DType.INT32:
        return None
    sizes, axes = x.shape, list(range(x.rank))
    for place, axis in enumerate(order):
        found = axes.index(axis)
        outer, passed = (prod(sizes[one] for one in part) for part in (axes[:place], axes[place:found]))
        if min(passed, sizes[axis]) > _MAX_SLICES:
            return None
        if min(passed, sizes[axis]) > 1:
            inner = x.size // (outer * passed * sizes[axis])
            x = _swapped(build, build.reshape(x, (outer, passed, sizes[axis], inner)))
        axes.insert(place, axes.pop(found))
    return x


def _swapped(build: Expander, x: Tensor) -> Tensor:
    """With its two middle axes exchanged, by slicing along the shorter."""
    outer, rows, columns, inner = x.shape
    axis, shape = (1, (outer, columns, 1, inner)) if rows <= columns else (2, (outer, 1, rows, inner))
    return build.concat([build.reshape(build.slice(x, axis, at, 1), shape) for at in range(x.shape[axis])], 3 - axis)


EXPANSIONS = [gather_by_choice, transpose_by_slices]


def casts_whole_numbers(graph: Graph, node: Node) -> bool:
    """Whether `node` casts floats to integers that are whole already, as a count of a mask's ones is."""
    is_truncating = isinstance(node.op, ops.Cast) and node.output.dtype.numpy.kind in "iu"
    return is_truncating and node.dtype is DType.FLOAT32 and _is_whole(graph, node.inputs[0])


def round_before_cast(graph: Graph, node: Node) -> None:
    """CAST(x)  becomes  CAST(ROUND(x)), so that a 6 which quantization has made 5.98 does not become 5.

    Like the cast, the new op runs in float. Declines if x comes straight from such an op.
    """
    if not any(producer_of(graph, node.inputs[0], kind) for kind in (ops.Floor, ops.Ceil, ops.Round)):
        build = Emitter(graph, f"{node.name}:round", node.layers, role="round")
        graph.set_input(node, 0, build.add(ops.Round(), node.inputs[0]))


def _is_whole(graph: Graph, tensor: Tensor) -> bool:
    pending, seen = [tensor], {tensor}
    while pending:
        x = pending.pop()
        node = graph.producer(x)
        if isinstance(x, Constant):
            if (x.data % 1).any():
                return False
        elif node and isinstance(node.op, _KEEP_WHOLE):
            pending += [operand for operand in node.operands if operand not in seen]
            seen.update(node.operands)
        elif not (node and _makes_whole(node)):
            return False
    return True


def _makes_whole(node: Node) -> bool:
    return isinstance(node.op, _MAKE_WHOLE) or (isinstance(node.op, ops.Cast) and node.dtype.numpy.kind in "biu")
