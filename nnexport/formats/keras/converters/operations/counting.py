"""Operations that count values, where an argument fixes the size of the result."""

from typing import Any

import numpy as np

from nnexport.errors import NotSupportedError, warn
from nnexport.formats.keras import symbols
from nnexport.formats.keras.converters.operations.indexing import digitize, one_hot
from nnexport.formats.keras.converters.operations.reductions import ascending
from nnexport.formats.keras.converters.operations.table import operation, require, typed
from nnexport.formats.keras.symbols import Symbol, function, reduce, where

_OPEN_SIZE = "the size of its result depends on the values"


def encoded(x: Symbol, count: int, mode: str, weights: Symbol | None = None) -> Symbol:
    if mode == "one_hot":
        return one_hot(x.squeezed(-1) if x.rank > 1 and x.shape[-1] == 1 else x, count)
    hot = one_hot(x, count)
    return reduce(
        "max" if mode == "multi_hot" else "sum",
        hot if weights is None else hot * weights.expanded(-1),
        -2 if x.rank < 3 else 1,
    )


@operation
def discretization(
    x: Symbol,
    bin_boundaries: list[float] | None,
    num_bins: int | None = None,
    epsilon: float = 0.01,
    output_mode: str = "int",
    dtype: Any = None,
) -> Symbol:
    """A layer, which Keras 3 saves as it does an operation. `num_bins` and `epsilon` have served `adapt`."""
    if bin_boundaries is None:
        raise NotSupportedError("has no bin_boundaries", fix="give them, or call adapt")
    require("output_mode", output_mode, "int", "one_hot", "multi_hot", "count")
    bins = digitize(x, bin_boundaries)
    return bins if output_mode == "int" else typed(encoded(bins, len(bin_boundaries) + 1, output_mode), dtype)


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
