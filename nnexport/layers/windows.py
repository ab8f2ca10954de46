"""What convolution and pooling share: padding, and the view of any input as a channels-last image."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from nnexport import limits, ops
from nnexport.errors import ShapeError
from nnexport.graph import Shape, Tensor
from nnexport.layers.keys import show_shape
from nnexport.lowering import Builder, Value
from nnexport.properties import POSITIVE, UNSIGNED, Property, list_of, pair_of

Pair = tuple[int, int]
Padding = str | tuple[int, ...]

PAIR = pair_of(POSITIVE)
_AMOUNTS = list_of(UNSIGNED)


def _padding(words: tuple[str, ...], counts: tuple[int, ...], numbers: str) -> Property[Padding]:
    return Property[Padding](
        f"{', '.join(words)}, or amounts as {numbers}",
        lambda text: text.lower() if text.lower() in words else _AMOUNTS.read(text),
        lambda padding: isinstance(padding, str) or len(padding) in counts,
        type_name="padding",
    )


Padding2D = Annotated[
    Padding,
    _padding(("valid", "same"), (1, 2, 4), "all or vertical,horizontal or top,bottom,left,right"),
    "Cells added around the input",
]
Padding1D = Annotated[
    Padding, _padding(("valid", "same", "causal"), (1, 2), "both or left,right"), "Cells added around the input"
]
Stride2D = Annotated[Pair, PAIR, "Step in height and width"]
Stride1D = Annotated[int, POSITIVE, "Step along the sequence"]


class Slide(NamedTuple):
    """A window's way along one axis."""

    size: int
    window: int  # with any dilation
    stride: int
    before: int = 0
    after: int = 0

    @property
    def steps(self) -> int:
        return (self.before + self.size + self.after - self.window) // self.stride + 1

    @property
    def reached(self) -> Pair:
        """The padding that some window really covers."""
        return self.before, max(0, (self.steps - 1) * self.stride + self.window - self.before - self.size)

    def equals(self, padding: ops.Padding) -> bool:
        before, after = padding.amounts(self.size, self.window, self.stride)
        return (self.before, self.steps) == (before, self._replace(before=before, after=after).steps)


def slides(image: Tensor, window: Pair, stride: Pair, padding: Padding) -> list[Slide]:
    """The two axes of a channels-last image, with the padding in numbers."""
    for number in (*window, *stride):
        limits.TENSOR_ELEMENTS.check(number)  # the file holds them as int32
    axes = [Slide(*values) for values in zip(image.shape[1:3], window, stride)]
    if padding == "valid":
        return axes
    if isinstance(padding, str):
        amounts = [ops.Padding.SAME.amounts(*axis[:3]) for axis in axes]
        amounts = [(sum(both), 0) for both in amounts] if padding == "causal" else amounts
    else:
        top, bottom, left, right = np.repeat(padding, 4 // len(padding)).tolist()
        amounts = [(top, bottom), (left, right)]
    return [axis._replace(before=before, after=after) for axis, (before, after) in zip(axes, amounts)]


def along_width(padding: Padding) -> Padding:
    """The 2-D form of a 1-D padding."""
    return padding if isinstance(padding, str) else (0, 0, padding[0], padding[-1])


def require_fit(axes: Sequence[Slide], key: str) -> None:
    if any(axis.steps < 1 for axis in axes):
        window, size = "x".join(str(axis.window) for axis in axes), "x".join(str(axis.size) for axis in axes)
        raise ShapeError(
            f"{key} covers {window}, which does not fit an input of {size}", fix=f"use padding=same or a smaller {key}"
        )
    limits.TENSOR_ELEMENTS.check((axes[0].size + sum(axes[0].reached)) * (axes[1].size + sum(axes[1].reached)))


def built_in_padding(axes: Sequence[Slide]) -> ops.Padding | None:
    """The kernels' own padding mode that gives these windows, if there is one."""
    modes = (ops.Padding.VALID, ops.Padding.SAME)
    return next((mode for mode in modes if all(axis.equals(mode) for axis in axes)), None)


def zero_padded(build: Builder, image: Tensor, axes: Sequence[Slide]) -> Tensor:
    return build.add(ops.Pad(), image, [(0, 0), *(axis.reached for axis in axes), (0, 0)])


def channels_of(shape: Shape, data_format: str, dimensions: int) -> int:
    """Checks that `shape` is an image (2 dimensions) or a sequence (1), which NNTrainer holds as N:C:1:W."""
    one_row = dimensions == 1 and data_format == "channels_first" and len(shape) == 4 and shape[2] == 1
    if len(shape) != dimensions + 2 and not one_row:
        wanted = "an image of rank 4" if dimensions == 2 else "a sequence of rank 3, or channels:1:width"
        raise ShapeError(f"cannot take an input of {show_shape(shape)}", fix=f"give it {wanted}")
    return shape[1 if data_format == "channels_first" else -1]


def as_image(build: Builder, x: Value) -> Tensor:
    """The channels-last `x` at rank 4."""
    return build.reshape(x.tensor, (x.tensor.shape[0], *(1, *x.tensor.shape[1:])[-3:]))


def from_image(build: Builder, x: Value, image: Tensor) -> Value:
    """`image` at the rank and in the layout of `x`."""
    return x.holding(image if x.rank == 4 else build.reshape(image, (image.shape[0], *image.shape[2:])))
