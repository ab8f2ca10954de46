"""Operations that pick values by position, or find the positions of values."""

from collections.abc import Sequence
from functools import partial
from math import inf, prod
from typing import Any

import numpy as np

from nnexport.formats.keras import symbols
from nnexport.formats.keras.call import listed
from nnexport.formats.keras.converters.operations.table import operation, register, require, typed
from nnexport.formats.keras.settings import unsupported
from nnexport.formats.keras.symbols import Symbol, function, moveaxis, reduce, where
from nnexport.graph import DType


@operation
def get_item(x: Symbol, key: Any) -> Symbol:
    items = [
        slice(item["start"], item["stop"], item["step"]) if isinstance(item, dict) else item for item in listed(key)
    ]
    y = indexed(x, items)
    if not all(isinstance(item, slice) or item is ... for item in items):
        y.named("axes").operand().named("")
    return y


def indexed(x: Symbol, key: list[Any]) -> Symbol:
    """As `x[key]`, where a single position may be computed."""
    for at, item in enumerate(key):
        if isinstance(item, Symbol) and not item.rank:
            before, after = (sum(one is not None for one in part) for part in (key[:at], key[at:]))
            axis = x.rank - after if any(one is ... for one in key[:at]) else before
            return indexed(take(x, item, axis), key[:at] + key[at + 1 :])
        if any(isinstance(one, list | Symbol) for one in ((item.start, item.stop) if type(item) is slice else [item])):
            raise unsupported("index", "a tensor", "use take, take_along_axis or slice")
    return symbols.index(x, key)


def _from_the_front(indices: Any, size: int) -> Symbol:
    positions = Symbol.of(indices).astype(DType.INT32)
    return where(positions < 0, positions + size, positions)


@operation
def take(x: Symbol, indices: Any, axis: int | None = None) -> Symbol:
    x, axis = (x.flat(), 0) if axis is None else (x, axis)
    return symbols.gather(x, _from_the_front(indices, x.shape[axis]), axis)


@operation
def take_along_axis(x: Symbol, indices: Any, axis: int | None = None) -> Symbol:
    x, axis = (x.flat(), 0) if axis is None else (x, x.axis(axis))
    values, positions = (moveaxis(one, axis, -1) for one in (x, _from_the_front(indices, x.shape[axis])))
    shared = np.broadcast_shapes(values.shape[:-1], positions.shape[:-1])
    values, positions = (symbols.broadcast_to(one, (*shared, one.shape[-1])) for one in (values, positions))
    return moveaxis(symbols.gather(values, positions, -1, len(shared)), -1, axis)


def _block(x: Symbol, starts: list[int], shape: Any) -> list[slice]:
    """A size of -1 runs to the end, and the size of the batch stands for all of it."""
    block = [slice(start, None if size == -1 else start + size) for start, size in zip(starts, shape, strict=True)]
    is_whole = x.value is None and not x.call.draft.is_traced and block[0] == slice(0, x.call.batch)
    return [slice(None), *block[1:]] if is_whole else block


def _starts(start_indices: Any) -> list[Any]:
    """For each axis a number, or a symbol of the shape (1,)."""
    if isinstance(start_indices, Symbol):
        return symbols.split(start_indices, start_indices.size, 0)
    starts = map(Symbol.of, start_indices)
    return [start.reshape(1) if start.value is None else start.value.item() for start in starts]


def _within(x: Symbol, most: int) -> Symbol:
    return function("minimum", function("maximum", x, 0), most)


@operation
def slice_(x: Symbol, start_indices: Any, shape: Any) -> Symbol:
    """A computed start is moved back as far as the block needs to fit, as in JAX. In TensorFlow that is an error."""
    starts = _starts(start_indices)
    for axis, (start, size) in enumerate(zip(starts, shape, strict=True)):
        if isinstance(start, Symbol):
            require("a size beside a computed start", size, max(size, 1))
            x, starts[axis] = symbols.gather(x, _within(start, x.shape[axis] - size) + np.arange(size), axis), 0
    return symbols.index(x, _block(x, starts, shape))


@operation
def slice_update(x: Symbol, start_indices: Any, updates: Any) -> Symbol:
    new, amounts, is_new = Symbol.of(updates), [], list[Any]()
    if new.value is not None:
        x.touch_batch()
    for axis, (start, whole, size) in enumerate(zip(_starts(start_indices), x.shape, new.shape, strict=True)):
        if isinstance(start, Symbol) and size < whole:
            places = Symbol.of(np.arange(whole)) - _within(start, whole - size)
            new = symbols.gather(new, _within(places, size - 1), axis)
            is_new.append(((places >= 0) & (places < size)).reshape(-1, *(1,) * (x.rank - 1 - axis)))
        first = 0 if isinstance(start, Symbol) else start
        amounts.append((first, whole - first - new.shape[axis]))
    block = Symbol.of(np.pad(np.ones(new.shape, bool), amounts))
    for along_axis in is_new:
        block &= along_axis
    return where(block, symbols.pad(new, amounts), x)


@operation
def one_hot(x: Symbol, num_classes: int, axis: int = -1, dtype: Any = None) -> Symbol:
    axis = range(x.rank + 1)[axis]
    classes = np.arange(num_classes).reshape(-1, *(1,) * (x.rank - axis))
    return typed(function("equal", x.astype(DType.INT32).expanded(axis), classes), dtype or "float32")


@operation
def multi_hot(x: Symbol, num_classes: int, axis: int = -1, dtype: Any = None) -> Symbol:
    return typed(reduce("max", one_hot(x, num_classes, axis), int(x.rank > 1)), dtype)


@operation
def digitize(x: Symbol, bins: Any) -> Symbol:
    return reduce("sum", x.expanded(-1) >= np.asarray(bins, np.float32), -1)


@operation
def histogram(x: Symbol, bins: int = 10, range: Any = None) -> list[Symbol]:
    """The counts and the edges. A value on an edge belongs to the bin above it, except on the last."""
    x = x.float()
    low, high = (reduce("min", x), reduce("max", x)) if range is None else (Symbol.of(float(end)) for end in range)
    margin = function("equal", low, high).float() * 0.5
    low, high = low - margin, high + margin
    shares = np.linspace(0, 1, bins + 1, dtype=np.float32)
    edges = where(shares < 1, low + (high - low) * shares, high)
    column = x.flat().expanded(-1)
    is_below = where(shares[1:] < 1, column < edges[1:], column <= edges[1:])
    return [reduce("sum", ((column >= edges[:-1]) & is_below).float(), 0), edges]


@operation
def searchsorted(x: Symbol, y: Symbol, side: str = "left") -> Symbol:
    return reduce("sum", function("greater" if side == "left" else "greater_equal", y.expanded(-1), x), -1)


@operation
def isin(x: Symbol, y: Symbol, assume_unique: bool = False, invert: bool = False) -> Symbol:
    found = reduce("any", function("equal", x.expanded(-1), y.flat()), -1)
    return function("logical_not", found) if invert else found


@operation
def in_top_k(x: Symbol, y: Symbol, k: int) -> Symbol:
    return reduce("sum", y > take_along_axis(y, x.expanded(-1), -1), -1) < k


@operation
def unravel_index(x: Symbol, shape: list[int]) -> list[Symbol]:
    return [x // prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]


@operation
def diagonal(x: Symbol, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Symbol:
    moved = moveaxis(x, [x.axis(axis1), x.axis(axis2)], [-2, -1])
    cells = np.arange(prod(moved.shape[-2:])).reshape(moved.shape[-2:])
    return symbols.take(moved.reshape(*moved.shape[:-2], -1), cells.diagonal(offset), -1)


@operation
def diagflat(x: Symbol, k: int = 0) -> Symbol:
    return symbols.take(symbols.pad(x.flat(), [(1, 0)]), np.diag(np.arange(x.size) + 1, k), 0)


def _triangle(pick: Any, x: Symbol, k: int = 0) -> Symbol:
    return where(pick(np.ones((x.shape[x.axis(-2)], x.shape[-1]), bool), k), x, 0).astype(x.dtype)


def _segments(
    kind: str, neutral: float, x: Symbol, y: Symbol, num_segments: int | None = None, sorted: bool = False
) -> Symbol:
    """`y` says for each index of axis 0 which segment it belongs to."""
    x.touch_batch()
    count = int(np.max(np.asarray(y if y.value is None else y.value))) + 1 if num_segments is None else num_segments
    # A matrix product needs no copy of x for each segment, but 0 * inf spreads NaN to the other segments. So it is not
    # used for a constant, which may be a mask of infinities.
    if kind == "sum" and x.is_float and x.value is None:
        return symbols.matmul(one_hot(y.flat(), count, 0), x.reshape(y.size, -1)).reshape(count, *x.shape[1:])
    belongs = one_hot(y, count, 0, "bool").reshape(count, -1, *(1,) * (x.rank - 1))
    if abs(neutral) == inf:
        limits: Any = np.finfo(np.float32) if x.is_float else np.iinfo(np.int32)
        neutral = limits.max if neutral > 0 else limits.min
    return reduce(kind, where(belongs, x, neutral), 1)


def _scattered(kind: str, neutral: float, indices: Any, values: Any, shape: Sequence[int]) -> Symbol:
    positions, new = Symbol.of(indices), Symbol.of(values)
    depth = positions.shape[-1]
    cells = reduce("sum", positions * [prod(shape[axis + 1 : depth]) for axis in range(depth)], -1).flat()
    return _segments(kind, neutral, new.reshape(cells.size, -1), cells, prod(shape[:depth])).reshape(*shape)


@operation
def scatter(indices: Any, values: Any, shape: list[int]) -> Symbol:
    return _scattered("sum", 0, indices, values, shape)


_UPDATES = {
    "add": ("add", "sum", 0),
    "mul": ("multiply", "prod", 1),
    "max": ("maximum", "max", -inf),
    "min": ("minimum", "min", inf),
}


@operation
def scatter_update(x: Symbol, indices: Any, updates: Any, reduction: str | None = None) -> Symbol:
    """Without a reduction, the last update of a cell stays, as in TensorFlow."""
    require("reduction", reduction, None, *_UPDATES)
    if reduction:
        combine, kind, neutral = _UPDATES[reduction]
        return function(combine, x, _scattered(kind, neutral, indices, updates, x.shape))
    positions = Symbol.of(indices)
    depth = positions.shape[-1]
    count = positions.size // depth
    last = _scattered("max", -1, positions, np.arange(count), x.shape[:depth])
    new = symbols.gather(Symbol.of(updates).reshape(count, *x.shape[depth:]), function("maximum", last, 0), 0)
    return where((last >= 0).reshape(*last.shape, *(1,) * (x.rank - depth)), new, x)


for _kind, _neutral in (("sum", 0), ("prod", 1), ("max", -inf), ("min", inf)):
    register(f"segment_{_kind}", partial(_segments, _kind, _neutral))
register("tril", partial(_triangle, np.tril))
register("triu", partial(_triangle, np.triu))
register("diag", lambda x, k=0: diagflat(x, k) if x.rank == 1 else diagonal(x, k))
register("trace", lambda x, offset=0, axis1=0, axis2=1: reduce("sum", diagonal(x, offset, axis1, axis2), -1))
