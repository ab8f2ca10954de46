"""Names the variables of a tensorflow-model-optimization wrapper in a `.keras` file, which only numbers them.

Keras stores a layer's trainable variables and then its others, each in the order in which they were made:

    QuantizeLayer        min, max, step
    QuantizeWrapper      (copies of other weights), each kernel, step, (cluster indices), a min and a max for each range
    ClusterWeights       each kernel with its centroids, and then the indices of each
    PruneLowMagnitude    each kernel, then a mask and a threshold for each, step

A wrapper that quantizes or clusters takes the kernels away from its layer, so they are stored only here.
"""

from itertools import pairwise, product

from nnexport.errors import FormatError
from nnexport.formats.keras.converters import variables_of
from nnexport.formats.keras.network import Spec
from nnexport.formats.keras.tfmot_weights import (
    CLUSTERING,
    QUANTIZING,
    compressed,
    plain_activation,
    quantize_config,
    variable_named,
)
from nnexport.graph import Array

_ROUNDED_BEFORE = ("softmax", "sigmoid", "tanh")  # their kernels fix the result's range, so that of the input is learnt


def named_variables(wrapper: Spec, stored: list[Array]) -> dict[str, Array]:
    """Kernels get the names that their layer has for them, and the wrapper's own variables `role:number`."""
    if wrapper.kind in QUANTIZING:
        return _quantizing(wrapper, stored)
    if wrapper.kind in CLUSTERING:
        return _clustering(wrapper, stored)
    if wrapper.kind == "QuantizeLayer":
        return _ranges(["input"] if wrapper.config.get("quantizer") else [], stored[:-1])
    return {f"mask:{index}": mask for index, (mask, after) in enumerate(pairwise(stored[:-1])) if not after.ndim}


def _quantizing(wrapper: Spec, stored: list[Array]) -> dict[str, Array]:
    config = quantize_config(wrapper.config)["config"]
    attributes = config.get("weight_attrs", [])
    step = next((index for index, values in enumerate(stored) if not values.ndim), -1)
    if step < len(attributes):
        raise _unexpected()
    ends = [values for values in stored[step + 1 :] if values.ndim < 2]
    others = len(ends) // 2 - len(attributes)
    roles = ["output"] * (others > 0)
    if config.get("activation_attrs"):
        roles = ["output"] * bool(config.get("quantize_output"))
        if others - len(roles) == 2:
            roles = ["pre_activation", "post_activation", *roles]
        elif others > len(roles):  # a layer whose activation follows a batch norm has neither
            activation = plain_activation(wrapper.config["layer"]["config"].get("activation"))
            roles = ["pre_activation" if activation in _ROUNDED_BEFORE else "post_activation", *roles]
    names = [variable_named(attribute, variables_of(wrapper)) for attribute in attributes]
    return dict(zip(names, stored[step - len(names) : step])) | _ranges([*attributes, *roles], ends)


def _ranges(roles: list[str], ends: list[Array]) -> dict[str, Array]:
    if len(ends) != 2 * len(roles):
        raise _unexpected()
    return {f"{role}_{end}:0": values for (role, end), values in zip(product(roles, ("min", "max")), ends)}


def _clustering(wrapper: Spec, stored: list[Array]) -> dict[str, Array]:
    names = compressed(variables_of(wrapper)) if stored else []  # a frozen or depthwise layer is left as it is
    if len(stored) != 3 * len(names):
        raise _unexpected()
    centroids = {f"cluster_centroids:{index}": stored[2 * index + 1] for index in range(len(names))}
    return dict(zip(names, stored[::2])) | centroids


def _unexpected() -> FormatError:
    return FormatError("has other variables than this wrapper makes", fix="save the model as .h5, which names them")
