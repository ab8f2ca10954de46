"""Factors of small matrices, and what follows from their singular values."""

from typing import Any

import numpy as np

from nnexport.formats.keras import symbols
from nnexport.formats.keras.call import Restriction
from nnexport.formats.keras.converters.operations.elementwise import absolute, maximum, sqrt
from nnexport.formats.keras.converters.operations.indexing import one_hot
from nnexport.formats.keras.converters.operations.linear_systems import rows_of
from nnexport.formats.keras.converters.operations.shapes import swapaxes
from nnexport.formats.keras.converters.operations.table import Restricted, operation
from nnexport.formats.keras.symbols import Symbol, matmul, reduce, take, where

_EPSILON = float(np.finfo(np.float32).eps)
_TINY = 1e-30  # keeps a divisor from being zero
# Over all pairs of rows. Jacobi's method converges quadratically, and 32 rows reach float32's precision in about 8.
_SWEEPS = 12

_VECTORS = Restriction(
    "singular vectors and eigenvectors are not supported, since their signs differ between Keras's backends",
    "use only the values, or pinv or lstsq",
)
_PIVOTS = Restriction("the pivots of lu_factor are not supported, since each backend has its own form", "use solve")


def _withheld(restriction: Restriction) -> Restricted:
    return Restricted(Symbol.of(0.0), restriction)


def _transposed(x: Symbol) -> Symbol:
    return swapaxes(x, -1, -2)


def _dots(x: Symbol, y: Symbol) -> Symbol:
    return reduce("sum", x * y, -1, True)


def _orthogonalized(x: Symbol, keeps_rotation: bool = False) -> tuple[Symbol, Symbol]:
    """One-sided Jacobi: rotates pairs of rows until all are orthogonal. Their lengths are then the singular values.

    `x` has no more rows than columns. Gives the lengths as a column, in any order, and the rows. With
    `keeps_rotation`, each is followed by that row of the whole rotation.
    """
    count, width = rows_of(x), x.shape[-1]
    largest = maximum(reduce("max", absolute(x), [-2, -1], True), _TINY)  # so that no square overflows
    rows = x / largest
    if keeps_rotation:
        rows = symbols.concatenate([rows, np.broadcast_to(np.eye(count), (*x.shape[:-1], count))], -1)
    half = (count + 1) // 2
    # A round-robin tournament: the upper half meets the lower, and then all but the first move on by one seat.
    ring, seats = np.r_[1:half, 2 * half - 1 : half - 1 : -1], np.arange(2 * half)
    seats[ring] = np.roll(ring, 1)

    def meet(_: Symbol, rows: Symbol) -> list[Symbol]:
        upper, lower = symbols.split(rows, 2, -2)
        p, q = upper[..., :width], lower[..., :width]
        gap, twice = _dots(q, q) - _dots(p, p), _dots(p, q) * 2
        tangent = where(gap < 0, -1.0, 1.0) * twice / maximum(_length(gap, twice) + absolute(gap), _TINY)
        turned = [y / sqrt(tangent * tangent + 1) for y in (upper - lower * tangent, lower + upper * tangent)]
        return [take(symbols.concatenate(turned, -2), seats, -2)]

    # After whole sweeps every row is back in its seat, and so is the row of zeros that makes their number even.
    even = symbols.pad(rows, [*[(0, 0)] * (x.rank - 2), (0, count % 2), (0, 0)])
    rows = symbols.repeat(_SWEEPS * len(ring), [even], meet)[0][..., :count, :]
    return sqrt(_dots(rows[..., :width], rows[..., :width])) * largest, rows


def _length(x: Symbol, y: Symbol) -> Symbol:
    """Of the vector (x, y), even where their squares would underflow."""
    larger = maximum(maximum(absolute(x), absolute(y)), _TINY)
    return sqrt((x / larger) ** 2 + (y / larger) ** 2) * larger


def singular_values(x: Symbol) -> Symbol:
    """In any order."""
    return _orthogonalized(x if x.shape[-2] <= x.shape[-1] else _transposed(x))[0].squeezed(-1)


def _falling(x: Symbol) -> Symbol:
    return symbols.top_k(x, x.shape[-1])[0]


@operation
def svd(x: Symbol, full_matrices: bool = True, compute_uv: bool = True) -> Symbol | list[Symbol | Restricted]:
    values = _falling(singular_values(x))
    return [_withheld(_VECTORS), values, _withheld(_VECTORS)] if compute_uv else values


@operation
def eigh(x: Symbol) -> list[Symbol | Restricted]:
    """A shift makes every eigenvalue positive, and so a singular value. Only the lower triangle counts."""
    count = rows_of(x)
    whole = x * np.tri(count) + _transposed(x * np.tri(count, k=-1))
    shift = reduce("max", reduce("sum", absolute(whole), -1, True), -2, True)
    values = singular_values(whole + shift * np.eye(count)) - shift.squeezed(-1)
    return [_falling(values * -1) * -1, _withheld(_VECTORS)]


@operation
def matrix_rank(x: Symbol, tol: Any = None) -> Symbol:
    values = singular_values(x)
    least = reduce("max", values, -1, True) * (_EPSILON * max(x.shape[-2:])) if tol is None else tol
    return reduce("sum", values > least, -1)


@operation
def pinv(x: Symbol, rcond: Any = None) -> Symbol:
    if x.shape[-2] > x.shape[-1]:
        return _transposed(pinv(_transposed(x), rcond))
    share = 10 * _EPSILON * x.shape[-1] if rcond is None else rcond
    if x.value is not None:
        return Symbol.of(np.linalg.pinv(x.value, share))
    values, rows = _orthogonalized(x, keeps_rotation=True)
    counts = values > reduce("max", values, -2, True) * share
    directions, rotation = rows[..., : x.shape[-1]], rows[..., x.shape[-1] :]
    directions /= maximum(sqrt(_dots(directions, directions)), _TINY)
    return matmul(_transposed(directions), rotation * where(counts, 1 / maximum(values, _TINY), 0))


@operation
def lstsq(x: Symbol, y: Symbol, rcond: float | None = None) -> Symbol:
    return matmul(pinv(x, _EPSILON * max(x.shape) if rcond is None else _EPSILON if rcond < 0 else rcond), y)


@operation
def qr(x: Symbol, mode: str = "reduced") -> list[Symbol]:
    """By Householder's reflections, with the signs of LAPACK and Eigen, on which Keras's backends rest."""
    count, width = rows_of(x), x.shape[-1]
    both = symbols.concatenate([x, np.broadcast_to(np.eye(count), (*x.shape[:-1], count))], -1)
    numbers = np.arange(count)[:, None]
    for step in range(min(count - 1, width)):
        head, tail = both[..., step : step + 1, step : step + 1], both[..., step : step + 1] * (numbers > step)
        below = reduce("sum", tail * tail, -2, True)
        lead = head + sqrt(head * head + below) * where(head < 0, -1.0, 1.0)
        normal = tail + lead * (numbers == step)
        factor = where(below > 0, 2 / maximum(below + lead * lead, _TINY), 0)  # a finished column is left alone
        both -= normal * factor * reduce("sum", normal * both, -2, True)
    kept = count if mode == "complete" else min(count, width)
    return [_transposed(both[..., :kept, width:]), both[..., :kept, :width] * np.triu(np.ones((kept, width)))]


@operation
def lu_factor(x: Symbol) -> list[Symbol | Restricted]:
    """With partial pivoting. Both factors are in one matrix, and the lower one lacks its diagonal of ones."""
    count, columns = rows_of(x), np.arange(x.shape[-1])
    numbers = np.arange(count)[:, None]
    for step in range(min(count - 1, len(columns))):
        sizes = (absolute(x[..., step : step + 1]) * (numbers >= step)) - (numbers < step)
        chosen = one_hot(symbols.arg_extreme("max", sizes, -2), count, -2)
        row = reduce("sum", x * chosen, -2, True)
        x = where(numbers == step, row, where(chosen, x[..., step : step + 1, :], x))
        pivot = row[..., step : step + 1]
        factors = x[..., step : step + 1] * (numbers > step) / (pivot + symbols.function("equal", pivot, 0))
        x = where((numbers > step) & (columns == step), factors, x - factors * (row * (columns > step)))
    return [x, _withheld(_PIVOTS)]
