"""Functions applied to Keras tensors: `keras.ops` in Keras 3 and `TFOpLambda` in Keras 2."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

from nnexport import limits
from nnexport.errors import NotSupportedError
from nnexport.formats.keras.call import Call, listed, tensors
from nnexport.formats.keras.converters.activations import NAMES, along_axes, leaky_slope
from nnexport.formats.keras.converters.merges import with_constant
from nnexport.formats.keras.converters.table import Converter
from nnexport.formats.keras.network import Spec
from nnexport.formats.keras.settings import Settings, unsupported
from nnexport.layers import Connection, Layer, arithmetic, merging
from nnexport.layers.activation import Activation
from nnexport.layers.borders import Crop, Pad
from nnexport.layers.routing import Concat, Split
from nnexport.layers.shape import Permute, Reshape
from nnexport.lowering import sample_axis

Result = Connection | list[Connection]
Operation = Callable[[Call, Settings], Result]

# By name in lower case without underscores: the function, and the names of its positional parameters.
_OPERATIONS: dict[str, tuple[Operation, list[str]]] = {}
_SYNONYMS = {"x1": "x", "x2": "y", "a": "x", "b": "y", "perm": "axes", "shape": "newshape", "slice_spec": "key"} | (
    dict.fromkeys(("input", "input_tensor", "tensor", "features", "logits", "values", "value", "xs", "t"), "x")
)
_MODULES = ("math.", "nn.", "linalg.", "__operators__.")


def find_operation(layer: Spec) -> Converter | None:
    name = layer.kind
    if layer.kind in ("TFOpLambda", "SlicingOpLambda"):
        name = str(layer.config.get("function")).removeprefix("compat.v1.")
        name = next((name.removeprefix(module) for module in _MODULES if name.startswith(module)), name)
    found = _OPERATIONS.get(name.replace("_", "").lower())
    return found and Converter(partial(_convert, *found), is_layer=False)


def _convert(operation: Operation, parameters: list[str], call: Call) -> Result:
    """Keras 3 keeps an operation's options in its configuration, and Keras 2 among the keywords."""
    given = call.keywords.take_all() | (call.settings.take_all() if call.major == 3 else {})
    call.settings.take_all()
    if len(call.args) > len(parameters):
        raise unsupported("argument", call.args[-1])
    values = {_SYNONYMS.get(key, key): value for key, value in given.items()} | dict(zip(parameters, call.args))
    arguments = Settings(values)
    arguments.ignore("name")
    result = operation(call, arguments)
    arguments.require_all_read()
    return result


def _register(names: str, operation: Operation, parameters: str = "x") -> None:
    _OPERATIONS.update(dict.fromkeys(names.split(), (operation, parameters.split())))


def _operation(names: str, parameters: str = "x") -> Callable[[Operation], Operation]:
    def register(operation: Operation) -> Operation:
        _register(names, operation, parameters)
        return operation

    return register


def _x(arguments: Settings) -> Connection:
    [x] = tensors(arguments["x"])
    return x


def _binary(name: str, layer_class: type[Layer[Any]], call: Call, arguments: Settings) -> Result:
    x, y = arguments["x"], arguments["y"]
    if not isinstance(y, Connection):
        return with_constant(call, _x(arguments), name, y)
    if not isinstance(x, Connection):
        return with_constant(call, y, f"reverse_{name}" if name in ("subtract", "divide") else name, x)
    return call.add(layer_class, x, y)


_register("add addv2", partial(_binary, "add", arithmetic.Add), "x y")
_register("subtract", partial(_binary, "subtract", arithmetic.Subtract), "x y")
_register("multiply", partial(_binary, "multiply", arithmetic.Multiply), "x y")
_register("divide truedivide truediv realdiv", partial(_binary, "divide", arithmetic.Divide), "x y")
_register("maximum", partial(_binary, "maximum", merging.Maximum), "x y")
_register("minimum", partial(_binary, "minimum", merging.Minimum), "x y")


def _unary(layer_class: type[Layer[Any]], props: dict[str, Any], call: Call, arguments: Settings) -> Result:
    return call.add(layer_class, _x(arguments), **props)


_register("negative", partial(_unary, arithmetic.Negative, {}))
_register("sqrt", partial(_unary, arithmetic.Sqrt, {}))
_register("sin", partial(_unary, arithmetic.Sin, {}))
_register("cos", partial(_unary, arithmetic.Cos, {}))
_register("abs absolute", partial(_unary, merging.Abs, {}))
_register("log", partial(_unary, merging.Log, {}))
_register("square", partial(_unary, arithmetic.Pow, {"exponent": 2}))
_register("rsqrt", partial(_unary, arithmetic.Pow, {"exponent": -0.5}))
_register("exp", partial(_unary, Activation, {"activation": "exponential"}))
_register("identity stopgradient converttotensor", partial(_unary, Activation, {"activation": "none"}))
for _theirs, _ours in NAMES[3].items():  # those with options are replaced below
    _register(_theirs.replace("_", ""), partial(_unary, Activation, {"activation": _ours}))


@_operation("leakyrelu")
def _leaky_relu(call: Call, arguments: Settings) -> Result:
    return call.add(Activation, _x(arguments), activation="leaky_relu", negative_slope=leaky_slope(arguments, 0.2))


@_operation("elu")
def _elu(call: Call, arguments: Settings) -> Result:
    return call.add(Activation, _x(arguments), activation="elu", alpha=arguments.get("alpha"))


@_operation("gelu")
def _gelu(call: Call, arguments: Settings) -> Result:
    approximate = arguments.get("approximate", call.major == 3)
    return call.add(Activation, _x(arguments), activation="tanh_gelu" if approximate else "gelu")


def _along_axes(function: str, call: Call, arguments: Settings) -> Result:
    if call.major == 3 and arguments["axis"] is None:
        raise _mixes_records()
    return along_axes(call, _x(arguments), function, arguments.get("axis", -1))


for _ours in ("softmax", "log_softmax", "glu", "sparsemax"):
    _register(_ours.replace("_", ""), partial(_along_axes, _ours))


@_operation("power pow", "x y")
def _power(call: Call, arguments: Settings) -> Result:
    if not isinstance(arguments["y"], int | float):
        raise unsupported("exponent", "a tensor")
    return call.add(arithmetic.Pow, _x(arguments), exponent=arguments["y"])


@_operation("clip clipbyvalue")
def _clip(call: Call, arguments: Settings) -> Result:
    low, high = (arguments.get(f"x_{end}", arguments.get(f"clip_value_{end}")) for end in ("min", "max"))
    return with_constant(call, with_constant(call, _x(arguments), "maximum", low, part="low"), "minimum", high)


@_operation("cast")
def _cast(call: Call, arguments: Settings) -> Result:
    arguments.one_of("dtype", "float32", "float64", "float16", "bfloat16")
    return call.add(Activation, _x(arguments), activation="none")


@_operation("matmul", "x y")
def _matmul(call: Call, arguments: Settings) -> Result:
    inputs = tensors([arguments["x"], arguments["y"]])
    for index, key in enumerate(("transpose_a", "transpose_b")):
        if arguments.get(key):
            *front, rows, columns = range(1, len(call.shape(inputs[index])))
            inputs[index] = call.add(Permute, inputs[index], part=key, direction=[*front, columns, rows])
    return call.add(arithmetic.MatMul, *inputs)


def _mixes_records() -> NotSupportedError:
    return NotSupportedError("works across the batch axis", fix="keep axis 0 as it is")


def _reduce(kind: str, call: Call, arguments: Settings) -> Result:
    if arguments.get("axis") is None:
        raise _mixes_records()
    axes, keepdims = listed(arguments["axis"]), bool(arguments.get("keepdims"))
    return call.add(merging.Reduction, _x(arguments), operation=kind, axis=axes, keepdims=keepdims)


for _kind in ("mean", "sum", "max", "min"):
    _register(f"{_kind} reduce{_kind}", partial(_reduce, _kind))


@_operation("concatenate concat")
def _concatenate(call: Call, arguments: Settings) -> Result:
    return call.add(Concat, *tensors(arguments["x"]), axis=arguments.get("axis", 0))


def _expanded(call: Call, x: Connection, axis: int, part: str = "") -> Connection:
    shape = list(call.shape(x))
    shape.insert(sample_axis(axis, len(shape) + 1), 1)
    return call.add(Reshape, x, part=part, shape=shape[1:])


@_operation("expanddims")
def _expand_dims(call: Call, arguments: Settings) -> Result:
    return _expanded(call, _x(arguments), arguments["axis"])


@_operation("stack")
def _stack(call: Call, arguments: Settings) -> Result:
    axis = arguments.get("axis", 0)
    return call.add(Concat, *(_expanded(call, x, axis, "row") for x in tensors(arguments["x"])), axis=axis)


@_operation("squeeze")
def _squeeze(call: Call, arguments: Settings) -> Result:
    if arguments.get("axis") is None:
        raise _mixes_records()
    shape = call.shape(_x(arguments))
    axes = {sample_axis(axis, len(shape)) for axis in listed(arguments["axis"])}
    return call.add(
        Reshape, _x(arguments), shape=[size for axis, size in enumerate(shape) if axis and axis not in axes]
    )


@_operation("reshape")
def _reshape(call: Call, arguments: Settings) -> Result:
    first, *rest = listed(arguments["newshape"])
    size = prod(call.shape(_x(arguments)))
    if not (first == call.batch or (first == -1 and prod(rest) == size)):
        raise _mixes_records()
    return call.add(Reshape, _x(arguments), shape=rest)


@_operation("transpose")
def _transpose(call: Call, arguments: Settings) -> Result:
    axes = arguments.get("axes")
    if not axes or axes[0] % len(axes):
        raise _mixes_records()
    return call.add(Permute, _x(arguments), direction=[axis % len(axes) for axis in axes[1:]])


@_operation("split")
def _split(call: Call, arguments: Settings) -> Result:
    count = arguments.get("indices_or_sections", arguments.get("num_or_size_splits"))
    if not isinstance(count, int):
        raise unsupported("sections", count, "split into equal parts, or use slices")
    limits.PARTS.check(count)
    name = call.add(Split, _x(arguments), axis=arguments.get("axis", 0), split_number=count).layer
    return [Connection(name, index) for index in range(count)]


@_operation("pad", "x constant_values")
def _pad(call: Call, arguments: Settings) -> Result:
    arguments.one_of("constant_values", 0)
    before, after = zip(*arguments.get("pad_width", arguments.get("paddings")))
    if before[0] or after[0]:
        raise _mixes_records()
    return call.add(Pad, _x(arguments), before=before[1:], after=after[1:], mode=arguments.get("mode"))


@_operation("getitem", "x key")
def _get_item(call: Call, arguments: Settings) -> Result:
    x = _x(arguments)
    shape, key = call.shape(x), [_as_slice(item) for item in listed(arguments["key"])]
    at = key.index(...) if ... in key else len(key)
    key[at : at + 1] = [slice(None)] * (len(shape) - sum(item not in (None, ...) for item in key))
    if key[0] not in (slice(None), slice(0, None)):
        raise _mixes_records()
    sizes, kept, result = iter(shape[1:]), [], []
    for item in key[1:]:
        if item is None:
            result.append(1)
            continue
        picked = range(size := next(sizes, 0))[item]
        if isinstance(picked, range):
            result.append(len(picked))
        else:
            picked = range(picked, picked + 1)
        if picked.step < 0 or not picked:
            raise unsupported("index", item, "use a slice that goes forwards and is not empty")
        kept.append((picked[0], size - picked[-1] - 1, picked.step))
    before, after, step = zip(*kept) if kept else (None, None, None)
    y = call.add(Crop, x, before=before, after=after, step=step) if kept else x
    return y if all(isinstance(item, slice) for item in key) else call.add(Reshape, y, part="axes", shape=result)


def _as_slice(item: Any) -> Any:
    if isinstance(item, list | Connection):
        raise unsupported("index", "a tensor")
    return slice(item["start"], item["stop"], item["step"]) if isinstance(item, dict) else item
