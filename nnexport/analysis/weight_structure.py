"""What training has left in a weight matrix: zeros from pruning, shared values from clustering, or an integer grid.

All three are read from the values, so they are found in any source format, and also after a batch norm was folded in.
"""

import numpy as np

from nnexport import ops
from nnexport.graph import Array, Constant, Graph, Node

# Training by itself makes no weight exactly zero. With a lower share, a few dead channels would pass for pruning, and
# cost their op the least-squares refit.
_LEAST_ZERO_SHARE = 0.1
# With more, weights that were merely stored in 8 bits would pass for clustered, and lose equalization for no gain.
_MOST_CLUSTERS = 64
_FEWEST_CLUSTERED = 32  # in fewer weights, values repeat by design, as in a filter that is symmetric
_FEWEST_NEIGHBOURS = 4  # pairs of values exactly one step apart. Fewer could be chance.
_SAMPLED_ROWS, _SAMPLED_COLUMNS = 32, 1024  # more tell the same, and take longer
_GRID_TOLERANCE = 1e-3  # of a step. Folding a batch norm in float32 moves a weight by some 1e-5 of one.


def weight_rows(op: ops.WeightedOp, weights: Array) -> Array:
    """One row for each output channel."""
    axis = op.quantization.channel_axis
    return np.moveaxis(weights, axis, 0).reshape(weights.shape[axis], -1)


def weighted_nodes(graph: Graph) -> dict[Node, Array]:
    """The ops that have constant weights, with their rows."""
    return {
        node: weight_rows(node.op, node.inputs[1].data)
        for node in graph.nodes
        if isinstance(node.op, ops.WeightedOp) and isinstance(node.inputs[1], Constant)
    }


def is_pruned(weights: Array) -> bool:
    return bool(np.count_nonzero(weights) <= (1 - _LEAST_ZERO_SHARE) * weights.size)


def is_clustered(rows: Array) -> bool:
    """Whether the matrix, or else each of its rows, repeats a few values.

    Weights of one magnitude, as in a mean or a selection, were not trained, and gain nothing from being kept.
    """
    sample = rows[:: max(1, len(rows) // _SAMPLED_ROWS), :_SAMPLED_COLUMNS]
    count = np.count_nonzero(sample)
    if count < _FEWEST_CLUSTERED:
        return False
    for parts in (sample.reshape(1, -1), sample):
        values = [np.unique(part[part != 0]) for part in parts]
        sizes = [len(distinct) for distinct in values]
        if max(sizes) <= _MOST_CLUSTERS and any(map(_fills_fine_grid, values)):
            return False
        if max(sizes) <= _MOST_CLUSTERS and 2 * sum(sizes) <= count:
            return any(len(np.unique(np.abs(distinct))) > 1 for distinct in values)
    # Weights that were stored in 8 bits repeat by chance. With a zero point, they lie up to 255 steps from zero.
    return max(sizes) <= _MOST_CLUSTERS and _repeats_often(sample) and grid_scales(sample, 255) is None


def _fills_fine_grid(distinct: Array) -> bool:
    """Weights that were stored in 8 bits have few values too if outliers set their step, but those are a step apart."""
    gaps = np.diff(distinct)
    step = gaps.min(initial=np.inf)
    neighbours = np.count_nonzero(gaps < step * (1 + _GRID_TOLERANCE))
    return bool(neighbours >= _FEWEST_NEIGHBOURS and gaps.sum() > _MOST_CLUSTERS * step)


def _repeats_often(rows: Array) -> bool:
    """For rows too short to use each value twice, once a batch norm has given each its own multiple of the values."""
    counts = [np.unique(row[row != 0], return_counts=True)[1] for row in rows]
    equal_pairs = sum(int(count @ (count - 1)) for count in counts)
    pairs = sum(int(count.sum() * (count.sum() - 1)) for count in counts)
    return equal_pairs >= max(pairs / _MOST_CLUSTERS, _FEWEST_CLUSTERED)


def has_clustered_weights(node: Node) -> bool:
    rows = _rows_of(node)
    return rows is not None and is_clustered(rows)


def _rows_of(node: Node) -> Array | None:
    """The constant weights of a weighted op, or the table of a lookup."""
    match node.op, node.inputs:
        case ops.WeightedOp() as op, [_, Constant(data=weights), *_]:
            return weight_rows(op, weights)
        case (ops.Gather(), [Constant(data=table), _]) | (ops.EmbeddingLookup(), [_, Constant(data=table)]):
            return table.reshape(len(table), -1) if table.ndim > 1 and table.dtype.kind == "f" else None
    return None


def is_compressed(graph: Graph) -> bool:
    """Whether most of the model's weights are pruned or clustered."""
    matrices = [rows for rows in map(_rows_of, graph.nodes) if rows is not None]
    for node in graph.nodes:
        if isinstance(node.op, ops.SequenceLSTM):
            matrices += (node.op.matrices(node) or ())[:2]
    matrices = [rows for rows in matrices if not _only_selects(rows)]
    compressed = sum(rows.size for rows in matrices if is_pruned(rows) or is_clustered(rows))
    return 2 * compressed > sum(rows.size for rows in matrices)


def _only_selects(rows: Array) -> bool:
    """Whether all weights but the zeros have one magnitude. No training gives that, so it says nothing of pruning."""
    magnitudes = np.abs(rows[:_SAMPLED_ROWS])
    return bool(((magnitudes == 0) | (magnitudes == magnitudes.max(initial=0))).all())


def grid_scales(rows: Array, top: int) -> Array | None:
    """Scales at which all weights are whole numbers within `top` of zero: one if one will do, else one for each row."""
    whole = _row_scales(rows.reshape(1, -1), top)
    return _row_scales(rows, top) if whole is None else whole


def nearest_grid(rows: Array, top: int) -> Array | None:
    """Also for weights that use the level -(top + 1), as in TensorFlow's example of a `QuantizeConfig`.

    The kernels do not take that level. Moving those few weights by one step is far closer than rounding all anew.
    """
    scales = grid_scales(rows, top)
    if scales is None and (scales := grid_scales(rows, top + 1)) is not None:
        return scales if (rows.max(axis=1) <= (top + 0.5) * scales).all() else None
    return scales


def _row_scales(rows: Array, top: int) -> Array | None:
    """A row's largest weight need not be at `top`, since a learnt range lags behind the weights or spans many rows."""
    largest = np.abs(rows).max(axis=1)
    scales, waiting = largest / np.float32(top), np.flatnonzero(largest)
    for steps in range(top, 0, -1):
        fitting = waiting
        for columns in (slice(8), slice(_SAMPLED_COLUMNS), slice(None)):  # a few weights rule out most candidates
            counted = rows[fitting, columns] / (largest[fitting, None] / np.float32(steps))
            fitting = fitting[(np.abs(counted - np.rint(counted)) < _GRID_TOLERANCE).all(axis=1)]
        scales[fitting] = largest[fitting] / np.float32(steps)
        waiting = np.setdiff1d(waiting, fitting, assume_unique=True)
        if not waiting.size:
            return np.asarray(scales)
    return None
