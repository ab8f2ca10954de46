"""The layers that make, combine and apply masks. `../masks.py` says what a mask is, and where it goes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnexport.formats.keras.call import Call, listed
from nnexport.formats.keras.converters.merges import with_constant
from nnexport.formats.keras.converters.table import converts, data_format
from nnexport.formats.keras.settings import unsupported
from nnexport.graph import DType
from nnexport.layers import Connection, Layer
from nnexport.layers.arithmetic import Addition, Divide, Multiply
from nnexport.layers.embedding import Embedding
from nnexport.layers.identity import Identity
from nnexport.layers.masks import StepMask
from nnexport.layers.merging import Maximum, Minimum, Reduction
from nnexport.layers.routing import Concat
from nnexport.layers.shape import Reshape

# From this release on, a merged step is real if it is in any input, where before it had to be in all.
_MERGES_KEEP_ANY = (3, 4)


@converts("Masking", reads="mask_value!")
def masking(call: Call) -> Connection:
    value = call.settings["mask_value"]
    if not isinstance(value, int | float):
        raise unsupported("mask_value", value, "use one number")
    mask = call.add(StepMask, call.x, part="mask", mask_value=float(value))
    y = call.add(Multiply, call.x, mask) if value else call.add(Identity, call.x)
    call.masks[y] = mask
    return y


def mask_of_indices(call: Call, rows: int) -> Connection:
    """For `mask_zero`. A look-up, like the embedding itself, so that the indices need no other integer op."""
    table = np.ones((rows, 1), np.float32)
    table[0] = 0
    weights = {"Embedding": table}
    mask = call.add(Embedding, call.x, part="mask", weights=weights, in_dim=rows, out_dim=1, keep_rank=False)
    call.masks.spelt[call.x] = mask
    return mask


def mask_of(call: Call, x: Connection, stated: Any = None) -> Connection | None:
    """The mask that the call states for its input `x`, or else the one that `x` carries."""
    return call.masks.get(x) if stated is None else as_mask(call, stated)


def as_mask(call: Call, stated: Any) -> Connection:
    return call.masks.spelt.get(stated) or as_flags(call, stated)


def key_masks(call: Call) -> list[Connection | None]:
    """For attention with heads. A value that stands in for the key does not lend it its mask."""
    return [mask_of(call, x, call.keywords.get(name)) for x, name in zip(call.args[1:], ("value_mask", "key_mask"))]


def query_and_value_masks(call: Call) -> list[Connection | None]:
    """For a layer that takes them in one list. Where that is given, a None in it means no mask."""
    if (stated := call.keywords.get("mask")) is None:
        return [call.masks.get(x) for x in call.inputs[:2]]
    return [None if mask is None else as_mask(call, mask) for mask in listed(stated)[:2]]


def as_flags(call: Call, mask: Any) -> Connection:
    """A tensor of truth values or numbers as 0 and 1, with one more axis of size 1."""
    if not isinstance(mask, Connection):
        raise unsupported("mask", "a constant", "give it as an input, or use use_causal_mask")
    column = call.add(Reshape, mask, part="mask", shape=(*call.shape(mask)[1:], 1))
    return column if call.port(mask).dtype is DType.BOOL else call.add(StepMask, column, part="flags")


def visible_keys(call: Call, query: Connection | None, keys: Sequence[Connection | None]) -> Connection | None:
    """For attention, (queries or 1, keys or 1): whether a query may see a key. The arguments are masks."""
    parts = [call.add(Reshape, mask, part="keys", shape=(1, -1)) for mask in dict.fromkeys(keys) if mask]
    if query:
        parts.append(call.add(Reshape, query, part="queries", shape=(-1, 1)))
    if (stated := call.keywords.get("attention_mask")) is not None:
        parts.append(call.add(Reshape, as_flags(call, stated), part="pairs", shape=call.shape(stated)[1:]))
    return _combined(call, Multiply, parts)


def masked_mean(call: Call, stated: Any) -> Connection:
    """GlobalAveragePooling1D over the real steps. With none it is zero, where Keras gives NaN."""
    mask, keepdims, axis = mask_of(call, call.x, stated), bool(call.settings.get("keepdims")), 1
    assert mask
    if data_format(call) == "channels_first":
        axis = 2
        mask = call.add(Reshape, mask, part="steps", shape=(1, -1))
    total, count = (
        call.add(Reduction, x, part=part, operation="sum", axis=[axis], keepdims=keepdims)
        for part, x in (("sum", call.add(Multiply, call.x, mask, part="masked")), ("count", mask))
    )
    return call.add(Divide, total, with_constant(call, count, "maximum", 1, part="divisor"))


def merged(call: Call, run: Callable[[], list[Connection]]) -> list[Connection]:
    """Convert a merging layer, some of whose inputs have masks."""
    inputs, kind, keeps_any = call.inputs, call.spec.kind, call.release >= _MERGES_KEEP_ANY
    masks = [call.masks.get(x) for x in inputs]
    rank = len(call.shape(inputs[0]))
    if kind == "Concatenate" and (axis := listed(call.settings.get("axis", -1))[0] % rank) < rank - 1:
        parts = [mask or _ones(call, x) for x, mask in zip(inputs, masks)]
        mask: Connection | None = call.add(Concat, *parts, part="mask", axis=axis)
    else:
        mask = None if keeps_any and None in masks else _combined(call, Maximum if keeps_any else Multiply, masks)
    # These three leave out an input where it is masked.
    if keeps_any and kind == "Multiply":
        factors = [_chosen(call, own, x, None) if own else x for x, own in zip(inputs, masks)]
        call.args = [[*factors, *filter(None, [mask])]]
    elif keeps_any and kind in ("Maximum", "Minimum") and len(inputs) > 1:
        call.args = [_filled_in(call, Maximum if kind == "Maximum" else Minimum, inputs, masks)]
    results = run()
    if mask:
        call.masks[results[0]] = mask
    return results


def _filled_in(
    call: Call, extreme: type[Layer[Any]], inputs: list[Connection], masks: list[Connection | None]
) -> list[Connection]:
    """Two operands with the extreme of all `inputs`. Where one is masked, it takes the value of the other."""
    pair, seen = inputs[:1], masks[0]
    for x, mask in zip(inputs[1:], masks[1:]):
        so_far = call.add(extreme, *pair, part="so_far") if len(pair) > 1 else pair[0]
        x = _chosen(call, mask, x, so_far) if mask else x
        pair = [_chosen(call, seen, so_far, x) if seen else so_far, x]
        seen = seen and mask and _combined(call, Maximum, [seen, mask])
    return pair


def _chosen(call: Call, mask: Connection, real: Connection, padding: Connection | None) -> Connection:
    """`real` for the real steps, and `padding`, or else 1, for the others."""
    others = with_constant(call, mask, "reverse_subtract", 1, part="skipped")
    if padding:
        others = call.add(Multiply, padding, others, part="padding")
    return call.add(Addition, call.add(Multiply, real, mask, part="real"), others, part="chosen", broadcast=True)


def _combined(call: Call, how: type[Layer[Any]], masks: Sequence[Connection | None]) -> Connection | None:
    """A product is their "and", and a maximum their "or"."""
    distinct = [mask for mask in dict.fromkeys(masks) if mask]
    return call.add(how, *distinct, part="mask") if len(distinct) > 1 else next(iter(distinct), None)


def _ones(call: Call, x: Connection) -> Connection:
    column = call.add(Reduction, x, part="steps", operation="max", axis=[-1], keepdims=True)
    return with_constant(call, with_constant(call, column, "multiply", 0, part="zeros"), "add", 1, part="ones")
