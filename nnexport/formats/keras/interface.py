"""How a live Keras model is called: the names, shapes and types of its inputs, and the structure that holds them."""

import sys
from collections.abc import Sequence
from itertools import count
from types import ModuleType
from typing import Any, NamedTuple

from nnexport.errors import NotSupportedError
from nnexport.formats.keras.network import Release, is_keras_module, mapped, parse_release
from nnexport.formats.open_shapes import OpenShape


class Entrance(NamedTuple):
    name: str
    shape: OpenShape
    dtype: str | None  # None where Keras has not noted it


class Interface(NamedTuple):
    inputs: list[Entrance]
    arguments: list[Any]  # of the call, with each input's index in its place
    is_declared: bool  # by `keras.Input`; else the shapes are those of the model's first call

    def call(self, model: Any, values: Sequence[Any]) -> Any:
        return plain(model(*mapped(self.arguments, int, values.__getitem__), training=False))


def keras_of(model: Any) -> ModuleType:
    """The package that the model's class is built on. It is never imported here."""
    bases = (base for base in type(model).__mro__ if is_keras_module(base.__module__))
    base = next(base for base in bases if not base.__module__.startswith("tensorflow_model_optimization"))
    return sys.modules[base.__module__.partition(".")[0]]


def release_of(model: Any) -> Release:
    return parse_release(getattr(keras_of(model), "__version__", "2.99"))


def plain(structure: Any) -> Any:
    """With lists for tuples, and without the subclasses by which Keras tracks them."""
    if isinstance(structure, dict):
        return {key: plain(part) for key, part in structure.items()}
    return [plain(part) for part in structure] if isinstance(structure, list | tuple) else structure


def interface_of(model: Any) -> Interface:
    try:
        declared = plain(model.input) if model.inputs else None
    except (AttributeError, ValueError):  # a subclassed model has neither, and a Sequential may have only the list
        declared = getattr(model, "inputs", None) and model.inputs[0]
    if declared is not None:
        return _numbered({"input": mapped(declared, object, _declared)}, is_declared=True)
    if (specs := getattr(model, "_saved_model_inputs_spec", None)) is not None:  # Keras 2
        entrances = mapped(plain(specs), object, lambda spec: Entrance("", tuple(spec.shape), spec.dtype.name))
        return _numbered({"input": entrances}, is_declared=False)
    shapes = getattr(model, "_build_shapes_dict", None) or {"input": getattr(model, "_build_input_shape", None)}
    if None in shapes.values():
        fix = "call it once on a batch of data, or if that is not enough, call model.build(batch.shape)"
        raise NotSupportedError("does not know the shapes of its inputs", fix=fix)
    return _numbered({key.removesuffix("_shape"): _from_shapes(shape) for key, shape in shapes.items()}, False)


def _declared(x: Any) -> Entrance:
    return Entrance(x._keras_history[0].name, tuple(x.shape), getattr(x.dtype, "name", x.dtype))


def _from_shapes(shapes: Any) -> Any:
    if isinstance(shapes, dict):
        return {key: _from_shapes(part) for key, part in shapes.items()}
    if all(size is None or isinstance(size, int) for size in shapes):
        return Entrance("", tuple(shapes), None)
    return [_from_shapes(part) for part in shapes]


def _numbered(arguments: dict[str, Any], is_declared: bool) -> Interface:
    """An input is named by its key in a dictionary, else by its layer, else by the argument that holds it."""
    inputs: list[Entrance] = []

    def number(part: Any, name: str, is_key: bool) -> Any:
        if isinstance(part, dict):
            return {key: number(part[key], str(key), True) for key in sorted(part)}
        if isinstance(part, list):
            return [number(one, name, is_key) for one in part]
        stem, taken = name if is_key else part.name or name, {entrance.name for entrance in inputs}
        name = next(free for free in (f"{stem}_{n}" if n else stem for n in count()) if free not in taken)
        inputs.append(part._replace(name=name))
        return len(inputs) - 1

    return Interface(inputs, [number(part, name, False) for name, part in arguments.items()], is_declared)
