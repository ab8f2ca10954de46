"""Records stored as bare bytes, which have only their length to go by."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnexport.datasets.slots import Slot, Slots, unpacked
from nnexport.errors import DataError, listing
from nnexport.graph import Array


def slots_for_raw(slots: Slots, length: int) -> Slots:
    """The slots that suit records of `length` bytes, all inputs together."""
    whole = unpacked(slots)
    return whole if length not in _readings(slots) and length in _readings(whole) else slots


def decode_raw(slots: Sequence[Slot], length: int, read: Callable[[], bytes]) -> list[Array]:
    """The inputs that lie end to end in `length` bytes, which are read only if that is the right number."""
    readings = _readings(slots)
    if length not in readings:
        needed = next(iter(readings))
        pixels = length == sum(slot.size for slot in slots) and not any(slot.whole_numbers for slot in slots)
        described = listing(f"{slot} ({slot.tensor.dtype} {list(slot.shape)})" for slot in slots)
        raise DataError(
            f"has {length:,} bytes, but {needed:,} are needed for {described}",
            fix="for 8-bit pixels, say how to scale them with --preprocess" if pixels else "store exactly those values",
        )
    data, start, arrays = read(), 0, []
    for slot, dtype in zip(slots, readings[length]):
        values = np.frombuffer(data, dtype, slot.size, start).reshape(slot.shape)
        start += values.nbytes
        quantized = slot.tensor.quantization if slot.steps is None and dtype.kind != "f" else None
        arrays.append(quantized.dequantize(values) if quantized else values)
    return arrays


def _readings(slots: Sequence[Slot]) -> dict[int, list[np.dtype[Any]]]:
    """The element types that each valid length stands for: the model's own, real values, or pixels to preprocess."""
    own = [slot.tensor.dtype.numpy for slot in slots]
    pixels = [dtype if slot.steps is None else np.dtype(np.uint8) for slot, dtype in zip(slots, own)]
    forms = (own, [slot.dtype for slot in slots], pixels)
    return {sum(slot.size * dtype.itemsize for slot, dtype in zip(slots, form)): form for form in forms}
