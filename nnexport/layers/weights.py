"""How a layer declares its weights, and how random ones are drawn."""

from math import prod, sqrt
from typing import Any, Literal, NamedTuple

import numpy as np

from nnexport.errors import DataError, ShapeError
from nnexport.graph import Array, Shape

INITIALIZERS = (
    "zeros",
    "ones",
    "lecun_normal",
    "lecun_uniform",
    "xavier_normal",
    "xavier_uniform",
    "he_normal",
    "he_uniform",
    "none",
)


class Weight(NamedTuple):
    name: str
    shape: Shape
    initializer: str = "xavier_uniform"
    output_axis: int = -1  # tells the fan-out from the fan-in
    trained: bool = True  # an optimizer keeps state for it
    stored_as: Literal["weights", "activations", "float32"] = "weights"  # which of the model's types a .bin uses

    @property
    def size(self) -> int:
        return prod(self.shape)

    def placeholder(self) -> Array:
        """Zeros that take no memory."""
        return np.ndarray(self.shape, np.float32, bytes(4), strides=(0,) * len(self.shape))

    def fit(self, values: Array) -> Array:
        """`values` in this weight's shape. Only axes of size 1 may differ, so no order is ever guessed."""
        if [size for size in values.shape if size != 1] != [size for size in self.shape if size != 1]:
            raise ShapeError(
                f"the weight '{self.name}' has shape {list(values.shape)}", fix=f"give it shape {list(self.shape)}"
            )
        return values.reshape(self.shape)

    def draw(self, random: "np.random.Generator") -> Array:
        if self.initializer in ("zeros", "ones", "none"):
            return np.full(self.shape, self.initializer == "ones", np.float32)
        family, distribution = self.initializer.split("_")
        fan_out = self.shape[self.output_axis] if self.shape else 1
        fan_in = self.size // fan_out
        deviation = sqrt({"lecun": 1 / fan_in, "he": 2 / fan_in, "xavier": 2 / (fan_in + fan_out)}[family])
        if distribution == "normal":
            values = random.standard_normal(self.shape, np.float32)
        else:
            values = random.random(self.shape, np.float32)
            values -= 0.5
            deviation *= sqrt(12)
        values *= deviation
        return values


def as_weights(name: str, values: Any) -> Array:
    """A float32 array; one that already is so is not copied."""
    try:
        return np.asarray(values).astype(np.float32, casting="same_kind", copy=False)
    except (TypeError, ValueError):
        raise DataError(f"the weight '{name}' is not an array of real numbers", fix="pass a numpy array") from None
