"""Resizing with any filter. Each axis is multiplied by a matrix, unless TFLite has an op for the filter.

Keras's backends weigh the cells alike, except that PyTorch has another cubic. These are TensorFlow's weights.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import pi
from typing import Any

import numpy as np

from nnexport import limits
from nnexport.formats.keras import symbols
from nnexport.formats.keras.converters.operations.elementwise import absolute, clip, exp, maximum, saturate_cast
from nnexport.formats.keras.converters.operations.images import on_images
from nnexport.formats.keras.converters.operations.networks import channels_last
from nnexport.formats.keras.converters.operations.table import operation, require
from nnexport.formats.keras.symbols import Symbol, function, moveaxis, reduce, take, where
from nnexport.layers.resizing import Resizing

Filter = Callable[[Symbol], Symbol]  # a cell's weight, from its distance to the place that is sampled

_CUBIC_TABLE = 1024  # TensorFlow's plain bicubic resize rounds each place to this many steps between two cells


def _cubic(b: float, c: float, d: Symbol) -> Symbol:
    """Mitchell and Netravali's family, of which Keys's filter has b=0 and c=1/2."""
    near = ((12 - 9 * b - 6 * c) * d + (12 * b + 6 * c - 18)) * d * d + (6 - 2 * b)
    far = (((-b - 6 * c) * d + (6 * b + 30 * c)) * d - (12 * b + 48 * c)) * d + (8 * b + 24 * c)
    return where(d < 1, near, where(d < 2, far, 0)) / 6


def _lanczos(radius: int, d: Symbol) -> Symbol:
    angle = maximum(d, 1e-6) * pi
    return where(d > radius, 0, function("sin", angle) * function("sin", angle / radius) * radius / (angle * angle))


_FILTERS: dict[str, Filter] = {
    "bilinear": lambda d: maximum(1 - d, 0),
    "bicubic": partial(_cubic, 0, 0.5),
    "lanczos3": partial(_lanczos, 3),
    "lanczos5": partial(_lanczos, 5),
    "mitchellcubic": partial(_cubic, 1 / 3, 1 / 3),
    "gaussian": lambda d: where(d < 1.5, exp(d * d * -2), 0),
}
_SYNONYMS = dict.fromkeys(("linear", "trilinear", "triangle"), "bilinear") | {"cubic": "bicubic", "tricubic": "bicubic"}


def _weights(size: int, places: Symbol, weigh: Filter, stretch: Any) -> Symbol:
    """The share of each of `size` old cells, by row, in each new one. Antialiasing stretches the filter."""
    limits.TABLE_ELEMENTS.check(size * places.size)
    weights = weigh(absolute(places - np.arange(size)[:, None]) / stretch)
    total = reduce("sum", weights, 0, True)
    counts = (places >= -0.5) & (places <= size - 0.5) & (absolute(total) > 1e-4)
    return where(counts, weights / where(counts, total, 1), 0)


def _mixed(x: Symbol, axis: int, weights: Symbol) -> Symbol:
    return moveaxis(symbols.matmul(moveaxis(x, x.axis(axis), -1), weights), -1, axis)


def _resizing_weights(size: int, new_size: int, method: str, antialias: bool) -> Symbol:
    step = size / new_size
    places = (np.arange(new_size) + 0.5) * step - 0.5
    if method == "area":  # the part of each old cell that the new one covers
        return _weights(size, Symbol.of(places), lambda d: clip((step + 1) / 2 - d, 0, min(step, 1)), 1)
    if method == "bicubic" and not antialias:
        places = np.rint(places * _CUBIC_TABLE) / _CUBIC_TABLE
    return _weights(size, Symbol.of(places), _FILTERS[method], max(step, 1) if antialias else 1)


def resized_from_corner(images: Symbol, size: Sequence[int], method: str, align_corners: bool) -> Symbol:
    """As in TensorFlow 1, where the first cells coincide, and with `align_corners` the last ones too."""
    require("interpolation", method, "nearest", "bilinear")
    for axis, new in enumerate(size, start=1):
        old = images.shape[axis]
        step = (old - 1) / (new - 1) if align_corners and new > 1 else old / new
        places = np.minimum(np.arange(new, dtype=np.float32) * np.float32(step), old - 1)
        if method == "nearest":
            images = symbols.take(images, np.floor(places + 0.5 * align_corners), axis)
        else:
            images = _mixed(images.float(), axis, _weights(old, Symbol.of(places), _FILTERS[method], 1))
    return images


def resized(images: Symbol, size: Sequence[int], method: str, antialias: bool = False) -> Symbol:
    """Of channels-last images."""
    require("interpolation", method, "nearest", "area", *_FILTERS)
    growth = {axis: new_size / images.shape[axis] for axis, new_size in enumerate(size, start=1)}
    if method == "nearest" or (method == "bilinear" and not (antialias and min(growth.values()) < 1)):
        return channels_last(Resizing, images, None, size=size, interpolation=method)
    for axis in sorted(growth, key=growth.__getitem__):  # shrinking first saves work
        if growth[axis] != 1 or method in ("gaussian", "mitchellcubic"):  # which blur even then
            images = _mixed(images, axis, _resizing_weights(images.shape[axis], size[axis - 1], method, antialias))
    return images.float()


@operation
def resize(
    x: Symbol,
    size: list[int],
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0,
    data_format: str | None = None,
) -> Symbol:
    require("fill_mode", fill_mode, "constant")

    def compute(images: Symbol) -> Symbol:
        height, width = images.shape[1:3]
        for axis, fitting in ((1, width * size[0] // size[1]), (2, height * size[1] // size[0])):
            spare = images.shape[axis] - max(1, fitting)
            if crop_to_aspect_ratio and spare > 0:
                images = take(images, np.arange(max(1, fitting)) + spare // 2, axis)
            if pad_to_aspect_ratio and spare < 0:
                amounts = [(-spare // 2 * (one == axis),) * 2 for one in range(4)]
                images = symbols.pad(images, amounts, value=fill_value)
        return resized(images, size, interpolation, antialias)

    y = on_images(compute, x, data_format)
    return y if x.is_float else saturate_cast(function("round", y), str(x.dtype))


@operation
def scale_and_translate(
    x: Symbol,
    output_shape: list[int],
    scale: Any,
    translation: Any,
    *,
    spatial_dims: list[int],
    method: str,
    antialias: bool = True,
) -> Symbol:
    require("method", method := _SYNONYMS.get(method, method), *_FILTERS)
    y = x.float()
    for at, axis in enumerate(spatial_dims):
        step = 1 / Symbol.of(scale)[at]
        places = (np.arange(output_shape[axis]) + 0.5 - Symbol.of(translation)[at]) * step - 0.5
        y = _mixed(y, axis, _weights(y.shape[axis], places, _FILTERS[method], maximum(step, 1) if antialias else 1))
    if x.is_float:
        return y
    return clip(function("round", y), reduce("min", x).float(), reduce("max", x).float()).astype(x.dtype)
