"""Loops. Each record goes round as often as it would alone."""

from collections.abc import Callable, Sequence
from typing import Any

from nnexport.errors import NotSupportedError
from nnexport.formats.keras.symbols.contraction import reduce
from nnexport.formats.keras.symbols.elementwise import widened
from nnexport.formats.keras.symbols.symbol import Symbol, apply_many
from nnexport.layers.loops import LoopEnd, LoopStart


def _carried(x: Symbol, tensor: Symbol) -> Symbol:
    """As the layers take it: a record of one of the kernels' own types."""
    return widened(x if x.shape[:1] == (1,) else x.reshape(1, -1)).beside(tensor)


def start_loop(tensor: Symbol, initial: Sequence[Symbol]) -> tuple[list[Symbol], list[Symbol]]:
    """What `end_loop` has to be given, and the values as the body sees them. `tensor` has the batch size."""
    if tensor.call.distributed:
        raise NotSupportedError("is a loop within TimeDistributed", fix="apply it to the whole sequence")
    carried = apply_many(LoopStart, *(_carried(x, tensor) for x in initial))
    return carried, [y.reshape(*x.shape).astype(x.dtype) for x, y in zip(initial, carried)]


def end_loop(condition: Symbol, carried: Sequence[Symbol], updated: Sequence[Symbol]) -> list[Symbol]:
    """The loop goes on while any cell of `condition` is true."""
    cells = condition.reshape(1, -1)
    goes_on = cells if cells.size == 1 else reduce("any", cells, 1)
    final = apply_many(LoopEnd, goes_on, *carried, *(_carried(x, condition) for x in updated))
    return [y.reshape(*x.shape).astype(x.dtype) for x, y in zip(updated, final)]


def loop(initial: Sequence[Any], condition: Callable[..., Symbol], body: Callable[..., list[Symbol]]) -> list[Symbol]:
    """`while any(condition(*values)): values = body(*values)`. Each value keeps its shape and type."""
    values = list(map(Symbol.of, initial))
    carried, current = start_loop(next((x for x in values if x.value is None), values[0]), values)
    return end_loop(condition(*current), carried, body(*current))


def repeat(steps: int, initial: Sequence[Any], body: Callable[..., list[Symbol]]) -> list[Symbol]:
    """`for step in range(steps): values = body(step, *values)`, where `step` has the shape (1,)."""
    return loop([[0], *initial], lambda step, *_: step < steps, lambda step, *xs: [step + 1, *body(step, *xs)])[1:]
