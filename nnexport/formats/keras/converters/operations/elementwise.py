"""Arithmetic, comparisons, logic and casts."""

from functools import partial
from math import inf, log, pi
from typing import Any

import numpy as np

from nnexport.errors import NotSupportedError
from nnexport.formats.keras.converters.operations.table import operation, register, register_all, typed
from nnexport.formats.keras.settings import unsupported
from nnexport.formats.keras.symbols import Symbol, function, reduce, where
from nnexport.graph import DType
from nnexport.lowering.elementary import ELEMENTARY

LARGEST = float(np.finfo(np.float32).max)
_UNARY = "negative abs sqrt sin cos log exp floor ceil sign logical_not"
_BINARY = "add subtract multiply divide maximum minimum power floor_divide mod arctan2 logical_and logical_or"
_COMPARISONS = "equal not_equal less less_equal greater greater_equal"


def unary(name: str, x: Symbol) -> Symbol:
    return function(name, x)


def binary(name: str, x: Symbol, y: Symbol) -> Symbol:
    return function(name, x, y)


for _name in (*_UNARY.split(), *ELEMENTARY):
    register(_name, partial(unary, _name))
for _name in f"{_BINARY} {_COMPARISONS}".split():
    register(_name, partial(binary, _name))

absolute, exp, ln, sqrt = (partial(function, name) for name in ("abs", "exp", "log", "sqrt"))
maximum, minimum, logical_not = (partial(function, name) for name in ("maximum", "minimum", "logical_not"))


@operation
def isnan(x: Symbol) -> Symbol:
    return logical_not((x <= inf) if x.is_float else function("equal", x, x))


@operation
def isfinite(x: Symbol) -> Symbol:
    return absolute(x.float()) <= LARGEST


register_all(
    {
        "absolute": partial(unary, "abs"),
        "fabs": lambda x: absolute(x.float()),
        "square": lambda x: x**2 if x.is_float else x * x,
        "rsqrt": lambda x: x.float() ** -0.5,
        "reciprocal": lambda x: 1 / x,
        "cbrt": lambda x: function("sign", x) * absolute(x.float()) ** (1 / 3),
        "exp2": lambda x: exp(x * log(2)),
        "log2": lambda x: ln(x) * (1 / log(2)),
        "log10": lambda x: ln(x) * (1 / log(10)),
        "deg2rad": lambda x: x * (pi / 180),
        "rad2deg": lambda x: x * (180 / pi),
        "angle": lambda x: (x < 0) * pi,
        "sinc": lambda x: function("sin", angle := maximum(absolute(x * pi), 1e-20)) / angle,
        "signbit": lambda x: (x < 0) | (1 / x < 0),  # which finds minus zero
        "isinf": lambda x: absolute(x.float()) > LARGEST,
        "isposinf": lambda x: x > LARGEST,
        "isneginf": lambda x: x < -LARGEST,
        "isreal": lambda x: Symbol.of(np.ones(x.shape, bool)),
        "imag": lambda x: Symbol.of(np.zeros(x.shape)).astype(x.dtype),
        "copy real conjugate stop_gradient": lambda x: x,
        "bitwise_invert bitwise_not": lambda x: logical_not(x) if x.dtype is DType.BOOL else -1 - x,
        "true_divide": lambda x, y: x / y,
        "float_power": lambda x, y: x.float() ** y,
        "divide_no_nan": lambda x, y: where(zero := function("equal", y, 0), 0.0, x / where(zero, 1.0, y)),
        "fmod": lambda x, y: function("sign", x) * (absolute(x) % absolute(y)),
        "fmax": lambda x, y: where(isnan(y) | (x > y), x, y),
        "fmin": lambda x, y: where(isnan(y) | (x < y), x, y),
        "hypot": lambda x, y: sqrt(x.float() ** 2 + y.float() ** 2),
        "copysign": lambda x, y: absolute(x) * where((y < 0) | (1 / y < 0), -1.0, 1.0),
        "heaviside": lambda x, y: where(function("equal", x, 0), y.float(), x > 0),
        "ldexp": lambda x, y: x * 2.0**y,
        "logical_xor": lambda x, y: (x | y) & logical_not(x & y),
        "left_shift bitwise_left_shift": lambda x, y: x * 2**y,
        "right_shift bitwise_right_shift": lambda x, y: (x.astype(DType.INT32) // 2 ** y.astype(DType.INT32)).astype(
            x.dtype
        ),
    }
)


@operation
def logaddexp(x: Symbol, y: Symbol) -> Symbol:
    return maximum(x.float(), y) + function("log1p", exp(absolute(x.float() - y) * -1))


register("logaddexp2", lambda x, y: logaddexp(x * log(2), y * log(2)) * (1 / log(2)))


@operation
def lgamma(x: Symbol) -> Symbol:
    """Stirling's series, after four steps of the recurrence; and the reflection formula below one half."""
    z = maximum(x, 1.0 - x)
    far = z + 4
    series = (1 / 12 - 1 / (far * far * 360)) / far
    y = (far - 0.5) * ln(far) - far + log(2 * pi) / 2 + series - ln(z * (z + 1)) - ln((z + 2) * (z + 3))
    return where(x < 0.5, log(pi) - ln(absolute(function("sin", x * pi))) - y, y)


@operation
def i0(x: Symbol) -> Symbol:
    """The mean of exp(x cos t) over half a turn, which 32 points give exactly until float32 overflows."""
    return reduce("mean", exp(x.reshape(*x.shape, 1) * np.cos((np.arange(32) + 0.5) * pi / 32)), -1)


@operation
def round_(x: Symbol, decimals: int = 0) -> Symbol:
    return (
        (function("round", x * 10.0**decimals) / 10.0**decimals).astype(x.dtype) if decimals else function("round", x)
    )


@operation
def clip(x: Symbol, x_min: Any, x_max: Any) -> Symbol:
    if not isinstance(x_min, Symbol) and not isinstance(x_max, Symbol) and np.any(np.greater(x_min, x_max)):
        # Keras's backends disagree about the result.
        raise NotSupportedError("has a least value above the greatest", fix="swap x_min and x_max")
    if isinstance(x_min, Symbol) or isinstance(x_max, Symbol):  # as TensorFlow does, should they cross
        return maximum(minimum(x, x_max), x_min)
    return minimum(maximum(x, x_min).named("low"), x_max)


@operation
def where_(condition: Any, x: Symbol | None = None, y: Symbol | None = None) -> Symbol:
    if x is None or y is None:
        raise unsupported("x1", None, "give both choices, since TFLite needs a result of a fixed size")
    return where(condition, x, y)


@operation
def select(condlist: list[Any], choicelist: list[Any], default: Any = 0) -> Symbol:
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        default = where(condition, choice, default)
    return Symbol.of(default)


@operation
def isclose(x: Symbol, y: Symbol, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Symbol:
    same = function("equal", x, y)
    if x.is_float or y.is_float:
        same |= (absolute(x - y) <= absolute(y) * rtol + atol) & isfinite(y)
    return same | (isnan(x) & isnan(y)) if equal_nan else same


@operation
def nan_to_num(x: Symbol, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Symbol:
    if not x.is_float:
        return x
    y = where(x > LARGEST, LARGEST if posinf is None else posinf, where(isnan(x), nan, x))
    return where(x < -LARGEST, -LARGEST if neginf is None else neginf, y)


@operation
def cast(x: Symbol, dtype: Any = None) -> Symbol:
    return typed(x, dtype)


register("convert_to_tensor array", cast)


@operation
def saturate_cast(x: Symbol, dtype: str) -> Symbol:
    if "int" not in dtype or x.dtype is DType.BOOL:
        return typed(x, dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if x.is_float:  # in which the greatest int32 would round up
        return typed(clip(x, float(low), float(high - (high >> 24))), dtype)
    own = np.iinfo(x.dtype.numpy)
    return typed(clip(x, max(low, own.min), min(high, own.max)), dtype)


@operation
def full_like(x: Symbol, fill_value: Any, dtype: Any = None) -> Symbol:
    return typed(Symbol.of(np.broadcast_to(fill_value, x.shape)), dtype or str(x.dtype))


register("zeros_like empty_like", lambda x, dtype=None: full_like(x, 0, dtype))
register("ones_like", lambda x, dtype=None: full_like(x, 1, dtype))
