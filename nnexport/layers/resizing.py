"""Resizing an image, and repeating cells along any axes."""

from math import prod
from typing import Annotated, NamedTuple

from nnexport import limits, ops
from nnexport.layers import windows
from nnexport.layers.base import Layer
from nnexport.layers.borders import per_axis
from nnexport.layers.keys import DataFormat
from nnexport.layers.windows import PAIR, Pair
from nnexport.lowering import Builder, Value
from nnexport.properties import POSITIVE, choice, list_of


class ResizingProps(NamedTuple):
    size: Annotated[Pair, PAIR, "Height and width of the result"]
    interpolation: Annotated[str, choice("bilinear", "nearest"), "Both sample at half-pixel centres"] = "bilinear"
    data_format: DataFormat = "channels_first"


class Resizing(Layer[ResizingProps], type_name="resizing", extension=True):
    """Scales an image to a fixed size, without antialiasing."""

    def lower(self, build: Builder, x: Value) -> Value:
        windows.channels_of(x.shape, self.props.data_format, 2)
        limits.TENSOR_ELEMENTS.check(prod(self.props.size))
        x = build.channels_last(x, self.props.data_format)
        resize = ops.ResizeBilinear if self.props.interpolation == "bilinear" else ops.ResizeNearestNeighbor
        return x.holding(build.add(resize(half_pixel_centers=True), x.tensor, list(self.props.size)))


class RepeatProps(NamedTuple):
    times: Annotated[tuple[int, ...], list_of(POSITIVE), "How often, for each axis after the batch"]


class Repeat(Layer[RepeatProps], type_name="repeat", extension=True):
    """Repeats each cell in place."""

    def lower(self, build: Builder, x: Value) -> Value:
        tensor, shape = x.tensor, list(x.tensor.shape)
        for axis, times in enumerate(per_axis(x, "times", self.props.times, for_batch=1)):
            if times > 1:  # as a resize, which more targets have than TILE
                limits.TENSOR_ELEMENTS.check(tensor.size * times)
                column = build.reshape(tensor, (shape[0], prod(shape[1 : axis + 1]), 1, prod(shape[axis + 1 :])))
                tensor = build.add(ops.ResizeNearestNeighbor(), column, [column.shape[1], times])
                shape[axis] *= times
        return x.holding(build.reshape(tensor, shape))
