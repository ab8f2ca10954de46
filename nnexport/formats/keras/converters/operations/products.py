"""Matrix products and their kin."""

from string import ascii_letters
from typing import Any

import numpy as np

from nnexport.formats.keras import symbols
from nnexport.formats.keras.call import listed
from nnexport.formats.keras.converters.operations.elementwise import absolute, exp, ln, sqrt
from nnexport.formats.keras.converters.operations.indexing import diagonal
from nnexport.formats.keras.converters.operations.table import operation, register_all, require
from nnexport.formats.keras.symbols import Symbol, matmul, moveaxis, reduce, take


@operation
def einsum(*operands: Any, subscripts: str, optimize: Any = None) -> Symbol:
    return symbols.einsum(subscripts, *operands)


@operation
def tensordot(x: Symbol, y: Symbol, axes: Any = 2) -> Symbol:
    summed = (range(x.rank - axes, x.rank), range(axes)) if isinstance(axes, int) else map(listed, axes)
    left, right = list(ascii_letters[: x.rank]), list(ascii_letters[x.rank : x.rank + y.rank])
    for mine, theirs in zip(*summed, strict=True):
        right[theirs] = left[mine]
    kept = [letter for letter in left + right if (letter in left) != (letter in right)]
    return symbols.einsum(f"{''.join(left)},{''.join(right)}->{''.join(kept)}", x, y)


@operation
def kron(x: Symbol, y: Symbol) -> Symbol:
    rank = max(x.rank, y.rank)
    outer, inner = ((*(1,) * (rank - one.rank), *one.shape) for one in (x, y))
    blocks = x.reshape(*(n for size in outer for n in (size, 1))) * y.reshape(*(n for size in inner for n in (1, size)))
    if x.value is None and y.value is None:
        x.touch_batch()
    return blocks.reshape(*np.multiply(outer, inner).tolist())


@operation
def cross(x: Symbol, y: Symbol, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Symbol:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = moveaxis(x, x.axis(axisa), -1), moveaxis(y, y.axis(axisb), -1)
    require("length", (a.shape[-1], b.shape[-1]), (3, 3), (2, 2))
    if a.shape[-1] == 2:
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    after, before = [1, 2, 0], [2, 0, 1]
    return moveaxis(take(a, after, -1) * take(b, before, -1) - take(a, before, -1) * take(b, after, -1), -1, axisc)


@operation
def cdist(x: Symbol, y: Symbol) -> Symbol:
    gaps = x.float().expanded(x.axis(-2) + 1) - y.expanded(y.axis(-2))
    return sqrt(reduce("sum", gaps * gaps, -1))


@operation
def cov(x: Symbol) -> Symbol:
    centred = x - reduce("mean", x, -1, True)
    return tensordot(centred, centred, [-1, -1]) / (x.shape[-1] - 1)


@operation
def corrcoef(x: Symbol) -> Symbol:
    deviations = sqrt(diagonal(covariance := cov(x)))
    return covariance / deviations / deviations.expanded(1)


@operation
def correlate(x: Symbol, y: Symbol, mode: str = "valid") -> Symbol:
    require("mode", mode, "valid", "same", "full")
    windows = np.arange(x.size + y.size - 1)[:, None] + np.arange(y.size)
    shorter, longer = sorted([x.size, y.size])
    if mode == "valid":
        windows = windows[shorter - 1 : longer]
    elif mode == "same":
        windows = windows[(shorter - (x.size >= y.size)) // 2 :][:longer]
    return matmul(take(symbols.pad(x.float().flat(), [(y.size - 1,) * 2]), windows, 0), y.flat())


@operation
def vander(x: Symbol, N: int | None = None, increasing: bool = False) -> Symbol:
    powers = np.arange(x.shape[x.axis(0)] if N is None else N)
    return x.expanded(1) ** (powers if increasing else powers[::-1])


@operation
def linspace(x: Symbol, y: Symbol, num: int = 50, endpoint: bool = True, axis: int = 0) -> Symbol:
    shares = np.linspace(0, 1, num, endpoint)
    return moveaxis(x.expanded(-1) * (1 - shares) + y.expanded(-1) * shares, -1, axis)


@operation
def logspace(x: Symbol, y: Symbol, num: int = 50, endpoint: bool = True, base: float = 10, axis: int = 0) -> Symbol:
    return symbols.function("power", float(base), linspace(x, y, num, endpoint, axis))


@operation
def geomspace(x: Symbol, y: Symbol, num: int = 50, endpoint: bool = True, axis: int = 0) -> Symbol:
    require("axis", axis, 0)
    return exp(linspace(ln(absolute(x)), ln(absolute(y)), num, endpoint)) * symbols.function("sign", x)


register_all(
    {
        "matmul": lambda x, y: matmul(x, y),
        "dot": lambda x, y: tensordot(x, y, [-1, -min(y.rank, 2)]) if x.rank and y.rank else x * y,
        "inner": lambda x, y: tensordot(x, y, [-1, -1]) if x.rank and y.rank else x * y,
        "outer": lambda x, y: x.flat().expanded(1) * y.flat(),
        "vdot": lambda x, y: reduce("sum", x.flat() * y.flat()),
    }
)
