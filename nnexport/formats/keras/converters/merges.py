"""Layers that merge several inputs, or one with constants."""

from typing import Any

import numpy as np

from nnexport.formats.keras.call import Call, listed
from nnexport.formats.keras.converters.table import converts
from nnexport.layers import Connection, Layer
from nnexport.layers.arithmetic import Addition, Multiply, Subtract
from nnexport.layers.merging import Average, Maximum, Minimum, WithConstant
from nnexport.layers.routing import Concat

_MERGES: dict[str, type[Layer[Any]]] = {
    "Subtract": Subtract,
    "Multiply": Multiply,
    "Average": Average,
    "Maximum": Maximum,
    "Minimum": Minimum,
}


def with_constant(call: Call, x: Connection, operation: str, constant: Any, part: str = "") -> Connection:
    values = np.asarray(constant).astype(np.float32, casting="same_kind")
    if values.ndim == 0:
        return call.add(WithConstant, x, part=part, operation=operation, value=float(values))
    return call.add(WithConstant, x, part=part, weights={"constant": values}, operation=operation, shape=values.shape)


@converts("Add")
def add(call: Call) -> Connection:
    return call.add(Addition, *call.inputs, broadcast=True)


@converts(*_MERGES)
def merge(call: Call) -> Connection:
    return call.add(_MERGES[call.spec.kind] if len(call.inputs) > 1 else Addition, *call.inputs)


@converts("Concatenate")
def concatenate(call: Call) -> Connection:
    return call.add(Concat, *call.inputs, axis=call.settings.get("axis", -1))


@converts("Dot")
def dot(call: Call) -> Connection:
    from nnexport.layers.products import Dot

    axes, normalize = listed(call.settings["axes"]), bool(call.settings.get("normalize"))
    return call.add(Dot, *call.inputs, axes=axes, normalize=normalize)


@converts("Rescaling")
def rescaling(call: Call) -> Connection:
    scale, offset = np.asarray(call.settings["scale"]), call.settings.get("offset", 0)
    if scale.ndim == 1 and call.major == 3:  # it follows the global data format, which no file records
        shape = call.shape(call.x)
        if len(shape) == 4 and shape[1] == len(scale) != shape[3]:
            scale = scale[:, None, None]
    if offset == 0:
        return with_constant(call, call.x, "multiply", scale)
    return with_constant(call, with_constant(call, call.x, "multiply", scale, part="scale"), "add", offset)


@converts("LayerScale", variables=lambda config: ["gamma"])
def layer_scale(call: Call) -> Connection:
    """Of the ConvNeXt in keras.applications."""
    call.settings.ignore("init_values")
    return with_constant(call, call.x, "multiply", call.weights["gamma"].reshape(call.settings["projection_dim"]))


@converts("CustomScaleLayer", "Custom>CustomScaleLayer")
def scaled_residual(call: Call) -> Connection:
    """Of the InceptionResNetV2 in keras.applications."""
    x, branch = call.inputs
    return call.add(Addition, x, with_constant(call, branch, "multiply", call.settings["scale"], part="scale"))
