"""The ops of a traced TensorFlow graph. Their inputs come as positional arguments, and their attributes as keywords."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from nnexport.formats.keras import symbols
from nnexport.formats.keras.converters.operations import (
    images,
    indexing,
    networks,
    reductions,
    resizing,
    sampling,
    shapes,
    tensorflow,
)
from nnexport.formats.keras.converters.operations.table import register_all, require, typed
from nnexport.formats.keras.settings import unsupported
from nnexport.formats.keras.symbols import Symbol, function, where
from nnexport.layers.fake_quant import FakeQuant
from nnexport.ops.fake_quant import fake_quantize

_ALIKE = """
    sub=subtract mul=multiply neg=negative inv=reciprocal rint=round div_no_nan=divide_no_nan select_v2=where
    snapshot=copy broadcast_to expand_dims reverse_v2=flip roll bitwise_and bitwise_or bitwise_xor invert=bitwise_not
    left_shift right_shift truncate_mod=fmod rgb_to_hsv hsv_to_rgb cross matrix_inverse=inv matrix_solve=solve
    matrix_determinant=det cholesky
"""


def _strided_slice(x: Symbol, begin: Any, end: Any, strides: Any, **masks: int) -> Symbol:
    key: list[Any] = []
    steps = np.asarray(strides).tolist()
    starts, stops = (one if isinstance(one, Symbol) else np.asarray(one).tolist() for one in (begin, end))
    for place, step in enumerate(steps):
        flags = {name.removesuffix("_mask") for name, mask in masks.items() if mask >> place & 1}
        if "ellipsis" in flags or "new_axis" in flags:
            key.append(... if "ellipsis" in flags else None)
        elif "shrink_axis" in flags:
            key.append(starts[place])
        else:
            start, stop = None if "begin" in flags else starts[place], None if "end" in flags else stops[place]
            key.append(slice(start, stop, None if step == 1 else step))
    return indexing.indexed(x, key)


def _spatial(data_format: str, *lists: list[int]) -> list[Any]:
    """The format as Keras names it, and the lists without their entries for the batch and the channels."""
    is_first = data_format.startswith("NC")
    if any(sizes[0] != 1 or sizes[1 if is_first else -1] != 1 for sizes in lists):
        raise unsupported("window", "one that spans records or channels")
    return [
        "channels_first" if is_first else "channels_last",
        *(sizes[2:] if is_first else sizes[1:-1] for sizes in lists),
    ]


def _conv(
    compute: Any,
    x: Symbol,
    kernel: Any,
    *,
    strides: list[int],
    padding: str,
    data_format: str,
    dilations: list[int],
    explicit_paddings: Any = (),
    use_cudnn_on_gpu: bool = True,
) -> Symbol:
    if padding == "EXPLICIT":
        x, padding = symbols.pad(x, np.reshape(explicit_paddings, (-1, 2))), "VALID"
    layout, stride, dilation = _spatial(data_format, strides, dilations)
    y: Symbol = compute(x, kernel, stride, padding, layout, dilation)
    return y


def _conv_transpose(
    sizes: list[int],
    kernel: Any,
    x: Symbol,
    *,
    strides: list[int],
    padding: str,
    data_format: str,
    dilations: list[int],
    use_cudnn_on_gpu: bool = True,
) -> Symbol:
    layout, stride, dilation = _spatial(data_format, strides, dilations)
    y = networks.conv_transpose(x, kernel, stride, padding, None, layout, dilation)
    require("output_shape", list(sizes), list(y.shape))
    return y


def _pool(kind: str, x: Symbol, ksize: list[int], strides: list[int], padding: str, data_format: str) -> Symbol:
    layout, size, stride = _spatial(data_format, ksize, strides)
    return networks.pool(kind, x, size, stride, padding, layout)


def _resize(method: str, x: Symbol, size: list[int], half_pixel_centers: bool, align_corners: bool = False) -> Symbol:
    if not half_pixel_centers:
        return resizing.resized_from_corner(x, size, method, align_corners)
    y = resizing.resized(x.float(), size, method)
    return y.astype(x.dtype) if method == "nearest" else y


def _filtered(x: Symbol, size: list[int], scale: Any, translation: Any, kernel_type: str, antialias: bool) -> Symbol:
    """What `tf.image.resize` is made of for most filters."""
    method = {"triangle": "bilinear", "keyscubic": "bicubic"}.get(kernel_type, kernel_type)
    return resizing.scale_and_translate(
        x.float(), [1, *size], scale, translation, spatial_dims=[1, 2], method=method, antialias=antialias
    )


def _batch_norm(
    x: Symbol,
    scale: Any,
    offset: Any,
    mean: Any,
    variance: Any,
    *,
    epsilon: float,
    data_format: str,
    exponential_avg_factor: float,
    is_training: bool,
) -> Symbol:
    """Keras 2 also computes a layer normalization with it, as training on a batch of one."""
    axis = 1 if data_format.startswith("NC") else x.rank - 1
    if is_training:
        others = [one for one in range(x.rank) if one != axis]
        mean, variance = symbols.reduce("mean", x, others), reductions.var(x, others)
    return networks.batch_norm(x, mean, variance, offset, scale, axis=axis, epsilon=epsilon)


def _local_response(x: Symbol, depth_radius: int, bias: float, alpha: float, beta: float) -> Symbol:
    is_near = abs(np.subtract.outer(*[range(x.shape[-1])] * 2)) <= depth_radius
    return x * (symbols.matmul(x * x, is_near * alpha) + bias) ** -beta


def _contrast(x: Symbol, factor: Any) -> Symbol:
    mean = symbols.reduce("mean", x, [-3, -2], True)
    return (x - mean) * Symbol.of(factor) + mean


def _select(condition: Any, x: Symbol, y: Symbol) -> Symbol:
    """A condition of one axis picks whole rows."""
    flags = Symbol.of(condition)
    return where(flags.reshape(*flags.shape, *(1,) * (x.rank - flags.rank)), x, y)


def _reduce(kind: str, x: Symbol, axis: Any, keep_dims: bool) -> Symbol:
    return symbols.reduce(kind, x, axis, keep_dims).astype(x.dtype)


def _compare(name: str, x: Symbol, y: Symbol, incompatible_shape_error: bool = True) -> Symbol:
    return function(name, x, y)


def _patches(x: Symbol, ksizes: list[int], strides: list[int], rates: list[int], padding: str) -> Symbol:
    _, size, stride, dilation = _spatial("NHWC", ksizes, strides, rates)
    return images.patches(x, size, stride, dilation, padding)


def _fake_quant(x: Any, min: Any, max: Any, num_bits: int, narrow_range: bool) -> Symbol:
    x, low, high = Symbol.of(x), np.asarray(min), np.asarray(max)
    if x.value is not None:
        return Symbol.of(fake_quantize(x.value, low, high, num_bits, narrow_range))
    if low.size > 1:
        raise unsupported("range", "one for each channel of an activation")
    return symbols.apply(FakeQuant, x, min=low.item(), max=high.item(), num_bits=num_bits, narrow_range=narrow_range)


_OPS: dict[str, Callable[..., Any]] = {
    **{kind: partial(_reduce, kind) for kind in ("mean", "sum", "prod", "max", "min", "any", "all")},
    **{name: partial(_compare, name) for name in ("equal", "not_equal")},
    "cast": lambda x, DstT: typed(x, DstT),
    "add_n": lambda *terms: reduce(partial(function, "add"), terms),
    "ensure_shape check_numerics": lambda x, shape=None, message=None: x,
    "identity_n": lambda *tensors: list(map(Symbol.of, tensors)),
    "select": _select,
    "strided_slice": _strided_slice,
    "squeeze": lambda x, squeeze_dims: shapes.squeeze(x, squeeze_dims or None),
    "concat_v2": lambda *inputs: symbols.concatenate(inputs[:-1], inputs[-1]),
    "pack": lambda *inputs, axis: symbols.stack(inputs, axis),
    "unpack": shapes.unstack,
    "split": lambda axis, x, num_split: symbols.split(x, num_split, axis),
    "split_v": lambda x, sizes, axis, num_split: tensorflow.split(x, sizes, axis),
    "pad pad_v2": lambda x, amounts, value=0: symbols.pad(x, amounts, "constant", value),
    "mirror_pad": lambda x, amounts, mode: shapes.pad(x, amounts, mode),
    "gather_v2": tensorflow.gather,
    "resource_gather": lambda x, y, batch_dims, validate_indices: tensorflow.gather(x, y, None, batch_dims),
    "one_hot": tensorflow.one_hot,
    "top_k_v2": lambda x, k, sorted, index_type: [(pair := symbols.top_k(x, k))[0], typed(pair[1], index_type)],
    "fill": lambda shape, x, index_type: symbols.broadcast_to(x, list(shape)),
    "bucketize": lambda x, boundaries: indexing.digitize(x, boundaries),
    "lrn": _local_response,
    "adjust_contrast_v2": _contrast,
    "crop_and_resize": sampling.crop_and_resize,
    "xlogy": lambda x, y: x * function("log", where(function("equal", x, 0), 1, y)),
    "mat_mul": tensorflow.matmul,
    "batch_mat_mul batch_mat_mul_v2 batch_mat_mul_v3": lambda x, y, adj_x, adj_y: tensorflow.matmul(x, y, adj_x, adj_y),
    "einsum": lambda *inputs, equation: symbols.einsum(equation, *inputs),
    "conv2d conv3d": partial(_conv, networks.conv),
    "depthwise_conv2d_native": partial(_conv, networks.depthwise_conv),
    "conv2d_backprop_input": _conv_transpose,
    "max_pool max_pool3d": partial(_pool, "max"),
    "avg_pool avg_pool3d": partial(_pool, "average"),
    "fused_batch_norm_v3": _batch_norm,
    "resize_bilinear": partial(_resize, "bilinear"),
    "resize_nearest_neighbor": partial(_resize, "nearest"),
    "resize_bicubic": partial(_resize, "bicubic"),
    "resize_area": lambda x, size: resizing.resized(x, size, "area"),
    "scale_and_translate": _filtered,
    "extract_image_patches": _patches,
    "fake_quant_with_min_max_args fake_quant_with_min_max_vars fake_quant_with_min_max_vars_per_channel": _fake_quant,
}

tensorflow.register_alike("raw.", tensorflow.ALIKE + _ALIKE)
register_all(tensorflow.SHARED | _OPS, "raw.")
