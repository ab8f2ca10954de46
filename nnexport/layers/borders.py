"""Padding and cropping along any axes."""

from typing import Annotated, NamedTuple

from nnexport import limits, ops
from nnexport.errors import ShapeError
from nnexport.layers.base import Layer
from nnexport.layers.keys import show_shape
from nnexport.lowering import Builder, Value
from nnexport.properties import POSITIVE, UNSIGNED, choice, list_of

Before = Annotated[tuple[int, ...], list_of(UNSIGNED), "Cells at the start of each axis after the batch"]
After = Annotated[tuple[int, ...], list_of(UNSIGNED), "Cells at the end of each"]


def per_axis(x: Value, key: str, numbers: tuple[int, ...], for_batch: int = 0) -> list[int]:
    """One number for each of the user's axes after the batch, in the order in which `x` is stored."""
    if len(numbers) != x.rank - 1:
        raise ShapeError(f"{key} does not fit records of {show_shape(x.shape[1:])}", fix=f"give {x.rank - 1} numbers")
    limits.TENSOR_ELEMENTS.check(max(numbers, default=0))
    return [(for_batch, *numbers)[axis] for axis in x.axes]


class PadProps(NamedTuple):
    before: Before
    after: After
    mode: Annotated[str, choice("constant", "reflect", "symmetric"), "Zeros, or a mirror image"] = "constant"


class Pad(Layer[PadProps], type_name="pad", extension=True):
    """Adds cells around the input."""

    def lower(self, build: Builder, x: Value) -> Value:
        amounts = list(zip(per_axis(x, "before", self.props.before), per_axis(x, "after", self.props.after)))
        mode = self.props.mode
        if mode != "constant" and any(max(pair) > n - (mode == "reflect") for pair, n in zip(amounts, x.tensor.shape)):
            raise ShapeError(f"mode={mode} cannot add so much to {show_shape(x.shape[1:])}", fix="pad less")
        op = ops.Pad() if mode == "constant" else ops.MirrorPad(mode=int(mode == "symmetric"))
        return x.holding(build.add(op, x.tensor, amounts))


class CropProps(NamedTuple):
    before: Before
    after: After
    step: Annotated[tuple[int, ...] | None, list_of(POSITIVE), "Distance between the cells kept; 1 unless set"] = None


class Crop(Layer[CropProps], type_name="crop", extension=True):
    """Removes cells from around the input, and optionally from between those that are left."""

    takes_integers = True

    def lower(self, build: Builder, x: Value) -> Value:
        starts = per_axis(x, "before", self.props.before)
        ends = [size - cut for size, cut in zip(x.tensor.shape, per_axis(x, "after", self.props.after))]
        sizes = [end - start for start, end in zip(starts, ends)]
        if min(sizes) < 1:
            raise ShapeError(f"nothing is left of {show_shape(x.shape[1:])}", fix="crop less")
        if self.props.step and max(steps := per_axis(x, "step", self.props.step, for_batch=1)) > 1:
            return x.holding(build.add(ops.StridedSlice(), x.tensor, starts, ends, steps))
        return x.holding(build.add(ops.Slice(), x.tensor, starts, sizes))
