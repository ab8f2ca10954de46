"""Finds a layer class by its type name."""

from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from nnexport.errors import NotSupportedError, UsageError, suggest
from nnexport.layers.base import Layer
from nnexport.properties import fields

AnyLayer = TypeVar("AnyLayer", bound=type[Layer[Any]])

_ELSEWHERE = {"dense": "fully_connected", "linear": "fully_connected"}  # what other frameworks call a type
_registered: dict[str, type[Layer[Any]]] = {}


@cache
def _built_in() -> dict[str, type[Layer[Any]]]:
    modules = [import_module(f"{__package__}.{path.stem}") for path in Path(__file__).parent.glob("[a-z]*.py")]
    members = [member for module in modules for member in vars(module).values() if _is_named_layer(member)]
    return {member.type_name: member for member in members}


def _is_named_layer(member: object) -> bool:
    return type(member) is type and issubclass(member, Layer) and "type_name" in vars(member)


def layer_types() -> dict[str, type[Layer[Any]]]:
    """Every built-in and registered type, sorted by name."""
    return dict(sorted((_built_in() | _registered).items()))


def layer_type(name: str) -> type[Layer[Any]]:
    key = name.strip().lower()
    if found := _built_in().get(key) or _registered.get(key):
        return found
    remedy = suggest(_ELSEWHERE.get(key, key), layer_types())
    raise NotSupportedError(f"the layer type '{name}' is unknown (add your own with register_layer)", fix=remedy)


def register_layer(layer_class: AnyLayer) -> AnyLayer:
    """Make a subclass of `Layer` known to `Model.add` and to INI files. Works as a class decorator."""
    if not _is_named_layer(layer_class):
        raise UsageError(
            f"{layer_class!r} is not a named layer type", fix='declare it as class Mine(Layer[Props], type_name="mine")'
        )
    if layer_class.type_name in _built_in():
        raise UsageError(f"the layer type '{layer_class.type_name}' is built in", fix="choose another type_name")
    fields(layer_class.props_type)  # a faulty declaration fails here rather than at its first use
    _registered[layer_class.type_name] = layer_class
    return layer_class
