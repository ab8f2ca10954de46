"""Pooling in three dimensions, and to a fixed size. Both work axis by axis, which gives the same maxima and means."""

from math import prod
from typing import Annotated, NamedTuple

from nnexport import limits, ops
from nnexport.errors import ShapeError
from nnexport.graph import Tensor
from nnexport.layers.base import Layer
from nnexport.layers.keys import DataFormat, show_shape
from nnexport.layers.pooling import Pooling2D, Pooling2DProps
from nnexport.lowering import Builder, Value
from nnexport.properties import POSITIVE, choice, list_of

Kind = Annotated[str, choice("max", "average"), "Padded cells never count"]
Sizes = Annotated[tuple[int, ...], list_of(POSITIVE)]


def _require_spatial(x: Value, *lists: tuple[int, ...]) -> None:
    if any(len(sizes) != x.rank - 2 for sizes in lists):
        raise ShapeError(f"cannot pool records of {show_shape(x.shape[1:])}", fix="give a size for each spatial axis")


def _as_column(build: Builder, x: Tensor, axis: int) -> Tensor:
    """An image whose height is `axis`."""
    return build.reshape(x, (prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 : -1]), x.shape[-1]))


def _from_column(build: Builder, column: Tensor, x: Tensor, axis: int) -> Tensor:
    return build.reshape(column, (*x.shape[:axis], column.shape[1], *x.shape[axis + 1 :]))


def _pool_column(build: Builder, column: Tensor, kind: str, size: int, stride: int, padding: str) -> Tensor:
    props = Pooling2DProps(kind, (size, 1), (stride, 1), padding, data_format="channels_last")
    return Pooling2D(props).lower(build, Value.of(column)).tensor


class Pooling3DProps(NamedTuple):
    pooling: Kind
    pool_size: Annotated[Sizes, "Depth, height and width of the window"]
    stride: Annotated[Sizes, "Step along each"] = (1, 1, 1)
    padding: Annotated[str, choice("valid", "same"), "Cells added around the input"] = "valid"
    data_format: DataFormat = "channels_first"


class Pooling3D(Layer[Pooling3DProps], type_name="pooling3d", extension=True):
    """The maximum or average of each window of a volume."""

    def lower(self, build: Builder, x: Value) -> Value:
        props = self.props
        _require_spatial(x, props.pool_size, props.stride)
        x = build.channels_last(x, props.data_format)
        y = x.tensor
        for axis, (size, stride) in enumerate(zip(props.pool_size, props.stride), start=1):
            if (size, stride) != (1, 1):
                column = _pool_column(build, _as_column(build, y, axis), props.pooling, size, stride, props.padding)
                y = _from_column(build, column, y, axis)
        return x.holding(y)


class AdaptivePoolingProps(NamedTuple):
    pooling: Kind
    output_size: Annotated[Sizes, "The result's size along each spatial axis"]
    data_format: DataFormat = "channels_first"


class AdaptivePooling(Layer[AdaptivePoolingProps], type_name="adaptive_pooling", extension=True):
    """Pools to a fixed size. Each window is an equal share of the axis, rounded outwards."""

    def lower(self, build: Builder, x: Value) -> Value:
        _require_spatial(x, self.props.output_size)
        x = build.channels_last(x, self.props.data_format)
        y = x.tensor
        for axis, count in enumerate(self.props.output_size, start=1):
            y = _from_column(build, self._pool(build, _as_column(build, y, axis), count), y, axis)
        return x.holding(y)

    def _pool(self, build: Builder, column: Tensor, count: int) -> Tensor:
        kind, length = self.props.pooling, column.shape[1]
        if length % count == 0:
            return _pool_column(build, column, kind, length // count, length // count, "valid")
        limits.PARTS.check(count)
        parts = []
        for index in range(count):
            start, end = index * length // count, -(-(index + 1) * length // count)
            parts.append(_pool_column(build, build.slice(column, 1, start, end - start), kind, end - start, 1, "valid"))
        return build.add(ops.Concatenation(axis=1), *parts)
