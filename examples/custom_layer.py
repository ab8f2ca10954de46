"""A layer type of your own, with properties, weights and a TFLite form."""

from typing import Annotated, NamedTuple

import numpy as np

import nnexport
from nnexport import ops
from nnexport.lowering import Builder, Value
from nnexport.properties import POSITIVE_FLOAT


class SoftCapProps(NamedTuple):
    limit: Annotated[float, POSITIVE_FLOAT, "No result lies further from zero"] = 1.0


@nnexport.register_layer
class SoftCap(nnexport.Layer[SoftCapProps], type_name="soft_cap"):
    """limit * tanh(gain * x / limit), with a gain for each channel."""

    weights_help = "gain [channels]"

    def weight_specs(self, shape: tuple[int, ...]) -> list[nnexport.Weight]:
        return [nnexport.Weight("gain", (shape[1], 1, 1), "ones")]

    def lower(self, build: Builder, x: Value) -> Value:
        factors = x.constant(self.weights["gain"] / self.props.limit)  # arranged to match however x is stored
        capped = build.add(ops.Tanh(), build.add(ops.Mul(), x.tensor, factors))
        return x.holding(build.add(ops.Mul(), capped, self.props.limit))


model = nnexport.Model()
model.add("input", "name=image | input_shape=3:8:8")
model.add("conv2d", "name=conv | filters=4 | kernel_size=3,3")
model.add("soft_cap", "name=cap | limit=2.5")
model["cap"].set_weights(np.array([0.5, 1.0, 1.5, 2.0]))
model.randomize_weights()  # those of conv

images = np.random.default_rng(0).standard_normal((100, 3, 8, 8), np.float32)
print(nnexport.export(model, "soft_cap.tflite", quantize="int8", data=images).report)
