"""The operations by name. A function's signature declares the arguments that it understands, with Keras's defaults.

The parameters `x`, `y` and `xs` are symbols even where they are constants. Any other is one only if it is a tensor.
"""

import inspect
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nnexport.formats.keras.arguments import Declaration
from nnexport.formats.keras.call import Call, Restriction
from nnexport.formats.keras.network import flattened, mapped
from nnexport.formats.keras.settings import custom_layer, unsupported
from nnexport.formats.keras.symbols import Symbol, finish
from nnexport.graph import DType
from nnexport.layers import Connection

Function = TypeVar("Function", bound=Callable[..., Any])

# The names that Keras and TensorFlow give to the first and the second operand.
_FIRST = (
    "x1",
    "a",
    "t",
    "input",
    "inputs",
    "input_tensor",
    "tensor",
    "features",
    "logits",
    "value",
    "images",
    "params",
    "patches",
    "signals",
)
_SYNONYMS = dict.fromkeys(_FIRST, "x") | {"x2": "y", "b": "y", "values": "xs", "x": "xs"}
_TYPES = {str(dtype): dtype for dtype in (DType.BOOL, DType.INT8, DType.UINT8, DType.INT16, DType.INT32, DType.INT64)}


COMPLEX = Restriction(
    "a complex tensor is not supported here", "take its real, imag, abs, angle or view_as_real first", "complex."
)


class Restricted(NamedTuple):
    """A function may give this in place of a symbol. Those that can read such a result are then given it too."""

    symbol: Symbol
    restriction: Restriction


class Operation(NamedTuple):
    name: str
    function: Callable[..., Any]

    def convert(self, call: Call) -> list[Connection]:
        results = self._variant(call)._results(call)
        results = results if isinstance(results, list) else [results]
        connections = finish(call, [y.symbol if isinstance(y, Restricted) else y for y in results])
        call.draft.restricted |= {at: y.restriction for at, y in zip(connections, results) if isinstance(y, Restricted)}
        return connections

    def _variant(self, call: Call) -> "Operation":
        """The form of it that reads these operands."""
        restrictions = set(call.restrictions)
        constants = [x for x in flattened(call.args) if isinstance(x, np.ndarray | complex)]
        result_type = call.settings.get("dtype") or call.settings.get("DstT")  # in Keras, and in a TensorFlow graph
        if any(map(np.iscomplexobj, constants)) or str(result_type).startswith("complex"):
            import_module(f"{__package__}.complex_numbers")
            restrictions.add(COMPLEX)
        for restriction in restrictions:
            if restriction.prefix + self.name not in OPERATIONS:
                raise restriction.refusal()
        return OPERATIONS[restrictions.pop().prefix + self.name] if restrictions else self

    def _results(self, call: Call) -> Any:
        """Keras 3 keeps an operation's options in its configuration, and Keras 2 among the keywords."""
        is_wrapped = call.spec.kind.endswith("OpLambda")
        if call.major == 2 and not is_wrapped and not call.spec.names_module:
            raise custom_layer()
        signature = inspect.signature(self.function)
        known, given = signature.parameters, call.keywords | ({} if is_wrapped else call.settings)
        given = {key if key in known else _SYNONYMS.get(key, key): value for key, value in given.items()}
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values())
        Declaration(idle=" ".join(["name", *known, "*" * takes_any])).check(given)
        keywords = {key: value for key, value in given.items() if key != "name" and (key in known or takes_any)}
        args, keywords = mapped([call.args, keywords], Connection, lambda x: _operand(call, x))
        bound = signature.bind(*args, **keywords)
        for key, value in bound.arguments.items():
            if isinstance(value, Restricted) or self.name.startswith(COMPLEX.prefix):
                continue
            if key in ("x", "y", "xs") and value is not None:
                bound.arguments[key] = list(map(Symbol.of, value)) if key == "xs" else Symbol.of(value)
            elif isinstance(value, Symbol) and value.value is not None:
                bound.arguments[key] = value.value
        return self.function(*bound.args, **bound.kwargs)


def _operand(call: Call, x: Connection) -> Symbol | Restricted:
    symbol, restriction = Symbol.reading(call, x), call.draft.restricted.get(x)
    return Restricted(symbol, restriction) if restriction else symbol


OPERATIONS: dict[str, Operation] = {}


def spelling(name: str) -> str:
    return name.replace("_", "").lower()


def register(names: str, function: Callable[..., Any], prefix: str = "") -> None:
    for name in names.split():
        OPERATIONS[spelling(prefix + name)] = Operation(spelling(prefix + name), function)


def register_all(functions: dict[str, Callable[..., Any]], prefix: str = "") -> None:
    for names, function in functions.items():
        register(names, function, prefix)


def operation(function: Function) -> Function:
    """Registers it under its own name, which is that of its class in Keras."""
    register(function.__name__, function)
    return function


def typed(x: Symbol, dtype: Any) -> Symbol:
    """For an argument `dtype`, where None leaves the type as it is. Any float is float32."""
    if dtype is None:
        return x
    if dtype not in _TYPES and dtype not in ("float32", "float64", "float16", "bfloat16"):
        raise unsupported("dtype", dtype, f"use a float type, or one of {', '.join(_TYPES)}")
    if dtype == "bool" and x.dtype is not DType.BOOL:
        return x & True
    return x.astype(_TYPES.get(dtype, DType.FLOAT32))


def require(key: str, value: Any, *supported: Any) -> None:
    if value not in supported:
        raise unsupported(key, value, f"use {' or '.join(map(str, supported))}")
