"""TensorFlow's functions, which Keras 2 saves as `TFOpLambda`."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

from nnexport.formats.keras import symbols
from nnexport.formats.keras.converters.operations import activations, indexing, named_operation, reductions, shapes
from nnexport.formats.keras.converters.operations.elementwise import clip, maximum
from nnexport.formats.keras.converters.operations.table import register, register_all, require, typed
from nnexport.formats.keras.symbols import Symbol, reduce

# Those that take the same arguments as one of keras.ops, as TensorFlow's name or as `name=Keras's name`.
ALIKE = """
    add subtract multiply divide maximum minimum negative abs sqrt rsqrt square reciprocal sin cos tan sinh cosh exp
    expm1 log log1p erf erfc erfinv lgamma floor ceil round sign equal not_equal less less_equal greater greater_equal
    logical_and logical_or logical_not relu relu6 selu elu sigmoid tanh softplus softsign log_sigmoid is_nan is_inf
    is_finite stop_gradient zeros_like ones_like identity=copy add_v2=add pow=power realdiv=divide floordiv=floor_divide
    floormod=mod asin=arcsin acos=arccos atan=arctan atan2=arctan2 asinh=arcsinh acosh=arccosh atanh=arctanh
"""
# Not == and !=, which Keras 2 saves without their second operand: only a trace shows that.
_ALIKE_FUNCTIONS = """
    truediv=divide silu swish=silu cast convert_to_tensor expand_dims squeeze stack unstack
    concat=concatenate where logical_xor divide_no_nan roll reverse=flip tensordot broadcast_to reduce_prod=prod
    reduce_std=std reduce_variance=var reduce_logsumexp=logsumexp reduce_any=any reduce_all=all
    reduce_mean=mean reduce_sum=sum reduce_max=max reduce_min=min
"""


def register_alike(prefix: str, words: str) -> None:
    for word in words.split():
        theirs, _, ours = word.partition("=")
        register(theirs, of_keras(ours or theirs), prefix)


def of_keras(name: str) -> Any:
    found = named_operation(name)
    assert found, name
    return found.function


def matmul(x: Symbol, y: Symbol, transpose_a: bool = False, transpose_b: bool = False) -> Symbol:
    left = shapes.swapaxes(x, -1, -2).named("transpose_a") if transpose_a else x
    return symbols.matmul(left, shapes.swapaxes(y, -1, -2).named("transpose_b") if transpose_b else y)


def bias_add(x: Symbol, bias: Any, data_format: str | None = None) -> Symbol:
    is_first = str(data_format).startswith("NC")
    return x + Symbol.of(bias).reshape(-1, *(1,) * (x.rank - 2) * is_first)


def split(x: Symbol, num_or_size_splits: Any, axis: int = 0, num: int | None = None) -> list[Symbol]:
    if isinstance(num_or_size_splits, int):
        return symbols.split(x, num_or_size_splits, axis)
    sizes = [x.shape[axis] - sum(num_or_size_splits) - 1 if size == -1 else size for size in num_or_size_splits]
    return shapes.split(x, list(accumulate(sizes[:-1])), axis)


def cumulative(
    compute: Any, neutral: int, x: Symbol, axis: int = 0, exclusive: bool = False, reverse: bool = False
) -> Symbol:
    x, axis = shapes.flip(x, axis) if reverse else x, x.axis(axis)
    if exclusive:
        padded = symbols.pad(x, [(int(one == axis), 0) for one in range(x.rank)], value=neutral)
        x = symbols.take(padded, range(x.shape[axis]), axis)
    y: Symbol = compute(x, axis)
    return shapes.flip(y, axis) if reverse else y


def gather(x: Symbol, indices: Any, axis: int | None = None, batch_dims: int = 0) -> Symbol:
    positions = Symbol.of(indices)
    shared = batch_dims + positions.rank * (batch_dims < 0)
    return symbols.gather(x, positions, shared if axis is None else axis, shared)


def position(kind: str, x: Symbol, axis: int | None = None, output_type: str = "int64") -> Symbol:
    return typed(symbols.arg_extreme(kind, x, axis or 0), output_type)


def one_hot(
    x: Symbol, depth: int, on_value: Any = None, off_value: Any = None, axis: int | None = None, dtype: Any = None
) -> Symbol:
    if on_value is None and off_value is None:
        return indexing.one_hot(x, depth, -1 if axis is None else axis, dtype)
    hot = indexing.one_hot(x, depth, -1 if axis is None else axis, "bool")
    return typed(symbols.where(hot, 1 if on_value is None else on_value, 0 if off_value is None else off_value), dtype)


def _softmax(name: str, x: Symbol, axis: int | None = None) -> Symbol:
    return activations.along_axes(name, x, -1 if axis is None else axis)


def _resize(
    x: Symbol, size: list[int], method: str = "bilinear", preserve_aspect_ratio: bool = False, antialias: bool = False
) -> Symbol:
    require("preserve_aspect_ratio", preserve_aspect_ratio, False)
    y: Symbol = of_keras("resize")(x.float(), size, method, antialias)
    return y.astype(x.dtype) if method == "nearest" else y


def _blocks(name: str, x: Symbol, block_size: int, data_format: str = "NHWC") -> Symbol:
    require("data_format", data_format, "NHWC")
    y: Symbol = of_keras(name)(x, block_size)
    return y


SHARED: dict[str, Callable[..., Any]] = {  # with the ops of a graph
    "bias_add": bias_add,
    "leaky_relu": lambda x, alpha=0.2: activations.leaky_relu(x, alpha),
    "squared_difference": lambda x, y: (x - y) ** 2,
    "reshape": lambda x, shape: shapes.reshape(x, shape),
    "transpose": lambda x, perm=None: shapes.transpose(x, perm),
    "tile": lambda x, multiples: symbols.tile(x, multiples),
    "slice": lambda x, begin, size: indexing.slice_(x, begin, size),
    "clip_by_value": lambda x, clip_value_min, clip_value_max: clip(x, clip_value_min, clip_value_max),
    "cumsum": partial(cumulative, reductions.cumsum, 0),
    "cumprod": partial(cumulative, reductions.cumprod, 1),
    **{f"arg{kind}": partial(position, kind) for kind in ("max", "min")},
    **{name: partial(_softmax, name) for name in ("softmax", "log_softmax")},
    **{name: partial(_blocks, name) for name in ("space_to_depth", "depth_to_space")},
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "matmul": matmul,
    "atan2": lambda y, x: symbols.function("arctan2", y, x),
    "split": split,
    "gather": gather,
    "one_hot": one_hot,
    "resize": _resize,
    "gelu": lambda x, approximate=False: activations.gelu(x, approximate),
    "getitem": lambda x, slice_spec: indexing.get_item(x, slice_spec),
    "pad": lambda x, paddings, mode="constant", constant_values=0: shapes.pad(x, paddings, mode, constant_values),
    "top_k": lambda x, k=1, sorted=True: symbols.top_k(x, k),
    "l2_normalize": lambda x, axis=None, epsilon=1e-12: x * maximum(reduce("sum", x * x, axis, True), epsilon) ** -0.5,
}

register_alike("tf.", ALIKE + _ALIKE_FUNCTIONS)
register_all(SHARED | _FUNCTIONS, "tf.")
