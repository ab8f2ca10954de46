"""Layers that give each token or position its vector."""

from typing import Annotated, NamedTuple

import numpy as np

from nnexport import limits, ops
from nnexport.errors import ShapeError
from nnexport.graph import DType, Shape
from nnexport.layers.base import Layer
from nnexport.layers.keys import KeepRank, show_shape
from nnexport.layers.weights import Weight
from nnexport.lowering import Builder, Value
from nnexport.properties import POSITIVE


class EmbeddingProps(NamedTuple):
    in_dim: Annotated[int, POSITIVE, "Number of rows; every index lies below it"]
    out_dim: Annotated[int, POSITIVE, "Width of a row"]
    keep_rank: Annotated[KeepRank, "True turns 1:1:T into 1:T:out_dim; false appends an axis to any shape"] = True


class Embedding(Layer[EmbeddingProps], type_name="embedding"):
    """Looks up a row for each index. Indices given as floats are truncated."""

    has_weighted_keys = True
    takes_integers = True
    weights_help = "Embedding [in_dim, out_dim]"

    def weight_specs(self, shape: Shape) -> list[Weight]:
        return [self.matrix("Embedding", (self.props.in_dim, self.props.out_dim))]

    def lower(self, build: Builder, x: Value) -> Value:
        shape = x.shape
        if self.props.keep_rank:
            if shape[1:-1] != (1, 1):
                raise ShapeError(f"cannot take indices of {show_shape(shape)}", fix="give them as 1:1:steps")
            shape = (shape[0], 1, shape[3])
        indices = build.reshaped(x.holding(build.cast(x.tensor, DType.INT32)), shape)
        return Value.of(build.add(ops.Gather(), self.weights["Embedding"], indices.tensor))


class PositionalEncodingProps(NamedTuple):
    max_timestep: Annotated[int, POSITIVE, "At least the number of steps"]


class PositionalEncoding(Layer[PositionalEncodingProps], type_name="positional_encoding"):
    """Adds sines at even and cosines at odd positions of each step's vector."""

    def lower(self, build: Builder, x: Value) -> Value:
        if x.rank < 3 or x.shape[-2] > self.props.max_timestep:
            raise ShapeError(
                f"an input of {show_shape(x.shape)} is not a sequence within max_timestep={self.props.max_timestep}",
                fix="raise max_timestep to the input's height",
            )
        steps, width = x.shape[-2:]
        limits.TABLE_ELEMENTS.check(steps * width)
        table = np.arange(steps)[:, None] / 10000 ** (np.arange(width) // 2 * 2 / width)
        table[:, ::2], table[:, 1::2] = np.sin(table[:, ::2]), np.cos(table[:, 1::2])
        return x.holding(build.add(ops.Add(), x.tensor, x.constant(table)))
