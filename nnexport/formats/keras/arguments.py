"""What a converter declares of a Keras layer's arguments, and the refusal of any other that is switched on."""

from collections.abc import Mapping
from typing import Any

from nnexport.formats.keras.network import flattened
from nnexport.formats.keras.settings import WAY_OUT, custom_layer, unsupported

_TRAINING_SUFFIXES = ("_initializer", "_regularizer", "_constraint")
_FLOAT_POLICIES = ("float32", "float64", "float16", "bfloat16", "mixed_float16", "mixed_bfloat16")

OF_EVERY_LAYER = "name trainable dtype autocast seed batch_input_shape __passive_serialization__"


class Declaration:
    """The arguments of a constructor or of a call, as words.

    `reads` are those that the converter honours, and `idle` those that cannot change the result at inference; `*`
    stands for all others. Two marks may follow a name:

        axis?   may be null. Without the mark a null is refused, since in Keras it seldom means the default.
        axis!   every release of Keras saves it, so a layer that lacks it is the user's own class of the same name.
    """

    def __init__(self, reads: str = "", idle: str = "") -> None:
        words = [*reads.split(), *idle.split()]
        self.reads, self.idle = ({word.rstrip("?!") for word in text.split()} for text in (reads, idle))
        self._nullable = {word.rstrip("?!") for word in words if "?" in word}
        self._always_saved = {word.rstrip("?!") for word in words if "!" in word}

    def __contains__(self, key: str) -> bool:
        return key in self.reads or key in self.idle or "*" in self.idle or key.endswith(_TRAINING_SUFFIXES)

    def check(self, values: Mapping[str, Any]) -> None:
        if not self._always_saved <= values.keys():
            raise custom_layer()
        refused = {
            key: value
            for key, value in values.items()
            if (value is None and key in self.reads - self._nullable) or not (key in self or is_off(value))
        }
        if refused:
            error = unsupported(*refused.popitem(), fix=WAY_OUT)
            error.cause = "; ".join([*(unsupported(*item).cause for item in refused.items()), error.cause])
            raise error


def is_off(value: Any) -> bool:
    """Keras adds its options with such a default, so a file from a later release still opens if it leaves them be."""
    return all(leaf is None or leaf is False for leaf in flattened(value))


def _policy(config: Mapping[str, Any]) -> Any:
    """Its name, if it is a plain one."""
    policy = config.get("dtype") or "float32"
    if isinstance(policy, dict) and policy["class_name"] in ("DTypePolicy", "FloatDTypePolicy", "Policy"):
        return policy["config"]["name"]
    return policy


def compute_dtype(config: Mapping[str, Any]) -> str:
    return str(_policy(config)).removeprefix("mixed_")


def require_float_policy(config: Mapping[str, Any]) -> None:
    """Any float policy is computed in float32."""
    if (policy := _policy(config)) not in _FLOAT_POLICIES:
        raise unsupported("dtype", policy, "export the float model from before it was quantized")
