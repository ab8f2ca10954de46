"""Ops that take or give indices, in terms of GATHER, SELECT_V2 and matrix products."""

from functools import partial, reduce
from math import prod

import numpy as np

from nnexport import ops
from nnexport.graph import Constant, DType, Node, Op, Shape, Tensor
from nnexport.ops.base import integer, resized
from nnexport.passes.legalizing.expander import Expander, expands, is_float
from nnexport.passes.rewriting import indices

# The most values that TOPK_V2 finds one by one. Each takes five ops, so a higher limit allows larger files.
_MAX_TOP = 32
# The most entries in the matrix that does a scatter's work. It takes as much memory, and a product for each entry.
_MAX_SCATTER_MATRIX = 2**16


@expands(ops.EmbeddingLookup)
def lookup_as_gather(build: Expander, node: Node, op: Op) -> Tensor:
    """EMBEDDING_LOOKUP(i, table)  becomes  GATHER(table, i)."""
    return build.add(ops.Gather(), *node.inputs[::-1])


@expands(ops.Gather, ops.GatherND)
def narrow_indices(build: Expander, node: Node, op: Op) -> Tensor | None:
    """GATHER(table, int64 constant)  becomes  GATHER(table, int32 constant)."""
    table, positions = node.inputs
    if not isinstance(positions, Constant) or positions.dtype is DType.INT32:
        return None
    return build.add(op, table, indices(positions.data))


@expands(ops.Gather, ops.GatherND, ops.ReverseSequence)
def gather_from_flat(build: Expander, node: Node, op: Op) -> Tensor | None:
    """OP(table, constant)  becomes  GATHER(the table as one row, the position of each result)."""
    table, positions = node.inputs
    if not isinstance(positions, Constant) or (isinstance(op, ops.Gather) and not op.batch_dims):
        return None
    sources = build.add(op, np.arange(table.size, dtype=np.int32).reshape(table.shape), positions)  # a constant
    return build.add(ops.Gather(), build.reshape(table, [table.size]), sources)


@expands(ops.ReverseV2)
def reverse_as_slice(build: Expander, node: Node, op: ops.ReverseV2) -> Tensor:
    """REVERSE_V2(x)  becomes  STRIDED_SLICE(x, step=-1)."""
    x, axes = node.inputs[0], op.axes(node.inputs)
    return build.strided_slice(x, [range(size)[:: -1 if axis in axes else 1] for axis, size in enumerate(x.shape)])


@expands(ops.ReverseSequence)
def reverse_by_gather(build: Expander, node: Node, op: ops.ReverseSequence) -> Tensor:
    """REVERSE_SEQUENCE(x, n)  becomes  GATHER(x, n - 1 - t where t < n, and t elsewhere), for each step t."""
    x, lengths = node.inputs
    order = [op.batch_dim, op.seq_dim, *(axis for axis in range(x.rank) if axis not in (op.batch_dim, op.seq_dim))]
    steps = np.arange(x.shape[op.seq_dim], dtype=np.int32)
    lengths = build.reshape(build.cast(lengths, DType.INT32), (lengths.size, 1))
    mirrored = build.add(ops.Add(), lengths, -1 - steps)
    sources = build.add(ops.SelectV2(), build.add(ops.Less(), steps, lengths), mirrored, steps)
    gathered = build.add(ops.Gather(axis=1, batch_dims=1), build.transpose(x, order), sources)
    return build.transpose(gathered, np.argsort(order).tolist())


@expands(ops.OneHot)
def one_hot_by_choice(build: Expander, node: Node, op: ops.OneHot) -> Tensor:
    """ONE_HOT(i, depth, on, off)  becomes  SELECT_V2(EQUAL(i, 0 to depth - 1), on, off)."""
    positions, depth, *values = node.inputs
    axis = op.axis % node.output.rank
    column = build.reshape(positions, (prod(positions.shape[:axis]), 1, prod(positions.shape[axis:])))
    classes = np.arange(integer(depth), dtype=positions.dtype.numpy)[:, None]
    hits = build.add(ops.Equal(), column, classes)
    if node.dtype is DType.BOOL and [x.data.item() for x in values if isinstance(x, Constant)] == [True, False]:
        return hits  # TensorFlow's converter writes i == range(n) so, and Micro cannot choose among truth values
    return build.add(ops.SelectV2(), hits, *(build.reshape(x, ()) for x in values))


@expands(ops.ScatterND)
def scatter_as_product(build: Expander, node: Node, op: Op) -> Tensor | None:
    """SCATTER_ND(i, updates)  becomes  BATCH_MATMUL(ONE_HOT(i), updates), which sums repeated indices too.

    Declines for integers, and past `_MAX_SCATTER_MATRIX`.
    """
    positions, updates = node.inputs[:2]
    lengths = node.output.shape[: positions.shape[-1]]
    count = positions.size // len(lengths)
    if not is_float(node) or not 0 < count * prod(lengths) <= _MAX_SCATTER_MATRIX:
        return None
    hits = build.add(ops.OneHot(axis=0), _flat_positions(build, positions, lengths), prod(lengths), 1.0, 0.0)
    return build.add(ops.BatchMatMul(), hits, build.reshape(updates, (count, updates.size // count)))


def _flat_positions(build: Expander, coordinates: Tensor, lengths: Shape) -> Tensor:
    """One list with a number for each set of coordinates, which counts through a table of `lengths` row by row."""
    rows = build.reshape(coordinates, (coordinates.size // len(lengths), len(lengths)))
    terms = [build.mul(build.slice(rows, 1, axis, 1), prod(lengths[axis + 1 :])) for axis in range(len(lengths))]
    return build.reshape(reduce(partial(build.add, ops.Add()), terms), rows.shape[:1])


@expands(ops.DynamicUpdateSlice)
def update_as_join(build: Expander, node: Node, op: Op) -> Tensor | None:
    """DYNAMIC_UPDATE_SLICE(x, block, constant)  becomes  a CONCATENATION of the block and the slices around it."""
    x, block, wanted = node.inputs
    if not isinstance(wanted, Constant):
        return None
    starts = wanted.data.clip(0, np.subtract(x.shape, block.shape)).tolist()

    def updated(part: Tensor, axis: int) -> Tensor:
        if axis == x.rank:
            return block
        start, end = starts[axis], starts[axis] + block.shape[axis]
        before, after = (
            [build.slice(part, axis, first, last - first)] if last > first else []
            for first, last in ((0, start), (end, x.shape[axis]))
        )
        is_whole = resized(part.shape, axis, end - start) == block.shape
        middle = block if is_whole else updated(build.slice(part, axis, start, end - start), axis + 1)
        return build.concat([*before, middle, *after], axis)

    return updated(x, 0)


@expands(ops.ArgMin)
def argmin_by_argmax(build: Expander, node: Node, op: ops.ArgMin) -> Tensor:
    """ARG_MIN(x)  becomes  ARG_MAX(NEG(x))."""
    x, axis = node.inputs
    return build.add(ops.ArgMax(output_type=op.output_type), build.add(ops.Neg(), x), axis)


@expands(ops.TopKV2)
def top_one_by_one(build: Expander, node: Node, op: Op) -> list[Tensor] | None:
    """TOPK_V2(x, k)  becomes  k times: REDUCE_MAX and ARG_MAX, and a SELECT_V2 that sinks the winner below all others.

    Declines for integers, past `_MAX_TOP`, and if x will be quantized and its range is unknown.
    """
    x, count = node.inputs[0], integer(node.inputs[1])
    bounds = build.range_of(x)
    if not is_float(node) or not 0 < count <= _MAX_TOP or (build.needs.is_integer and not bounds and count > 1):
        return None
    sunk = min(bounds[0], 0) - (bounds[1] - min(bounds[0], 0)) / 16 if bounds else -np.inf
    rows, columns = build.reshape(x, (x.size // x.shape[-1], x.shape[-1])), np.arange(x.shape[-1], dtype=np.int32)
    values: list[Tensor] = []
    winners: list[Tensor] = []
    for _ in range(count):
        if winners:
            rows = build.add(ops.SelectV2(), build.add(ops.Equal(), winners[-1], columns), sunk, rows)
        values.append(build.add(ops.ReduceMax(keep_dims=True), rows, [1]))
        winners.append(build.reshape(build.add(ops.ArgMax(), rows, 1), values[-1].shape))
    return [build.concat(values, 1), build.concat(winners, 1)]


EXPANSIONS = [
    lookup_as_gather,
    narrow_indices,
    gather_from_flat,
    reverse_as_slice,
    reverse_by_gather,
    one_hot_by_choice,
    scatter_as_product,
    update_as_join,
    argmin_by_argmax,
    top_one_by_one,
]
