"""Operations that read an image between its cells."""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from math import prod
from operator import add, mul
from typing import Any

import numpy as np

from nnexport.formats.keras import symbols
from nnexport.formats.keras.converters.operations.elementwise import absolute, clip
from nnexport.formats.keras.converters.operations.images import on_images
from nnexport.formats.keras.converters.operations.linear_systems import solve
from nnexport.formats.keras.converters.operations.table import operation, require
from nnexport.formats.keras.symbols import Symbol, function
from nnexport.graph import DType

# In cells. Without it, rounding would decide whether a box that ends on the edge has left the image.
_EDGE_SLACK = 1e-4


def _inside(index: Symbol, size: int, fill_mode: str) -> Symbol:
    if fill_mode == "wrap":
        return index % size
    if fill_mode == "mirror" and size > 1:  # about the outer cells
        return absolute((index + (size - 1)) % (2 * size - 2) - (size - 1))
    if fill_mode == "reflect":  # about their outer edges
        return function("minimum", index % (2 * size), (-1 - index) % (2 * size))
    return clip(index, 0, size - 1)


def _sampled(
    cells: Symbol, sizes: Sequence[int], places: Sequence[Symbol], is_linear: bool, fill_mode: str, fill_value: float
) -> Symbol:
    """`cells` is (rows, cells of a grid of `sizes`, channels), and `places` is (rows, count) for each axis."""
    neighbours = []
    for axis, (place, size) in enumerate(zip(places, sizes, strict=True)):
        # Unlike FLOOR, this stays in step with `share` once quantized. A share of 1 at a negative cell does no harm.
        whole = place.astype(DType.INT32) - (place < 0) if is_linear else function("round", place).astype(DType.INT32)
        share = place - whole
        pairs = [(whole, 1 - share), (whole + 1, share)] if is_linear else [(whole, Symbol.of(np.ones(place.shape)))]
        if fill_mode == "constant":
            pairs = [(index, weight * ((index >= 0) & (index < size))) for index, weight in pairs]
        neighbours.append(
            [(_inside(index, size, fill_mode) * prod(sizes[axis + 1 :]), weight) for index, weight in pairs]
        )
    terms, filled = [], fill_mode == "constant" and fill_value
    for corner in product(*neighbours):
        offsets, weights = zip(*corner)
        index = reduce(add, offsets)
        found = symbols.gather(cells, index, 1, 1) if index.value is None else symbols.take(cells, index.value[0], 1)
        terms.append((found - fill_value if filled else found) * reduce(mul, weights).expanded(-1))
    y: Symbol = reduce(add, terms)
    return y + fill_value if filled else y


@operation
def map_coordinates(x: Symbol, y: Symbol, order: int, fill_mode: str = "constant", fill_value: float = 0) -> Symbol:
    require("order", order, 0, 1)
    require("dtype", str(x.dtype), "float32")
    places = [y[axis].float().reshape(1, -1) for axis in range(x.rank)]
    return _sampled(x.flat().reshape(1, -1, 1), x.shape, places, bool(order), fill_mode, fill_value).reshape(
        *y.shape[1:]
    )


@operation
def affine_transform(
    x: Symbol,
    y: Symbol,
    interpolation: str = "bilinear",
    fill_mode: str = "constant",
    fill_value: float = 0,
    data_format: Any = None,
) -> Symbol:
    """Keras's backends disagree on the other ways to fill."""
    require("interpolation", interpolation, "bilinear", "nearest")
    require("fill_mode", fill_mode, "constant", "nearest")
    require("dtype", str(x.dtype), "float32")
    is_linear = interpolation == "bilinear"

    def compute(images: Symbol) -> Symbol:
        rows, height, width, channels = images.shape
        down, across = np.indices((height, width)).reshape(2, -1)
        matrix = symbols.concatenate([y.reshape(-1, 8), np.ones((y.size // 8, 1))], 1).reshape(-1, 3, 3)
        moved = symbols.matmul(matrix, np.stack([across, down, np.ones_like(down)]))
        places = [moved[:, axis] / moved[:, 2] for axis in (1, 0)]
        if not is_linear:  # half way between two cells, TensorFlow and JAX round away from zero
            places = [function("floor", absolute(place) + 0.5) * function("sign", place) for place in places]
        cells = images.reshape(rows, -1, channels)
        return _sampled(cells, (height, width), places, is_linear, fill_mode, fill_value).reshape(*images.shape)

    return on_images(compute, x, data_format)


def crop_and_resize(
    x: Symbol, y: Symbol, box_indices: Any, crop_size: list[int], method: str, extrapolation_value: float
) -> Symbol:
    """TensorFlow's. Each row of `y` is a box's top, left, bottom and right, where 0 and 1 are the outer cells."""
    images, *sizes, channels = x.shape
    require("the number of images", images, 1)  # so every box index is 0
    shape, places, is_inside = (y.shape[0], *crop_size), [], Symbol.of(True)
    for axis, (size, count) in enumerate(zip(sizes, crop_size)):
        first, last = (y[:, at : at + 1] * (size - 1) for at in (axis, axis + 2))
        line = first + (last - first) * (1 / (count - 1)) * np.arange(count) if count > 1 else (first + last) * 0.5
        line = line.expanded(2 - axis)
        is_inside &= (line > -_EDGE_SLACK) & (line < size - 1 + _EDGE_SLACK)
        line = line if method == "bilinear" else function("floor", line + 0.5)
        places.append(symbols.broadcast_to(line, shape).reshape(1, -1))
    found = _sampled(x.float().reshape(1, -1, channels), sizes, places, method == "bilinear", "nearest", 0)
    return symbols.where(is_inside.expanded(-1), found.reshape(*shape, channels), extrapolation_value)


@operation
def perspective_transform(
    x: Symbol,
    start_points: Any,
    end_points: Any,
    interpolation: str = "bilinear",
    fill_value: float = 0,
    data_format: Any = None,
) -> Symbol:
    """Each of the four pairs of points gives two linear equations in the eight numbers of the transform."""
    start, end = (Symbol.of(points).float().reshape(-1, 4, 2) for points in (start_points, end_points))
    place, zeros = symbols.concatenate([end, np.ones((end.shape[0], 4, 1))], 2), np.zeros((end.shape[0], 4, 3))
    across = symbols.concatenate([place, zeros, start[..., :1] * end * -1], 2)
    down = symbols.concatenate([zeros, place, start[..., 1:] * end * -1], 2)
    transform = solve(symbols.concatenate([across, down], 1), symbols.transpose(start, (0, 2, 1)).reshape(-1, 8, 1))
    return affine_transform(x, transform, interpolation, "constant", fill_value, data_format)
