"""A small numpy whose functions add layers, in which the converters of operations are written.

A `Symbol` has the shape that Keras would see at a batch size of 1. A layer must leave the batch axis alone, since its
size is the user's choice, so a function that works along axis 0 first puts a new axis of size 1 in front and takes it
away afterwards. The model then computes for each record what Keras computes for a batch of that record alone. That is
only done where a live Keras can show whether it matters; otherwise the function is refused.
"""

from nnexport.formats.keras.symbols.contraction import arg_extreme, cumsum, einsum, matmul, reduce, top_k
from nnexport.formats.keras.symbols.elementwise import activate, function, promoted, where
from nnexport.formats.keras.symbols.loops import loop, repeat
from nnexport.formats.keras.symbols.movement import (
    broadcast_to,
    concatenate,
    gather,
    index,
    moveaxis,
    pad,
    split,
    stack,
    take,
    tile,
    transpose,
)
from nnexport.formats.keras.symbols.symbol import Symbol, apply, finish

__all__ = [
    "Symbol",
    "activate",
    "apply",
    "arg_extreme",
    "broadcast_to",
    "concatenate",
    "cumsum",
    "einsum",
    "finish",
    "function",
    "gather",
    "index",
    "loop",
    "matmul",
    "moveaxis",
    "pad",
    "promoted",
    "reduce",
    "repeat",
    "split",
    "stack",
    "take",
    "tile",
    "top_k",
    "transpose",
    "where",
]
