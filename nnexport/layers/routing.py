"""Layers that join, split or cut along an axis."""

from typing import Annotated, NamedTuple

from nnexport import limits, ops
from nnexport.errors import ShapeError
from nnexport.graph import DType
from nnexport.layers.base import MANY, Layer
from nnexport.layers.keys import AXIS, Print, show_shape
from nnexport.lowering import Builder, Value, sample_axis
from nnexport.properties import POSITIVE


class ConcatProps(NamedTuple):
    axis: Annotated[int | None, AXIS, "By default the last if the first input has several channels, else 1"] = None


class Concat(Layer[ConcatProps], type_name="concat"):
    """Joins its inputs along an axis."""

    arity = (1, MANY)
    takes_integers = True

    def lower(self, build: Builder, *inputs: Value) -> Value:
        first = inputs[0].shape
        default = -1 if first[1:2] > (1,) else 1
        axis = sample_axis(default if self.props.axis is None else self.props.axis, len(first))
        for shape in (x.shape for x in inputs):
            if len(shape) != len(first) or shape[:axis] + shape[axis + 1 :] != first[:axis] + first[axis + 1 :]:
                raise ShapeError(
                    f"cannot join {show_shape(first)} and {show_shape(shape)} along axis {axis}",
                    fix="set axis to the one axis in which they differ",
                )
        parts = build.align(*inputs)
        if len(parts) == 1:
            return parts[0]
        mixed = len({x.tensor.dtype for x in parts}) > 1
        tensors = [build.cast(x.tensor, DType.FLOAT32) if mixed else x.tensor for x in parts]
        return parts[0].holding(build.add(ops.Concatenation(axis=parts[0].stored_axis(axis)), *tensors))


class SplitProps(NamedTuple):
    axis: Annotated[int, AXIS, "The axis to split"]
    split_number: Annotated[int | None, POSITIVE, "The number of equal parts; by default the axis's length"] = None


class Split(Layer[SplitProps], type_name="split"):
    """Equal parts of its input, read as name(0), name(1) and so on."""

    takes_integers = True

    def lower(self, build: Builder, x: Value) -> list[Value]:
        axis = x.stored_axis(self.props.axis)
        length = x.tensor.shape[axis]
        count = self.props.split_number or length
        if length % count:
            raise ShapeError(f"split_number={count} does not divide an axis of {length}", fix="choose a divisor")
        limits.PARTS.check(count)
        if count == 1:
            return [x]
        return [x.holding(part) for part in build.add_many(ops.Split(num_splits=count), axis, x.tensor)]


class SliceProps(NamedTuple):
    start_index: Annotated[int, POSITIVE, "The first index kept, counted from 1"]
    end_index: Annotated[int, POSITIVE, "The first index left out, counted from 1"]
    axis: Annotated[int, AXIS, "The axis to cut"]
    print: Print = False


class Slice(Layer[SliceProps], type_name="slice"):
    """A range of indices along an axis."""

    takes_integers = True

    def lower(self, build: Builder, x: Value) -> Value:
        start, end, axis = self.props.start_index, self.props.end_index, x.stored_axis(self.props.axis)
        length = x.tensor.shape[axis]
        if not start < end <= length + 1:
            raise ShapeError(
                f"start_index={start} and end_index={end} do not lie in an axis of {length}",
                fix=f"keep start_index < end_index <= {length + 1}",
            )
        return x.holding(build.slice(x.tensor, axis, start - 1, end - start))
