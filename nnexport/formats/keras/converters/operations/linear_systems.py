"""Determinants, inverses and factors of small matrices, by elimination that is written out step by step."""

from typing import Any

import numpy as np

from nnexport.formats.keras import symbols
from nnexport.formats.keras.converters.operations.elementwise import absolute, ln, sqrt
from nnexport.formats.keras.converters.operations.indexing import one_hot
from nnexport.formats.keras.converters.operations.shapes import swapaxes
from nnexport.formats.keras.converters.operations.table import operation, register_all
from nnexport.formats.keras.settings import unsupported
from nnexport.formats.keras.symbols import Symbol, function, matmul, reduce

_MOST_ROWS = 32  # each takes some 15 ops


def rows_of(x: Symbol) -> int:
    if (count := x.shape[x.axis(-2)]) > _MOST_ROWS:
        raise unsupported("rows", count, f"use a matrix of at most {_MOST_ROWS}")
    return count


def _eliminated(x: Symbol) -> tuple[Symbol, Symbol]:
    """Gauss and Jordan's method with partial pivoting. Rows are marked as used in place of being exchanged.

    Gives the reduced rows in order, and the pivots, signed so that their product is the determinant.
    """
    unused: Any = np.ones((rows_of(x), 1), np.float32)
    choices, pivots = [], []
    for step in range(len(unused)):
        column = x[..., step : step + 1]
        chosen = one_hot(symbols.arg_extreme("max", absolute(column) * unused + unused, -2), x.shape[-2], -2)
        row = reduce("sum", x * chosen, -2, True)
        pivot = row[..., step : step + 1]
        passed = reduce("sum", (1 - symbols.cumsum(chosen, -2)) * unused, -2, True)  # one exchange for each
        x = x - (column - chosen) * (row / (pivot + function("equal", pivot, 0)))
        unused = unused - chosen
        choices.append(chosen)
        pivots.append(pivot * (1 - passed % 2 * 2))
    return matmul(swapaxes(symbols.concatenate(choices, -1), -1, -2), x), symbols.concatenate(pivots, -1).squeezed(-2)


@operation
def solve(x: Symbol, y: Symbol) -> Symbol:
    if y.rank < x.rank and (y.value is None or y.rank == 1):
        return solve(x, y.expanded(-1)).squeezed(-1)
    if x.value is not None and y.value is not None:
        return Symbol.of(np.linalg.solve(x.value.astype(float), y.value))
    if x.value is not None:
        return matmul(np.linalg.inv(x.value), y)
    sides = symbols.broadcast_to(y, (*x.shape[:-1], y.shape[-1]))
    return _eliminated(symbols.concatenate([x, sides], -1))[0][..., x.shape[-1] :]


@operation
def inv(x: Symbol) -> Symbol:
    return solve(x, Symbol.of(np.broadcast_to(np.eye(x.shape[-1]), x.shape)))


@operation
def slogdet(x: Symbol) -> list[Symbol]:
    pivots = _eliminated(x)[1]
    return [reduce("prod", function("sign", pivots), -1), reduce("sum", ln(absolute(pivots)), -1)]


@operation
def cholesky(x: Symbol, upper: bool = False) -> Symbol:
    columns = []
    for step in range(count := rows_of(x)):
        below = (np.arange(count) >= step)[:, None]
        columns.append(x[..., step : step + 1] * below / sqrt(x[..., step : step + 1, step : step + 1]))
        x = x - columns[-1] * swapaxes(columns[-1], -1, -2)
    lower = symbols.concatenate(columns, -1)
    return swapaxes(lower, -1, -2) if upper else lower


def _triangle(x: Symbol, lower: bool) -> Symbol:
    ones = np.tri(x.shape[-1])
    return x * (ones if lower else ones.T)


@operation
def cholesky_inverse(x: Symbol, upper: bool = False) -> Symbol:
    factor = inv(_triangle(x, not upper))
    return matmul(factor, swapaxes(factor, -1, -2)) if upper else matmul(swapaxes(factor, -1, -2), factor)


@operation
def matrix_power(x: Symbol, n: int) -> Symbol:
    if n < 0:
        return matrix_power(inv(x), -n)
    if n < 2:
        return x if n else Symbol.of(np.broadcast_to(np.eye(x.shape[x.axis(-2)]), x.shape)).astype(x.dtype)
    half = matrix_power(matmul(x, x), n // 2)
    return matmul(half, x) if n % 2 else half


register_all(
    {
        "det": lambda x: reduce("prod", _eliminated(x)[1], -1),
        "logdet": lambda x: slogdet(x)[1],
        "solve_triangular": lambda x, y, lower=False: solve(_triangle(x, lower), y),
    }
)
