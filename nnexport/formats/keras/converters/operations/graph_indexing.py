"""The ops of a traced TensorFlow graph that pick, place or collect values by position."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from nnexport.formats.keras import symbols
from nnexport.formats.keras.converters.operations import indexing, tensorflow
from nnexport.formats.keras.converters.operations.table import register_all, require, typed
from nnexport.formats.keras.symbols import Symbol, where


def _gather_nd(x: Symbol, y: Symbol, bad_indices_policy: str = "") -> Symbol:
    depth = y.shape[-1]
    cells = symbols.reduce("sum", y * [prod(x.shape[axis + 1 : depth]) for axis in range(depth)], -1)
    return symbols.gather(x.reshape(-1, *x.shape[depth:]), cells, 0)


def _band(x: Symbol, below: int, above: int) -> Symbol:
    gaps = np.subtract.outer(range(x.shape[-2]), range(x.shape[-1]))
    return where(((below < 0) | (gaps <= below)) & ((above < 0) | (-gaps <= above)), x, 0)


def _to_batch(x: Symbol, blocks: Any, paddings: Any) -> Symbol:
    """TensorFlow puts this before a dilated convolution, and `_from_batch` after it."""
    x = symbols.pad(x, [(0, 0), *paddings, *[(0, 0)] * (x.rank - 1 - len(blocks))])
    for axis, block in reversed(list(enumerate(blocks, start=1))):
        rest = (*x.shape[1:axis], x.shape[axis] // block, *x.shape[axis + 1 :])
        x = x.reshape(*x.shape[:axis], -1, block, *x.shape[axis + 1 :])
        x = symbols.moveaxis(x, axis + 1, 0).reshape(-1, *rest)
    return x


def _from_batch(x: Symbol, blocks: Any, crops: Any) -> Symbol:
    for axis, (block, (before, after)) in enumerate(zip(blocks, crops), start=1):
        rest = (*x.shape[1:axis], x.shape[axis] * block, *x.shape[axis + 1 :])
        x = symbols.moveaxis(x.reshape(block, -1, *x.shape[1:]), 0, axis + 1).reshape(-1, *rest)
        x = symbols.index(x, [*[slice(None)] * axis, slice(before, x.shape[axis] - after)])
    return x


def _diagonal_part(x: Symbol, k: Any, padding: Any, align: str) -> Symbol:
    require("k", np.asarray(k).tolist(), int(np.max(k)))  # one diagonal, and no band
    return indexing.diagonal(x, int(k), -2, -1)


def _with_diagonal(x: Symbol, y: Symbol, k: Any, align: str) -> Symbol:
    require("k", np.asarray(k).tolist(), 0)
    rows, columns = x.shape[-2:]
    return where(np.eye(rows, columns, dtype=bool), y.expanded(-1 if rows <= columns else -2), x)


def _diagonal_matrix(x: Symbol, k: Any, rows: Any, columns: Any, padding: Any, align: str) -> Symbol:
    for key, size in (("num_rows", rows), ("num_cols", columns)):
        require(key, int(size), -1, x.shape[-1])
    return _with_diagonal(Symbol.of(np.full(x.shape[-1:] * 2, padding)), x, k, align).astype(x.dtype)


def _segments(kind: str, x: Symbol, y: Symbol, count: int) -> Symbol:
    """The segments' numbers may have several axes."""
    z: Symbol = tensorflow.of_keras(f"segment_{kind}")(x.reshape(y.size, *x.shape[y.rank :]), y.flat(), int(count))
    return z


def _scatter(reduction: str | None, x: Symbol, indices: Any, updates: Any, bad_indices_policy: str = "") -> Symbol:
    require("bad_indices_policy", bad_indices_policy or "DEFAULT", "DEFAULT", "ERROR")
    return indexing.scatter_update(x, indices, updates, reduction)


def _scatter_nd(indices: Any, y: Symbol, shape: Any, bad_indices_policy: str = "") -> Symbol:
    return _scatter("add", Symbol.of(np.zeros(shape)).astype(y.dtype), indices, y, bad_indices_policy)


def _reverse_sequence(x: Symbol, y: Symbol, seq_dim: int, batch_dim: int) -> Symbol:
    """Reverses the first `y` steps of each row."""
    rows = symbols.moveaxis(x, [batch_dim, seq_dim], [0, 1])
    steps, lengths = np.arange(rows.shape[1]), typed(y, "int32").expanded(-1)
    turned = symbols.gather(rows, where(lengths > steps, lengths - 1 - steps, steps), 1, 1)
    return symbols.moveaxis(turned, [0, 1], [batch_dim, seq_dim])


def _bound(side: str, x: Symbol, y: Symbol, out_type: str = "int32") -> Symbol:
    """Each row of `y` is searched for in its own row of `x`."""
    return typed(indexing.searchsorted(x.expanded(-2), y, side), out_type)


_OPS: dict[str, Callable[..., Any]] = {
    "gather_nd": _gather_nd,
    "scatter_nd": _scatter_nd,
    "tensor_scatter_update": partial(_scatter, None),
    **{f"tensor_scatter_{kind}": partial(_scatter, kind) for kind in ("add", "max", "min")},
    **{f"unsorted_segment_{kind}": partial(_segments, kind) for kind in ("sum", "prod", "max", "min")},
    "matrix_band_part": _band,
    "matrix_diag_part_v3": _diagonal_part,
    "matrix_set_diag_v3": _with_diagonal,
    "matrix_diag_v3": _diagonal_matrix,
    "space_to_batch_nd": _to_batch,
    "batch_to_space_nd": _from_batch,
    "segment_sum": lambda x, y: tensorflow.of_keras("segment_sum")(x, y),
    "reverse_sequence": _reverse_sequence,
    "lower_bound": partial(_bound, "left"),
    "upper_bound": partial(_bound, "right"),
}
register_all(_OPS, "raw.")
