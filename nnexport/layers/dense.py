"""The fully connected layer."""

from typing import Annotated, NamedTuple

from nnexport.graph import Shape
from nnexport.layers.base import Layer
from nnexport.layers.weights import Weight
from nnexport.lowering import Builder, Value
from nnexport.properties import POSITIVE


class FullyConnectedProps(NamedTuple):
    unit: Annotated[int, POSITIVE, "Width of the result"]
    lora_rank: Annotated[int | None, POSITIVE, "Rank of a LoRA adapter, which is merged into the weight"] = None
    lora_alpha: Annotated[int | None, POSITIVE, "The adapter is scaled by lora_alpha / lora_rank"] = None


class FullyConnected(Layer[FullyConnectedProps], type_name="fully_connected"):
    """x @ weight + bias along the last axis, with no implicit flatten."""

    has_weighted_keys = True
    weights_help = "weight [width, unit]; bias [unit]; with lora_rank, loraA [width, rank] and loraB [rank, unit]"

    def weight_specs(self, shape: Shape) -> list[Weight]:
        width, unit, rank = shape[-1], self.props.unit, self.props.lora_rank
        specs = [
            self.matrix("weight", (width, unit), trained=not rank),
            *self.bias("bias", unit, trained=not rank, stored_as="activations"),
        ]
        if rank:
            specs += [Weight("loraA", (width, rank), "zeros"), Weight("loraB", (rank, unit), "lecun_normal")]
        return specs

    def lower(self, build: Builder, x: Value) -> Value:
        weight, rank = self.weights["weight"], self.props.lora_rank
        if rank and not build.lowering.shapes_only:
            if x.rank == 4 and x.shape[1] > 1:
                build.warn("NNTrainer miscomputes LoRA on more than one channel; this is the intended result")
            merged = (self.weights["loraA"] * ((self.props.lora_alpha or rank) / rank)) @ self.weights["loraB"]
            merged += weight
            weight = merged
        x = build.with_last(x, -1)
        return x.holding(build.dense(x.tensor, weight, self.weights.get("bias")))
