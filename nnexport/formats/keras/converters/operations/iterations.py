"""`while_loop`, and functions that go round until they have their result."""

from typing import Any

import numpy as np

from nnexport.formats.keras import symbols
from nnexport.formats.keras.converters.operations.elementwise import absolute, exp, lgamma, ln, maximum, minimum, sqrt
from nnexport.formats.keras.converters.operations.table import operation
from nnexport.formats.keras.symbols import Symbol, where
from nnexport.formats.keras.symbols.loops import end_loop, start_loop

# From this order on, a normal curve is closer to gammainc than its series is in float32. At 2^24 that would never end.
_HIGH_ORDER = 100


@operation
def loop_start(x: Symbol, xs: list[Symbol]) -> list[Symbol]:
    """The tracer notes a `while_loop` as this, the operations of its condition and body, and `loop_end`."""
    carried, current = start_loop(x, xs)
    return carried + current


@operation
def loop_end(x: Symbol, carried: list[Symbol], xs: list[Symbol]) -> list[Symbol]:
    return end_loop(x, carried, xs)


def _of_one_shape(x: Symbol, y: Symbol) -> list[Symbol]:
    shape = np.broadcast_shapes(x.shape, y.shape)
    return [symbols.broadcast_to(one, shape) for one in symbols.promoted(x, y)]


@operation
def gcd(x: Symbol, y: Symbol) -> Symbol:
    """Euclid's algorithm."""
    return symbols.loop(
        _of_one_shape(absolute(x), absolute(y)),
        lambda _, b: b > 0,
        lambda a, b: [where(b > 0, b, a), a % maximum(b, 1)],
    )[0]


@operation
def lcm(x: Symbol, y: Symbol) -> Symbol:
    return absolute(x) * (absolute(y) // maximum(gcd(x, y), 1))


@operation
def gammainc(x: Symbol, y: Symbol) -> Symbol:
    """For high orders, Wilson and Hilferty's approximation: the cube root of a gamma variable is nearly normal."""
    order, end = _of_one_shape(x.float(), y.float())
    high = maximum(order, _HIGH_ORDER)
    deviation = ((end / high) ** (1 / 3) - 1 + 1 / (high * 9)) * sqrt(high * 4.5)
    normal = symbols.function("erf", deviation) * 0.5 + 0.5
    return where(order > _HIGH_ORDER, normal, _gamma_series(minimum(order, _HIGH_ORDER), end))


def _gamma_series(order: Symbol, end: Symbol) -> Symbol:
    """The sum of end^(order+n) exp(-end) / gamma(order+n+1) over n, until its terms no longer count."""
    # The result is 1 from there on, and the first term would underflow.
    end = minimum(end, order + sqrt(order) * 7 + 20)
    first = exp(order * ln(end) - end - lgamma(order + 1))

    def add_term(total: Symbol, term: Symbol, divisor: Symbol) -> list[Any]:
        following = term * end / divisor
        return [total + following, following, divisor + 1]

    return minimum(symbols.loop([first, first, order + 1], lambda total, term, _: term > total * 1e-8, add_term)[0], 1)
