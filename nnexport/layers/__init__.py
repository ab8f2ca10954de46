"""Layer types: each has a property tuple, weights and a lowering to ops.

A class with a `type_name` in any module of this package is a built-in type. Modules load only when they are needed.
"""

from nnexport.layers.base import Layer
from nnexport.layers.keys import Connection, NodeProps, NoProps, WeightedProps
from nnexport.layers.registry import layer_type, layer_types, register_layer
from nnexport.layers.weights import Weight

__all__ = [
    "Connection",
    "Layer",
    "NoProps",
    "NodeProps",
    "Weight",
    "WeightedProps",
    "layer_type",
    "layer_types",
    "register_layer",
]
