"""Operations that count values, where an argument fixes the size of the result."""

from typing import Any

import numpy as np

from nnexport.errors import NotSupportedError, warn
from nnexport.formats.keras import symbols
from nnexport.formats.keras.converters.operations.indexing import one_hot
from nnexport.formats.keras.converters.operations.reductions import ascending
from nnexport.formats.keras.converters.operations.table import operation, require
from nnexport.formats.keras.symbols import Symbol, function, reduce, where

_OPEN_SIZE = "the size of its result depends on the values"


@operation
def bincount(x: Symbol, weights: Any = None, minlength: int = 0) -> Symbol:
    if not minlength:
        raise NotSupportedError(_OPEN_SIZE, fix="give a minlength above the greatest value")
    warn(f"'{x.call.name}' counts only values below minlength={minlength}, where Keras would lengthen its result")
    hot = one_hot(x, minlength, -1, "int32")
    return reduce("sum", hot if weights is None else hot * Symbol.of(weights).expanded(-1), -2)


@operation
def unique(
    x: Symbol,
    sorted: bool = True,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    size: int | None = None,
    fill_value: Any = None,
) -> list[Symbol]:
    """The places that are left over are filled as on the TensorFlow backend."""
    if size is None:
        raise NotSupportedError(_OPEN_SIZE, fix="give it a size")
    require("sorted", sorted, True)
    values, positions = ascending(x, None)
    is_first = function("not_equal", values, symbols.take(values, np.arange(x.size) - 1, 0)) | (np.arange(x.size) == 0)
    groups = symbols.cumsum(is_first, 0) - 1
    belongs = one_hot(groups, size, 0, "int32")
    counts, firsts = reduce("sum", belongs, 1), symbols.arg_extreme("max", belongs, 1)
    extras = [
        (return_index, where(counts > 0, symbols.gather(positions, firsts, 0), 1)),
        (return_inverse, symbols.gather(groups, ascending(positions, 0)[1], 0).reshape(*x.shape)),
        (return_counts, counts),
    ]
    distinct = where(counts > 0, symbols.gather(values, firsts, 0), Symbol.of(fill_value or 0).astype(x.dtype))
    return [distinct, *(y for is_wanted, y in extras if is_wanted)]
