"""Operations that only move values."""

from math import prod
from typing import Any

from nnexport import limits
from nnexport.formats.keras.call import Call, listed, tensors
from nnexport.formats.keras.converters.operations.table import Result, mixes_records, operand, operation
from nnexport.formats.keras.settings import Settings, unsupported
from nnexport.layers import Connection
from nnexport.layers.borders import Crop, Pad
from nnexport.layers.routing import Concat, Split
from nnexport.layers.shape import Permute, Reshape
from nnexport.lowering import sample_axis


@operation("concatenate concat")
def _concatenate(call: Call, arguments: Settings) -> Result:
    return call.add(Concat, *tensors(arguments["x"]), axis=arguments.get("axis", 0))


def _expanded(call: Call, x: Connection, axis: int, part: str = "") -> Connection:
    shape = list(call.shape(x))
    shape.insert(sample_axis(axis, len(shape) + 1), 1)
    return call.add(Reshape, x, part=part, shape=shape[1:])


@operation("expanddims")
def _expand_dims(call: Call, arguments: Settings) -> Result:
    return _expanded(call, operand(arguments), arguments["axis"])


@operation("stack")
def _stack(call: Call, arguments: Settings) -> Result:
    axis = arguments.get("axis", 0)
    return call.add(Concat, *(_expanded(call, x, axis, "row") for x in tensors(arguments["x"])), axis=axis)


@operation("squeeze")
def _squeeze(call: Call, arguments: Settings) -> Result:
    if arguments.get("axis") is None:
        raise mixes_records()
    shape = call.shape(operand(arguments))
    axes = {sample_axis(axis, len(shape)) for axis in listed(arguments["axis"])}
    return call.add(
        Reshape, operand(arguments), shape=[size for axis, size in enumerate(shape) if axis and axis not in axes]
    )


@operation("reshape")
def _reshape(call: Call, arguments: Settings) -> Result:
    first, *rest = listed(arguments["newshape"])
    size = prod(call.shape(operand(arguments)))
    if not (first == call.batch or (first == -1 and prod(rest) == size)):
        raise mixes_records()
    return call.add(Reshape, operand(arguments), shape=rest)


@operation("transpose")
def _transpose(call: Call, arguments: Settings) -> Result:
    axes = arguments.get("axes")
    if not axes or axes[0] % len(axes):
        raise mixes_records()
    return call.add(Permute, operand(arguments), direction=[axis % len(axes) for axis in axes[1:]])


@operation("split")
def _split(call: Call, arguments: Settings) -> Result:
    count = arguments.get("indices_or_sections", arguments.get("num_or_size_splits"))
    if not isinstance(count, int):
        raise unsupported("sections", count, "split into equal parts, or use slices")
    limits.PARTS.check(count)
    name = call.add(Split, operand(arguments), axis=arguments.get("axis", 0), split_number=count).layer
    return [Connection(name, index) for index in range(count)]


@operation("pad", "x constant_values")
def _pad(call: Call, arguments: Settings) -> Result:
    arguments.one_of("constant_values", 0)
    before, after = zip(*arguments.get("pad_width", arguments.get("paddings")))
    if before[0] or after[0]:
        raise mixes_records()
    return call.add(Pad, operand(arguments), before=before[1:], after=after[1:], mode=arguments.get("mode"))


@operation("getitem", "x key")
def _get_item(call: Call, arguments: Settings) -> Result:
    x = operand(arguments)
    shape, key = call.shape(x), [_as_slice(item) for item in listed(arguments["key"])]
    at = key.index(...) if ... in key else len(key)
    key[at : at + 1] = [slice(None)] * (len(shape) - sum(item not in (None, ...) for item in key))
    if key[0] not in (slice(None), slice(0, None)):
        raise mixes_records()
    sizes, kept, result = iter(shape[1:]), list[tuple[int, int, int]](), []
    for item in key[1:]:
        if item is None:
            result.append(1)
            continue
        picked = range(size := next(sizes, 0))[item]
        if isinstance(picked, range):
            result.append(len(picked))
        else:
            picked = range(picked, picked + 1)
        if not picked:
            raise unsupported("index", item, "use a slice that is not empty")
        if picked.step < 0 and size > 1:
            x = _reversed(call, x, len(kept) + 1, size)
            picked = range(size - 1 - picked.start, size - 1 - picked.stop, -picked.step)
        kept.append((picked[0], size - picked[-1] - 1, abs(picked.step)))
    before, after, step = zip(*kept) if kept else (None, None, None)
    y = call.add(Crop, x, before=before, after=after, step=step) if kept else x
    return y if all(isinstance(item, slice) for item in key) else call.add(Reshape, y, part="axes", shape=result)


def _reversed(call: Call, x: Connection, axis: int, size: int) -> Connection:
    limits.PARTS.check(size)
    cells = call.add(Split, x, part="cells", axis=axis, split_number=size).layer
    return call.add(Concat, *(Connection(cells, index) for index in reversed(range(size))), part="reverse", axis=axis)


def _as_slice(item: Any) -> Any:
    if isinstance(item, list | Connection):
        raise unsupported("index", "a tensor")
    return slice(item["start"], item["stop"], item["step"]) if isinstance(item, dict) else item
