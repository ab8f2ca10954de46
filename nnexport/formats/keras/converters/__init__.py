"""One function for each Keras layer or operation, which adds the layers that compute it."""

from importlib import import_module

from nnexport.errors import FormatError, NotSupportedError, listing, place
from nnexport.formats.keras.converters.table import LAYERS, Converter
from nnexport.formats.keras.network import NeedsCode, Spec
from nnexport.formats.keras.settings import WAY_OUT, custom_layer
from nnexport.formats.keras.tfmot_weights import is_tfmot, wrapped_kinds

# Imported in this order until the class is found, so that a plain network pays for no more than it uses.
_MODULES = (
    *("core", "activations", "convolutions", "pooling", "merges", "shapes", "normalizations"),
    *("projections", "recurrent", "attention", "images", "masking", "wrappers", "attention_variants", "features"),
    "tfmot",
)
_INEXPRESSIBLE = {
    "Nonzero": ("the size of its result depends on the values", "use where with both choices, or top_k"),
    "Eig": ("its complex results come in an order that differs between backends", "use eigh on a symmetric matrix"),
    "ElasticTransform": ("draws random numbers", "apply it only in training"),
    "JVP": ("differentiates Python code", "write the derivative out"),
}
_HASHING = ("IntegerLookup", "StringLookup", "TextVectorization", "Hashing", "HashedCrossing")


def _find(layer: Spec) -> Converter | None:
    if layer.is_custom or layer.kind == "InputLayer":
        return None
    if layer.kind in ("TFOpLambda", "SlicingOpLambda") or "trainable" not in layer.config:
        from nnexport.formats.keras.converters.operations import find_operation

        if operation := find_operation(layer):
            return operation
    for module in _MODULES:
        if layer.kind not in LAYERS:
            import_module(f"{__name__}.{module}")
    converter = LAYERS.get(layer.kind)
    return converter if converter and converter.suits(layer.config) else None


def is_readable(layer: Spec) -> bool:
    return _find(layer) is not None


def layer_kinds() -> dict[str, list[str]]:
    """The names of the Keras classes that are read, by the module that reads them."""
    modules = [import_module(f"{__name__}.{module}").__name__ for module in _MODULES]
    return {
        name: [kind for kind, converter in LAYERS.items() if converter.convert.__module__ == module]
        for name, module in zip(_MODULES, modules)
    }


def converter_of(layer: Spec) -> Converter:
    with place(layer):
        if converter := _find(layer):
            return converter
        if layer.kind == "Lambda":
            raise NeedsCode("holds Python code, which is never run unasked")
        if layer.is_custom:
            raise custom_layer()
        if "trainable" not in layer.config and layer.kind in _INEXPRESSIBLE:
            raise NotSupportedError(*_INEXPRESSIBLE[layer.kind])
        if layer.kind in _HASHING:
            raise NotSupportedError("a hash or a hash table is not supported", fix="apply the layer before the model")
        # Keras saves a Pipeline as it does an operation, but it has code that can be traced.
        if layer.names_module and "trainable" not in layer.config and layer.kind != "Pipeline":
            raise NotSupportedError("this operation is not supported", fix=WAY_OUT)
        if is_tfmot(layer):
            raise NeedsCode(f"holds {' and '.join(wrapped_kinds(layer))}, which may be custom or not supported")
        what = f"the function {layer.config.get('function')}" if layer.kind == "TFOpLambda" else "this type"
        raise NeedsCode(f"{what} is custom or not supported")


def variables_of(layer: Spec) -> list[str]:
    converter = _find(layer)
    return converter.variables(layer.config) if converter else []


def by_owner(layer: Spec) -> dict[str, list[str]]:
    """The variables by the path to the object that holds them, which is empty for the layer itself."""
    owners: dict[str, list[str]] = {"": []}
    for variable in variables_of(layer):
        owners.setdefault(variable.rpartition("/")[0], []).append(variable)
    return owners


def wrong_weights(count: int, variables: list[str]) -> FormatError:
    return FormatError(
        f"has {count} weights where the built-in layer has {listing(variables) or 'none'}",
        fix=f"if it is custom or quantized, {WAY_OUT}",
    )
