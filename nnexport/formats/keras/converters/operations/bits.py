"""Operations on the bits of numbers, as arithmetic."""

from functools import partial
from typing import Any

import numpy as np

from nnexport.formats.keras.converters.operations.elementwise import LARGEST, absolute, clip, maximum
from nnexport.formats.keras.converters.operations.table import operation, register, typed
from nnexport.formats.keras.settings import unsupported
from nnexport.formats.keras.symbols import Symbol, function, promoted, reduce, where
from nnexport.graph import DType

_BYTES = {"int8": 1, "uint8": 1, "int16": 2, "int32": 4}


def _bitwise(combine: Any, x: Symbol, y: Symbol) -> Symbol:
    """Bit by bit, along a new axis."""
    x, y = promoted(x, y)
    if x.dtype is DType.INT64:
        raise unsupported("dtype", x.dtype, "use int32")
    places = 2 ** np.arange(31)
    wide = [one.astype(DType.INT32) for one in (x, y)]
    bits = combine(*(one.reshape(*one.shape, 1) // places % 2 for one in wide))
    signs: Symbol = combine(*((one < 0).astype(DType.INT32) for one in wide))
    return (reduce("sum", bits * places, -1) + signs * -(2**31)).astype(x.dtype)


register("bitwise_and", partial(_bitwise, lambda a, b: a * b))
register("bitwise_or", partial(_bitwise, maximum))
register("bitwise_xor", partial(_bitwise, lambda a, b: (a + b) % 2))


@operation
def view(x: Symbol, dtype: str | None = None) -> Symbol:
    """Between integers, whose lowest byte comes first."""
    if dtype in (None, str(x.dtype)):
        return x
    if str(x.dtype) not in _BYTES or dtype not in _BYTES:
        raise unsupported("dtype", f"{dtype} for {x.dtype}", f"view only one of {', '.join(_BYTES)} as another")
    old, new, wide = _BYTES[str(x.dtype)], _BYTES[dtype], x.astype(DType.INT32)
    if old != new:
        x.axis(-1)
        digits = 256 ** min(old, new)
        places = digits ** np.arange(max(old, new) // min(old, new))
        if old > new:
            wide = (wide.expanded(-1) // places).reshape(*x.shape[:-1], -1)
        else:  # the highest digit alone has a sign, so that nothing overflows
            signs = np.where(places == places[-1], digits // 2, 0)
            wide = reduce("sum", ((wide.reshape(*x.shape[:-1], -1, len(places)) + signs) % digits - signs) * places, -1)
    return typed(wide, dtype)


@operation
def nextafter(x: Symbol, y: Symbol) -> Symbol:
    """A step of just over half a unit in the last place rounds to the neighbour."""
    x, y = x.float(), y.float()
    way, finite = where(y > x, 1.0, -1.0), clip(x, -LARGEST, LARGEST)
    lift = where(absolute(x) < 1, 2.0**60, 1.0)  # or the step could be subnormal, which some kernels flush to zero
    stepped = (finite * lift + absolute(finite * lift) * (2.0**-24 + 2.0**-47) * way) / lift
    least = float(np.finfo(np.float32).smallest_subnormal)
    stepped = where(function("equal", x, 0), where(y > x, least, -least), stepped)
    return where(function("equal", x, y), y, where(absolute(x) > LARGEST, finite, stepped))
