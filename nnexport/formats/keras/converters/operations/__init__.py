"""Functions applied to Keras tensors: `keras.ops` in Keras 3, `TFOpLambda` in Keras 2, and TensorFlow's traced ops."""

from importlib import import_module

from nnexport.formats.keras.converters.operations.table import OPERATIONS, Operation, spelling
from nnexport.formats.keras.converters.table import Converter
from nnexport.formats.keras.network import Spec

# Imported in this order until the function is found.
_OF_KERAS = (
    "elementwise",
    "activations",
    "shapes",
    "reductions",
    "indexing",
    "products",
    "networks",
    "images",
    "signals",
    "resizing",
    "sampling",
    "linear_systems",
    "decompositions",
    "iterations",
    "counting",
    "ctc",
    "bits",
    "complex_numbers",
)
_WRAPPERS = ("TFOpLambda", "SlicingOpLambda")
_PACKAGES = ("math.", "nn.", "linalg.", "image.", "__operators__.")


def find_operation(layer: Spec) -> Converter | None:
    if layer.kind in _WRAPPERS:
        name = str(layer.config.get("function")).removeprefix("compat.v1.")
        name = next((name.removeprefix(package) for package in _PACKAGES if name.startswith(package)), name)
        found = _find(f"tf.{name}", ("tensorflow", "complex_numbers"))
    else:
        found = named_operation(layer.kind)
    return found and Converter(found.convert)


def _find(name: str, modules: tuple[str, ...]) -> Operation | None:
    for module in modules:
        if spelling(name) not in OPERATIONS:
            import_module(f"{__name__}.{module}")
    return OPERATIONS.get(spelling(name))


def named_operation(name: str) -> Operation | None:
    """By the name of its class in Keras, or by `raw.` and the name of an op in a TensorFlow graph."""
    return _find(name, ("graph_ops", "graph_indexing", "complex_numbers") if name.startswith("raw.") else _OF_KERAS)
