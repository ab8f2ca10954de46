"""Operations on images."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from nnexport.formats.keras import symbols
from nnexport.formats.keras.converters.operations.elementwise import absolute, clip, maximum
from nnexport.formats.keras.converters.operations.networks import conv, conv_transpose, depthwise_conv
from nnexport.formats.keras.converters.operations.table import operation, register, require
from nnexport.formats.keras.symbols import Symbol, function, moveaxis, reduce, take, transpose, where


def on_images(compute: Any, x: Symbol, data_format: str | None, axes: int = 2) -> Symbol:
    """`compute` gets a batch of channels-last images of that many spatial axes. Keras also takes a single image."""
    require("data_format", data_format, "channels_last", "channels_first", None)
    if x.rank == axes + 1:
        return on_images(compute, x.expanded(0), data_format, axes).squeezed(0)
    last = axes + 1
    axis = 1 if data_format == "channels_first" else last
    return moveaxis(compute(moveaxis(x, axis, last)), last, axis)


def _border(size: int, before: int | None, after: int | None, target: int | None, sign: int) -> tuple[int, int]:
    """Any two of the three settle it. `sign` is 1 for padding and -1 for cropping."""
    if before is not None and after is not None:
        return before, after
    total = sign * ((target or size) - size)
    return (total - (after or 0), after or 0) if before is None else (before, total - before)


@operation
def pad_images(
    x: Symbol,
    top_padding: Any = None,
    left_padding: Any = None,
    bottom_padding: Any = None,
    right_padding: Any = None,
    target_height: Any = None,
    target_width: Any = None,
    data_format: str | None = None,
) -> Symbol:
    def compute(images: Symbol) -> Symbol:
        rows = _border(images.shape[1], top_padding, bottom_padding, target_height, 1)
        columns = _border(images.shape[2], left_padding, right_padding, target_width, 1)
        return symbols.pad(images, [(0, 0), rows, columns, (0, 0)])

    return on_images(compute, x, data_format)


@operation
def crop_images(
    x: Symbol,
    top_cropping: Any = None,
    left_cropping: Any = None,
    bottom_cropping: Any = None,
    right_cropping: Any = None,
    target_height: Any = None,
    target_width: Any = None,
    data_format: str | None = None,
) -> Symbol:
    def compute(images: Symbol) -> Symbol:
        _, height, width, _ = images.shape
        top, bottom = _border(height, top_cropping, bottom_cropping, target_height, -1)
        left, right = _border(width, left_cropping, right_cropping, target_width, -1)
        return images[:, top : height - bottom, left : width - right]

    return on_images(compute, x, data_format)


def patches(images: Symbol, size: Any, strides: Any, dilation: Any, padding: str) -> Symbol:
    """Of channels-last images or volumes; each patch becomes the channels of one cell."""
    count = images.rank - 2
    size, strides, dilation = (np.broadcast_to(sizes, count).tolist() for sizes in (size, strides, dilation))
    rows, *extents, channels = images.shape
    tiles = size == strides and set(dilation) == {1} and not any(np.mod(extents, size))
    if not tiles:
        cells = prod(size) * channels
        kernel = np.eye(cells, dtype=np.float32).reshape(*size, channels, cells)
        return conv(images, kernel, strides, padding, None, dilation).astype(images.dtype)
    counts, grid = np.floor_divide(extents, size).tolist(), range(1, 2 * count, 2)
    blocks = images.reshape(rows, *np.column_stack([counts, size]).ravel().tolist()[:-1], size[-1] * channels)
    return transpose(blocks, [0, *grid, *(axis + 1 for axis in grid)]).reshape(rows, *counts, -1)


@operation
def extract_patches(
    x: Symbol,
    size: Any,
    strides: Any = None,
    dilation_rate: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
) -> Symbol:
    compute = partial(patches, size=size, strides=strides or size, dilation=dilation_rate, padding=padding)
    return on_images(compute, x, data_format, max(2, np.size(size)))


def _tiled(grid: Symbol, size: list[int]) -> Symbol:
    """The reverse of `patches`, for those that neither overlap nor leave gaps."""
    (rows, *counts, _), count = grid.shape, len(size)
    order = np.column_stack([range(1, count + 1), range(count + 1, 2 * count + 1)]).ravel().tolist()
    blocks = transpose(grid.reshape(rows, *counts, *size[:-1], -1), [0, *order])
    return blocks.reshape(rows, *np.multiply(counts, size).tolist(), -1)


def _overlaid(grid: Symbol, size: list[int], strides: list[int], is_mean: bool) -> Symbol:
    """Adds the patches up. Each channel is a record of its own meanwhile, which keeps the kernel small."""
    (rows, *counts, _), cells = grid.shape, prod(size)
    planes = moveaxis(grid.reshape(rows, prod(counts), cells, -1), 3, 1).reshape(-1, *counts, cells)
    y = conv_transpose(planes, np.eye(cells).reshape(*size, 1, cells), strides)
    y = moveaxis(y.reshape(rows, -1, *y.shape[1:-1]), 1, -1)
    if is_mean:
        covering = [
            np.bincount(np.add.outer(np.arange(count) * stride, np.arange(taps)).ravel(), minlength=extent)
            for count, stride, taps, extent in zip(counts, strides, size, y.shape[1:])
        ]
        y /= np.maximum(prod(np.ix_(*covering)), 1)[..., None]
    return y if grid.is_float else function("round", y).astype(grid.dtype)


@operation
def reconstruct_patches(
    x: Symbol,
    size: list[int],
    output_size: list[int] | None = None,
    strides: list[int] | None = None,
    padding: str = "valid",
    data_format: str | None = None,
    reduction: str = "mean",
) -> Symbol:
    def compute(grid: Symbol) -> Symbol:
        y = _overlaid(grid, size, strides, reduction == "mean") if strides and strides != size else _tiled(grid, size)
        for axis, (count, taps, kept) in enumerate(zip(grid.shape[1:], size, output_size or ()), start=1):
            spare = (count - 1) * (strides or size)[axis - 1] + taps - kept
            y = take(y, np.arange(kept) + (max(spare, 0) // 2 if padding == "same" else 0), axis)
        return y

    return on_images(compute, x, data_format, len(size))


@operation
def unfold(x: Symbol, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Symbol:
    borders = [(amount, amount) for amount in np.broadcast_to(padding, 2).tolist()]
    y = patches(symbols.pad(moveaxis(x, 1, -1), [(0, 0), *borders, (0, 0)]), kernel_size, stride, dilation, "valid")
    cells = y.shape[1] * y.shape[2]
    return transpose(y.reshape(x.shape[0], cells, -1, x.shape[1]), (0, 3, 2, 1)).reshape(x.shape[0], -1, cells)


@operation
def fold(x: Symbol, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Symbol:
    """Adds overlapping patches up, which is what a transposed convolution does."""
    size, taps, gap, border, step = (
        np.broadcast_to(one, 2) for one in (output_size, kernel_size, dilation, padding, stride)
    )
    counts, depth = (size + 2 * border - gap * (taps - 1) - 1) // step + 1, x.shape[1]
    kernel = np.eye(depth).reshape(-1, *taps, depth).transpose(1, 2, 0, 3)
    y = conv_transpose(moveaxis(x, 1, 2).reshape(-1, *counts, depth), kernel, step, dilation_rate=gap)
    missing = np.maximum(0, border + size - y.shape[1:3])
    y = symbols.pad(y, [(0, 0), (0, missing[0]), (0, missing[1]), (0, 0)])
    return moveaxis(y[:, border[0] : border[0] + size[0], border[1] : border[1] + size[1]], 3, 1)


@operation
def space_to_depth(x: Symbol, block_size: int, data_format: str = "channels_last") -> Symbol:
    return extract_patches(x, block_size, data_format=data_format)


@operation
def depth_to_space(x: Symbol, block_size: int, data_format: str = "channels_last") -> Symbol:
    def compute(images: Symbol) -> Symbol:
        rows, height, width, _ = images.shape
        blocks = transpose(images.reshape(rows * height, width, block_size, -1), (0, 2, 1, 3))
        return blocks.reshape(rows, height * block_size, width * block_size, -1)

    return on_images(compute, x, data_format)


@operation
def rgb_to_grayscale(x: Symbol, data_format: str | None = None) -> Symbol:
    def compute(images: Symbol) -> Symbol:
        return images if images.shape[3] == 1 else symbols.matmul(images, [[0.2989], [0.587], [0.114]]).astype(x.dtype)

    return on_images(compute, x, data_format)


def _to_hsv(images: Symbol) -> Symbol:
    red, green, blue = symbols.split(images, 3, 3)
    value = reduce("max", images, 3, True)
    spread = value - reduce("min", images, 3, True)
    sector = where(red >= value, green - blue, where(green >= value, blue - red + spread * 2, red - green + spread * 4))
    hue = sector / maximum(spread * 6, 1e-30)
    return symbols.concatenate(
        [where(hue < 0, hue + 1, hue), where(value > 0, spread / maximum(value, 1e-30), 0), value], 3
    )


def _from_hsv(images: Symbol) -> Symbol:
    hue, saturation, value = symbols.split(images, 3, 3)
    pure = clip(absolute(hue * 6 - np.array([3, 2, 4])) * np.array([1, -1, -1]) + np.array([-1, 2, 2]), 0, 1)
    return ((pure - 1) * saturation + 1) * value


def _filtered(images: Symbol, kernels: Any, padding: str) -> Symbol:
    """Each channel with each of the kernels, which are (height, width, count)."""
    return depthwise_conv(images, np.repeat(kernels[:, :, None], images.shape[3], 2), 1, padding)


def _bell(sizes: Any, sigmas: Any) -> Any:
    kernel = np.outer(*(np.exp(-0.5 * ((np.arange(n) - (n - 1) / 2) / sigma) ** 2) for n, sigma in zip(sizes, sigmas)))
    return kernel[..., None] / kernel.sum()


@operation
def gaussian_blur(
    x: Symbol, kernel_size: Any = (3, 3), sigma: Any = (1.0, 1.0), data_format: str | None = None
) -> Symbol:
    return on_images(lambda images: _filtered(images, _bell(kernel_size, sigma), "same"), x, data_format)


@operation
def sobel_edges(x: Symbol, data_format: str | None = None) -> Symbol:
    def compute(images: Symbol) -> Symbol:
        kernel, padded = (
            np.outer([-1, 0, 1], [1, 2, 1]),
            symbols.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)], "reflect"),
        )
        return _filtered(padded, np.dstack([kernel, kernel.T]), "valid").reshape(*images.shape, 2)

    return on_images(compute, x, data_format)


@operation
def ssim(
    x: Symbol,
    y: Symbol,
    max_val: float = 1,
    filter_size: int = 11,
    filter_sigma: float = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    data_format: str | None = None,
) -> Symbol:
    kernel = _bell([filter_size] * 2, [filter_sigma] * 2)
    a, b, squares, products = (
        on_images(lambda images: _filtered(images, kernel, "valid"), one.float(), data_format)
        for one in (x, y, x * x + y * y, x * y)
    )
    (c1, c2), both, apart = np.square([k1 * max_val, k2 * max_val]), a * b * 2, a * a + b * b
    return reduce(
        "mean", (both + c1) * (products * 2 - both + c2) / ((apart + c1) * (squares - apart + c2)), [-3, -2, -1]
    )


register("rgb_to_hsv", lambda x, data_format=None: on_images(_to_hsv, x, data_format))
register("hsv_to_rgb", lambda x, data_format=None: on_images(_from_hsv, x, data_format))
