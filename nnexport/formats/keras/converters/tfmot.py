"""The wrappers of tensorflow-model-optimization, for quantization-aware training, pruning and clustering.

Each gives the layer within it the weights that it has at inference. In `call.weights`, a wrapper's own variables are
named `role:number`, as in `mask:0`.
"""

import re
from typing import Any

import numpy as np

from nnexport.errors import FormatError, NotSupportedError
from nnexport.formats.keras.call import Call
from nnexport.formats.keras.converters import converter_of, is_readable, variables_of
from nnexport.formats.keras.converters.activations import function_name
from nnexport.formats.keras.converters.table import converts
from nnexport.formats.keras.network import Spec
from nnexport.formats.keras.settings import SAVE_AGAIN
from nnexport.formats.keras.tfmot_weights import (
    CLUSTERING,
    QUANTIZING,
    compressed,
    plain_activation,
    quantize_config,
    variable_named,
)
from nnexport.graph import Array
from nnexport.layers import Connection
from nnexport.layers.activation import Activation
from nnexport.layers.fake_quant import FakeQuant
from nnexport.layers.identity import Identity
from nnexport.layers.shape import Reshape
from nnexport.ops.fake_quant import fake_quantize

# A user's own QuantizeConfig or Quantizer is code, which only a trace shows.
_CONFIGS = re.compile(r"(Default[8N]Bit(Conv|ConvTranspose|Activation|Output)?|NoOp)QuantizeConfig")
_QUANTIZERS = ("AllValuesQuantizer", "MovingAverageQuantizer", "LastValueQuantizer")
# tfmot makes a SeparableConv1D two-dimensional, between two Lambdas of its own. Their names tell what they do.
_OWN_LAMBDA = re.compile(r"sepconv1d_(expand|squeeze)(_\d+)?")


def _inner_variables(config: dict[str, Any]) -> list[str]:
    return variables_of(Spec(config["layer"]))


def _has_known_layer(config: dict[str, Any]) -> bool:
    layer = Spec(config["layer"])
    return _is_own_lambda(layer) or is_readable(layer)


def _is_own_lambda(layer: Spec) -> bool:
    is_from_tfmot = str(layer.config.get("module")).startswith("tensorflow_model_optimization.")
    return layer.kind == "Lambda" and is_from_tfmot and bool(_OWN_LAMBDA.fullmatch(layer.name))


def _has_known_config(config: dict[str, Any]) -> bool:
    return _has_known_layer(config) and bool(_CONFIGS.fullmatch(quantize_config(config)["class_name"]))


def _has_known_quantizer(config: dict[str, Any]) -> bool:
    quantizer = config.get("quantizer")
    return not quantizer or (quantizer["class_name"] in _QUANTIZERS and not quantizer["config"]["per_axis"])


def _own(call: Call, role: str) -> list[Array]:
    return [values for name, values in call.weights.items() if name.startswith(f"{role}:")]


def _run_inner(call: Call, changed: dict[str, Array], **settings: Any) -> list[Connection]:
    """The layer within takes the wrapper's name, which is the one that `model.summary()` shows."""
    entry = call.settings["layer"]
    spec = Spec(entry | {"config": entry["config"] | settings})
    if _is_own_lambda(spec):
        return [_with_unit_axis(call, spec)]
    inner = Call(call.draft, spec, call.name)
    inner.bind(call.args, dict(call.keywords), call.distributed)
    inner.read_weights = lambda: {name: array for name, array in call.weights.items() if ":" not in name} | changed
    results = converter_of(spec).run(inner)
    for y in results:  # a wrapper hands its input's mask to the layer, but Keras gives the wrapper's result none
        call.masks.pop(y, None)
    return results


def _with_unit_axis(call: Call, own_lambda: Spec) -> Connection:
    """Adds or drops it. The axis is the one value of the function's closure, which is saved beside its code."""
    _, _, [axis] = own_lambda.config["function"]
    shape = call.shape(call.x)
    rest = (1, *shape[axis:]) if "expand" in own_lambda.name else shape[axis + 1 :]
    return call.add(Reshape, call.x, shape=(*shape[1:axis], *rest))


def _ends(call: Call, role: str) -> tuple[Array, Array]:
    lows, highs = _own(call, f"{role}_min"), _own(call, f"{role}_max")
    if len(lows) != 1 or len(highs) != 1:
        raise FormatError(f"has no range for its {role}", fix=SAVE_AGAIN)
    return lows[0], highs[0]


def _rounded(call: Call, x: Connection, role: str, bits: int, part: str, narrow_range: bool = False) -> Connection:
    low, high = map(float, _ends(call, role))
    if not low < high:
        raise FormatError(f"has learnt no range: it goes from {low:g} to {high:g}", fix="train the model first")
    return call.add(FakeQuant, x, part=part, min=low, max=high, num_bits=bits, narrow_range=narrow_range)


@converts("QuantizeLayer", reads="quantizer?!", suits=_has_known_quantizer)
def quantize_layer(call: Call) -> Connection:
    call.require_inference()
    if not call.settings.get("quantizer"):
        return call.add(Identity, call.x)
    config = call.settings["quantizer"]["config"]
    role = next((name.partition("_min:")[0] for name in call.weights if "_min:" in name), "input")
    return _rounded(call, call.x, role, config["num_bits"], "", config["narrow_range"])


@converts(*QUANTIZING, reads="layer! quantize_config!", variables=_inner_variables, suits=_has_known_config, wraps=True)
def quantize_wrapper(call: Call) -> list[Connection]:
    """Which ranges a wrapper has learnt shows in its variables: before and after the activation, and of the output."""
    call.require_inference()
    config, inner = quantize_config(call.spec.config)["config"], Spec(call.settings["layer"])
    bits, weights = config.get("num_bits_activation", 8), {}
    for attribute in config.get("weight_attrs", ()):
        name = variable_named(attribute, call.weights)
        ends = _ends(call, attribute)
        weights[name] = fake_quantize(call.weights[name], *ends, config.get("num_bits_weight", 8), narrow_range=True)

    activation = plain_activation(inner.config.get("activation"))
    is_late = bool(_own(call, "pre_activation_min"))  # the activation comes after a range
    settings = {"activation": "linear" if is_late else activation} if activation else {}
    y, *others = _run_inner(call, weights, **settings)
    if is_late:
        y = _rounded(call, y, "pre_activation", bits, "pre_activation")
        y = call.add(Activation, y, part="activation", activation=function_name(activation, call.major))
    for role in ("post_activation", "output"):
        if _own(call, f"{role}_min"):
            y = _rounded(call, y, role, bits, role)
    return [y, *others]


def _paired(call: Call, role: str) -> dict[str, Array]:
    """The wrapper has one such variable for each kernel of the layer, in order, or else none."""
    names = compressed(_inner_variables(call.spec.config))
    own = _own(call, role)
    if own and len(own) != len(names):
        raise NotSupportedError("does not say which weights it acts on", fix="strip the wrappers from the model first")
    return dict(zip(names, own))


@converts(
    "PruneLowMagnitude",
    reads="layer!",
    idle="pruning_schedule! block_size block_pooling_type",
    variables=_inner_variables,
    suits=_has_known_layer,
    wraps=True,
)
def prune_low_magnitude(call: Call) -> list[Connection]:
    """A training step moves the pruned weights too, so they are zero only once the mask is applied."""
    return _run_inner(call, {name: call.weights[name] * mask for name, mask in _paired(call, "mask").items()})


@converts(
    *CLUSTERING,
    reads="layer! preserve_sparsity",
    idle="number_of_clusters! cluster_centroids_init cluster_gradient_aggregation cluster_per_channel",
    variables=_inner_variables,
    suits=_has_known_layer,
    wraps=True,
)
def cluster_weights(call: Call) -> list[Connection]:
    """Each weight becomes its nearest centroid. With `cluster_per_channel` there is a row of those for each filter."""
    weights = {}
    for name, centroids in _paired(call, "cluster_centroids").items():
        if centroids.ndim > 1 and call.settings["layer"]["config"].get("data_format") == "channels_first":
            raise NotSupportedError("clusters each channel of a channels-first layer", fix="strip the wrappers first")
        if call.settings.get("preserve_sparsity"):
            centroids = np.where(np.abs(centroids) == np.abs(centroids).min(axis=-1, keepdims=True), 0, centroids)
        weights[name] = _nearest(call.weights[name], centroids)
    return _run_inner(call, weights)


def _nearest(weights: Array, centroids: Array) -> Array:
    nearest = np.full_like(weights, np.inf)
    for centroid in centroids.T:
        nearest = np.where(np.abs(weights - centroid) < np.abs(weights - nearest), centroid, nearest)
    return nearest
