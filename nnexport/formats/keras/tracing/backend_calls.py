"""Lets symbolic tensors through code that was written for the tensors of Keras's backend."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any
from unittest.mock import patch


@contextmanager
def symbols_accepted(keras: Any) -> Iterator[None]:
    """Within the block, a constant may be the left operand, as in `weight * x`, and built-in layers can be opened.

    The operators of a variable, and some layers, call the backend's functions without going through `keras.ops`.
    """
    backend = import_module(f"{keras.__name__}.src.backend")
    is_symbolic = import_module(f"{backend.__name__}.common.keras_tensor").any_symbolic_tensors
    core = getattr(backend, "ops", backend)

    def either(concrete: Callable[..., Any], symbolic: Callable[..., Any]) -> Callable[..., Any]:
        def function(*args: Any, **kwargs: Any) -> Any:
            return (symbolic if is_symbolic(args, kwargs) else concrete)(*args, **kwargs)

        return function

    def get_item(x: Any, key: Any) -> Any:
        """Of a symbolic tensor, Keras takes `x[None,]` and `x[1:,]`, but not `x[None]` or `x[1:]`."""
        return keras.ops.get_item(x, (key,) if key is None or key is ... or isinstance(key, slice) else key)

    def routed(module: Any, names: Iterable[str]) -> Any:
        functions, public = vars(module), vars(keras.ops)
        shared = (name for name in names if name in functions and name in public and not name.startswith("_"))
        return patch.dict(functions, {name: either(functions[name], public[name]) for name in shared})

    # An array of numpy or JAX leaves an operator to its right operand only if it sees no way to convert that.
    with (
        routed(core.numpy, vars(keras.ops.numpy)),
        routed(core.math, ["logsumexp"]),
        routed(core, ["cast", "shape"]),
        patch.object(keras.KerasTensor, "__getitem__", get_item),
        patch.object(keras.KerasTensor, "__array_ufunc__", None, create=True),
        patch.object(keras.KerasTensor, "__jax_array__", property(_absent)),
    ):
        yield


def _absent(_: Any) -> None:
    raise AttributeError("__jax_array__")
