"""Connectionist temporal classification. The class `mask_index` is the blank, which stands between labels."""

from typing import Any

import numpy as np

from nnexport.formats.keras import symbols
from nnexport.formats.keras.call import Restriction, listed, mixes_records
from nnexport.formats.keras.converters.operations.activations import along_axes
from nnexport.formats.keras.converters.operations.indexing import get_item, one_hot
from nnexport.formats.keras.converters.operations.networks import HIDDEN
from nnexport.formats.keras.converters.operations.reductions import logsumexp
from nnexport.formats.keras.converters.operations.table import Restricted, operation, register
from nnexport.formats.keras.settings import unsupported
from nnexport.formats.keras.symbols import Symbol, function, reduce, where
from nnexport.graph import DType

_PATHS = Restriction("the labels of ctc_decode have the batch on axis 1", "take their [0] first", "paths.", True)


def _later(x: Symbol, steps: int, first: float) -> Symbol:
    return symbols.pad(x, [(0, 0), (steps, 0)], value=first)[:, : x.shape[1]]


def _blank(mask_index: int | None, classes: int) -> int:
    return range(classes)[-1 if mask_index is None else mask_index]


@operation
def ctc_decode(
    x: Symbol,
    sequence_lengths: Any,
    strategy: str = "greedy",
    beam_width: int = 100,
    top_paths: int = 1,
    merge_repeated: bool = True,
    mask_index: int | None = 0,
) -> list[Symbol | Restricted]:
    """The labels, filled up with -1, and the score. The greedy strategy has no use for `beam_width` and `top_paths`."""
    if strategy != "greedy":
        raise unsupported("strategy", strategy, "use greedy, or search the model's logits in your application")
    _, steps, classes = x.shape
    is_real = Symbol.of(sequence_lengths).reshape(-1, 1) > np.arange(steps)
    best = symbols.arg_extreme("max", x, 2)
    is_kept = is_real & function("not_equal", best, _blank(mask_index, classes))
    if merge_repeated:
        is_kept &= function("not_equal", best, _later(best, 1, -1))
    places = symbols.cumsum(is_kept, 1) * is_kept - 1
    labels = (reduce("sum", one_hot(places, steps, 1, "int32") * (best + 1).expanded(1), 2) - 1).reshape(1, -1, steps)
    score = reduce("sum", reduce("max", x, 2) * is_real, 1, True) * -1
    return [labels if x.call.draft.is_traced else Restricted(labels, _PATHS), score]


def _only_path(x: Restricted, key: Any) -> Symbol:
    first, *others = listed(key)
    if first not in (0, -1):
        raise mixes_records()
    return get_item(x.symbol.reshape(*x.symbol.shape[1:]), others or [...])


register("get_item", _only_path, _PATHS.prefix)
register("squeeze", lambda x, axis=None: _only_path(x, axis), _PATHS.prefix)


@operation
def ctc_loss(target: Any, output: Any, target_length: Any, output_length: Any, mask_index: int = 0) -> Symbol:
    """The forward algorithm, whose states are the labels with a blank before, between and after them."""
    labels, logits = Symbol.of(target).astype(DType.INT32), Symbol.of(output)
    (rows, steps, classes), states = logits.shape, np.arange(2 * labels.shape[1] + 1)
    spread = symbols.take(labels, np.maximum(states - 1, 0) // 2, 1)
    spelt = where(states % 2 == 1, spread, _blank(mask_index, classes))
    scores = symbols.matmul(along_axes("log_softmax", logits), one_hot(spelt, classes, 1))
    no_skip = function("equal", spelt, _later(spelt, 2, -1)) * HIDDEN  # over a label, or the blank between two alike
    length = Symbol.of(output_length).reshape(-1, 1)

    def advance(step: Symbol, paths: Symbol) -> list[Symbol]:
        ways = symbols.stack([paths, _later(paths, 1, HIDDEN), _later(paths, 2, HIDDEN) + no_skip], 2)
        now = symbols.gather(scores, symbols.broadcast_to(step, [rows]), 1, 1)
        return [where(step.reshape(1, 1) < length, logsumexp(ways, 2) + now, paths)]

    [paths] = symbols.repeat(steps, [scores[:, 0] * 0 + (states > 0) * HIDDEN], advance)
    gap = Symbol.of(target_length).reshape(-1, 1) * 2 - states
    return logsumexp(where((gap >= 0) & (gap <= 1), paths, HIDDEN), 1) * -1
