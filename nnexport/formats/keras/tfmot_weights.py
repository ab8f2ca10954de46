"""Tells the weights of tensorflow-model-optimization's wrappers from those of the layers within them.

In an `.h5` file or a live model their order changes with the release, and with whether the model has been called, so
only their names are relied on. `tfmot_archive.py` is for `.keras` files, which have no names.
"""

import re
from collections.abc import Container
from typing import Any

from nnexport.formats.keras.network import Spec, as_name

QUANTIZING = ("QuantizeWrapper", "QuantizeWrapperV2")
CLUSTERING = ("ClusterWeights", "ClusterWeightsRNN", "ClusterWeightsMHA")

_COMPRESSED = ("kernel", "recurrent_kernel", "pointwise_kernel", "embeddings")
_OWN = re.compile(
    r"(?:^|/)(optimizer_step|pruning_step|mask|threshold|cluster_centroids|pulling_indices|ori_weights)(?:_[^:]*)?:"
    r"|(?:^|/)([^/]*_m(?:in|ax)):"
)


def is_tfmot(layer: Spec) -> bool:
    return layer.kind in (*QUANTIZING, *CLUSTERING, "PruneLowMagnitude", "QuantizeLayer") and not layer.is_custom


def wrapped_kinds(wrapper: Spec) -> list[str]:
    """The classes of its layer, and of what says how that is quantized."""
    parts = map(wrapper.config.get, ("layer", "quantize_config", "quantizer"))
    return [as_name(part["class_name"]) for part in parts if part]


def own_role(stored: str) -> str | None:
    """What a wrapper's own variable is, such as `mask` or `kernel_min`. None for a weight of the layer within."""
    found = _OWN.search(stored)
    return found and (found[1] or found[2])


def compressed(variables: list[str]) -> list[str]:
    """Those that are pruned or clustered."""
    return [name for name in variables if name.rpartition("/")[2] in _COMPRESSED]


def variable_named(attribute: str, variables: Container[str]) -> str:
    """Converters follow Keras 3, where a depthwise layer's `depthwise_kernel` is its `kernel`."""
    return attribute if attribute in variables else attribute.removeprefix("depthwise_")


def quantize_config(config: dict[str, Any]) -> dict[str, Any]:
    """The layer before a quantized one gets an OutputOnlyConfig, which leaves its weights alone."""
    saved: dict[str, Any] = config["quantize_config"]
    if saved["class_name"] != "OutputOnlyConfig":
        return saved
    within = quantize_config(saved["config"])
    return within | {"config": within["config"] | {"weight_attrs": []}}


def plain_activation(saved: Any) -> Any:
    match saved:
        case {"class_name": "QuantizeAwareActivation", "config": {"activation": within}}:
            return plain_activation(within)
        case {"class_name": "NoOpActivation"}:
            return "linear"
    return saved
