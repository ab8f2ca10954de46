"""Reductions, running sums and products, and order statistics."""

from collections.abc import Callable
from functools import partial
from math import inf, nan, prod
from typing import Any

import numpy as np

from nnexport.formats.keras import symbols
from nnexport.formats.keras.call import listed
from nnexport.formats.keras.converters.operations.decompositions import singular_values
from nnexport.formats.keras.converters.operations.elementwise import LARGEST, absolute, exp, isclose, isnan, ln, sqrt
from nnexport.formats.keras.converters.operations.table import operation, register, register_all, require, typed
from nnexport.formats.keras.symbols import Symbol, function, moveaxis, reduce, take, where
from nnexport.graph import DType


def plain(kind: str, x: Symbol, axis: Any = None, keepdims: bool = False) -> Symbol:
    return reduce(kind, x, axis, keepdims)


def _extreme(kind: str, x: Symbol, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Symbol:
    y = reduce(kind, x, axis, keepdims)
    return y if initial is None else function(f"{kind}imum", y, initial)


def _position(kind: str, x: Symbol, axis: int | None = None, keepdims: bool = False) -> Symbol:
    if axis is None:
        return symbols.arg_extreme(kind, x.flat(), 0).reshape(*(1,) * (x.rank * keepdims))
    y = symbols.arg_extreme(kind, x, axis)
    return y.expanded(axis) if keepdims else y


@operation
def prod_(x: Symbol, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Symbol:
    return typed(reduce("prod", typed(x, dtype), axis, keepdims), dtype)


@operation
def var(x: Symbol, axis: Any = None, keepdims: bool = False) -> Symbol:
    centred = x - reduce("mean", x, axis, True)
    return reduce("mean", centred * centred, axis, keepdims)


@operation
def average(x: Symbol, axis: Any = None, weights: Any = None) -> Symbol:
    if weights is None:
        return reduce("mean", x, axis)
    if (weights := Symbol.of(weights)).rank != x.rank:
        weights = weights.reshape(*(-1 if one == x.axis(axis) else 1 for one in range(x.rank)))
    return reduce("sum", x * weights.float(), axis) / reduce("sum", weights, axis)


@operation
def logsumexp(x: Symbol, axis: Any = None, keepdims: bool = False) -> Symbol:
    top = reduce("max", x, axis, True)
    y = ln(reduce("sum", exp(x - top), axis, keepdims))
    return y + top.reshape(*y.shape)


@operation
def norm(x: Symbol, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Symbol:
    axes, x = list(range(x.rank)) if axis is None else listed(axis), x.float()
    if ord in (None, "fro", "euclidean") or (ord == 2 and len(axes) == 1):
        return sqrt(reduce("sum", x * x, axes, keepdims))
    if len(axes) == 2:  # of a matrix
        require("ord", ord, "fro", "nuc", 1, -1, 2, -2, inf, -inf)
        if ord in ("nuc", 2, -2):
            values = singular_values(moveaxis(x, list(map(x.axis, axes)), [-2, -1]))
            y = reduce({"nuc": "sum", 2: "max", -2: "min"}[ord], values, -1)
            return y.reshape(*reduce("sum", x, axes, keepdims).shape)
        sums = reduce("sum", absolute(x), axes[abs(ord) == inf], True)
        return reduce("max" if ord > 0 else "min", sums, axes, keepdims)
    if abs(ord) == inf:
        return reduce("max" if ord > 0 else "min", absolute(x), axes, keepdims)
    if ord == 0:
        return reduce("sum", function("not_equal", x, 0).float(), axes, keepdims)
    return reduce("sum", absolute(x) ** ord, axes, keepdims) ** (1 / float(ord))


def _along(x: Symbol, axis: int | None) -> tuple[Symbol, int]:
    return (x.flat(), 0) if axis is None else (x, x.axis(axis))


@operation
def cumsum(x: Symbol, axis: int | None = None, dtype: Any = None) -> Symbol:
    return symbols.cumsum(*_along(typed(x, dtype), axis))


@operation
def cumprod(x: Symbol, axis: int | None = None, dtype: Any = None) -> Symbol:
    """Each round doubles the number of factors that a cell holds."""
    x, axis = _along(typed(x, dtype), axis)
    x, size = x.astype(DType.INT32) if x.dtype is DType.BOOL else x, x.shape[axis]
    for step in (2**power for power in range((size - 1).bit_length())):
        amounts = [(step * (one == axis), 0) for one in range(x.rank)]
        x = x * symbols.pad(take(x, range(size - step), axis), amounts, value=1)
    return x


@operation
def diff(x: Symbol, n: int = 1, axis: int = -1) -> Symbol:
    for _ in range(n):
        later, earlier = take(x, range(1, x.shape[axis]), axis), take(x, range(x.shape[axis] - 1), axis)
        x = function("not_equal" if x.dtype is DType.BOOL else "subtract", later, earlier)
    return x


@operation
def trapezoid(y: Symbol, x: Symbol | None = None, dx: float = 1.0, axis: int = -1) -> Symbol:
    heights = moveaxis(y.float(), y.axis(axis), -1)
    widths = dx if x is None else diff(x if x.rank == 1 else moveaxis(x, axis, -1))
    return reduce("sum", (heights[..., 1:] + heights[..., :-1]) * widths, -1) * 0.5


def ascending(x: Symbol, axis: int | None) -> list[Symbol]:
    """The sorted values and their positions. Of equal values the first stays first."""
    x, axis = _along(x, axis)
    moved = moveaxis(x if x.dtype.bits > 16 else x.astype(DType.INT32), axis, -1)
    values, positions = symbols.top_k(moved * -1, x.shape[axis])
    return [moveaxis((values * -1).astype(x.dtype), -1, axis), moveaxis(positions, -1, axis)]


def _as_rows(x: Symbol, axis: Any, keepdims: bool) -> tuple[Symbol, list[int]]:
    """A row for each cell of a reduction's result, and the shape of that."""
    axes = sorted(map(x.axis, range(x.rank) if axis is None else listed(axis)))
    kept = [1 if one in axes else size for one, size in enumerate(x.shape) if keepdims or one not in axes]
    count = prod(x.shape[one] for one in axes)
    return moveaxis(x.float(), axes, range(-len(axes), 0)).reshape(-1, count), kept


@operation
def quantile(x: Symbol, q: Any, axis: Any = None, method: str = "linear", keepdims: bool = False) -> Symbol:
    rows, kept = _as_rows(x, axis, keepdims)
    ordered = ascending(rows, 1)[0]
    places = np.quantile(np.arange(rows.shape[1]), np.asarray(q, np.float32).astype(float), method=method)  # type: ignore[call-overload]
    y = take(ordered, np.floor(places), 1)
    if np.any(share := places % 1):
        y = y * (1 - share) + take(ordered, np.ceil(places), 1) * share
    return (moveaxis(y, 1, 0) if y.rank > 1 else y).reshape(*np.shape(q), *kept)


@operation
def nanquantile(x: Symbol, q: float, axis: Any = None, method: str = "linear", keepdims: bool = False) -> Symbol:
    require("method", method, "linear")
    require("the rank of q", np.ndim(q), 0)
    rows, kept = _as_rows(x, axis, keepdims)
    missing = isnan(rows)
    present = reduce("sum", 1.0 - missing, 1, True)
    shares = function("maximum", 1 - absolute((present - 1) * q - np.arange(rows.shape[1])), 0)
    total = reduce("sum", ascending(where(missing, LARGEST, rows), 1)[0] * shares, 1, True)
    return (total + 0 / present).reshape(*kept)  # NaN where all are


def _without_nan(compute: Callable[..., Symbol], neutral: float, if_all: Any = None) -> Callable[..., Symbol]:
    """`if_all` is the result where every value is NaN."""

    def skipping(x: Symbol, axis: Any = None, keepdims: bool = False) -> Symbol:
        if not x.is_float:
            return compute(x, axis, keepdims)
        missing = isnan(x)
        y = compute(where(missing, neutral, x), axis, keepdims)
        if if_all is None:
            return y
        empty = reduce("all", missing, axis, keepdims)
        return y + 0 / (1.0 - empty) if if_all is nan else where(empty, if_all, y)  # a file holds no NaN

    return skipping


@operation
def nanmean(x: Symbol, axis: Any = None, keepdims: bool = False) -> Symbol:
    missing = isnan(x)
    return reduce("sum", where(missing, 0.0, x), axis, keepdims) / reduce("sum", 1.0 - missing, axis, keepdims)


@operation
def nanvar(x: Symbol, axis: Any = None, keepdims: bool = False) -> Symbol:
    return nanmean((x - nanmean(x, axis, True)) ** 2, axis, keepdims)


for _kind in ("mean", "sum", "any", "all"):
    register(_kind, partial(plain, _kind))
for _kind, _neutral in (("max", -inf), ("min", inf)):
    register(f"{_kind} a{_kind}", partial(_extreme, _kind))
    register(f"arg{_kind}", partial(_position, _kind))
    register(f"nan{_kind}", _without_nan(partial(plain, _kind), _neutral, nan))
    register(f"nanarg{_kind}", _without_nan(partial(_position, _kind), _neutral, -1))
register_all(
    {
        "std": lambda x, axis=None, keepdims=False: sqrt(var(x, axis, keepdims)),
        "moments": lambda x, axes, keepdims=False, synchronized=False: [
            reduce("mean", x, axes, keepdims),
            var(x, axes, keepdims),
        ],
        "ptp": lambda x, axis=None, keepdims=False: reduce("max", x, axis, keepdims) - reduce("min", x, axis, keepdims),
        "count_nonzero": lambda x, axis=None: reduce("sum", typed(x, "bool"), axis),
        "allclose": lambda x, y, rtol=1e-5, atol=1e-8, equal_nan=False: reduce(
            "all", isclose(x, y, rtol, atol, equal_nan)
        ),
        "top_k": lambda x, k, sorted=True, is_stable=True: symbols.top_k(x, k),  # sorted is one of the allowed orders
        "sort": lambda x, axis=-1: ascending(x, axis)[0],
        "argsort": lambda x, axis=-1: ascending(x, axis)[1],
        "argpartition": lambda x, kth, axis=-1: ascending(x, axis)[1],  # sorted is one of the allowed orders
        "median": lambda x, axis=None, keepdims=False: quantile(x, 0.5, axis, "linear", keepdims),
        "percentile": lambda x, q, axis=None, method="linear", keepdims=False: quantile(
            x, np.asarray(q) / 100, axis, method, keepdims
        ),
        "nanmedian": lambda x, axis=None, keepdims=False: nanquantile(x, 0.5, axis, "linear", keepdims),
        "nanpercentile": lambda x, q, axis=None, method="linear", keepdims=False: nanquantile(
            x, np.asarray(q) / 100, axis, method, keepdims
        ),
        "nansum": _without_nan(partial(plain, "sum"), 0),
        "nanprod": _without_nan(prod_, 1),
        "nanstd": lambda x, axis=None, keepdims=False: sqrt(nanvar(x, axis, keepdims)),
        "nancumsum": lambda x, axis=None, dtype=None: cumsum(where(isnan(x), 0, x), axis, dtype),
        "nancumprod": lambda x, axis=None, dtype=None: cumprod(where(isnan(x), 1, x), axis, dtype),
    }
)
