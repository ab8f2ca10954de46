"""Normalizations that NNTrainer lacks."""

from collections.abc import Sequence
from math import prod
from typing import Annotated, NamedTuple

import numpy as np

from nnexport import ops
from nnexport.errors import DataError, ShapeError
from nnexport.graph import Shape, Tensor
from nnexport.layers.base import Layer
from nnexport.layers.normalization import Center, Epsilon, Scale, along, standardize
from nnexport.layers.weights import Weight
from nnexport.lowering import Builder, Value, sample_axis
from nnexport.properties import BOOL, INTEGER, POSITIVE, POSITIVE_FLOAT, list_of

Axes = Annotated[tuple[int, ...], list_of(INTEGER), "The axes that the norm spans"]


def _rising(axes: Sequence[int], rank: int) -> list[int]:
    return sorted({sample_axis(axis, rank) for axis in axes})


def _sizes(axes: Sequence[int], shape: Shape) -> Shape:
    return tuple(shape[axis] for axis in _rising(axes, len(shape)))


def unit_length(build: Builder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    stored = sorted({x.stored_axis(axis) for axis in axes})
    squares = build.add(ops.Sum(keep_dims=True), build.add(ops.Mul(), x.tensor, x.tensor), stored)
    return x.holding(_over_root(build, x.tensor, build.add(ops.Maximum(), squares, float(epsilon))))


def _over_root(build: Builder, x: Tensor, square: Tensor) -> Tensor:
    return build.add(ops.Mul(), x, build.add(ops.Rsqrt(), square))


class UnitNormalizationProps(NamedTuple):
    axis: Axes = (-1,)
    epsilon: Annotated[float, POSITIVE_FLOAT, "The least sum of squares"] = 1e-12


class UnitNormalization(Layer[UnitNormalizationProps], type_name="unit_normalization", extension=True):
    """Scales to a Euclidean length of 1 over some axes."""

    def lower(self, build: Builder, x: Value) -> Value:
        return unit_length(build, x, self.props.axis, self.props.epsilon)


class RMSNormalizationProps(NamedTuple):
    axis: Axes = (-1,)
    epsilon: Annotated[float, POSITIVE_FLOAT, "Added to the mean square"] = 1e-6
    variance: Annotated[bool, BOOL, "Use the variance in place of the mean square"] = False


class RMSNormalization(Layer[RMSNormalizationProps], type_name="rms_normalization", extension=True):
    """Divides by the root of the mean square over some axes, then applies gamma."""

    weights_help = "gamma, with the sizes of the listed axes in rising order"

    def weight_specs(self, shape: Shape) -> list[Weight]:
        return [Weight("gamma", _sizes(self.props.axis, shape), "ones")]

    def lower(self, build: Builder, x: Value) -> Value:
        axes, mean = _rising(self.props.axis, x.rank), ops.Mean(keep_dims=True)
        stored, spread = sorted(map(x.stored_axis, axes)), x.tensor
        if self.props.variance:
            spread = build.add(ops.Sub(), spread, build.add(mean, spread, stored))
        square = build.add(mean, build.add(ops.Mul(), spread, spread), stored)
        y = _over_root(build, x.tensor, build.add(ops.Add(), square, float(self.props.epsilon)))
        return x.holding(build.add(ops.Mul(), y, along(x, axes, self.weights["gamma"])))


class GroupNormalizationProps(NamedTuple):
    groups: Annotated[int, POSITIVE, "Number of equal blocks of channels"]
    axis: Annotated[int, INTEGER, "The channel axis"] = 1
    epsilon: Epsilon = 0.001
    center: Center = True
    scale: Scale = True


class GroupNormalization(Layer[GroupNormalizationProps], type_name="group_normalization", extension=True):
    """Gives each group of a sample's channels mean 0 and variance 1, then applies gamma and beta."""

    weights_help = "gamma [channels]; beta [channels]"

    def weight_specs(self, shape: Shape) -> list[Weight]:
        props, size = self.props, _sizes([self.props.axis], shape)
        if size[0] % props.groups:
            raise ShapeError(f"groups={props.groups} does not divide {size[0]} channels", fix="choose a divisor")
        return [Weight("gamma", size, "ones")] * props.scale + [Weight("beta", size, "zeros")] * props.center

    def lower(self, build: Builder, x: Value) -> Value:
        shape, axis, groups = x.tensor.shape, x.stored_axis(self.props.axis), self.props.groups
        grouped = build.reshape(x.tensor, (shape[0], prod(shape[1:axis]), groups, prod(shape[axis:]) // groups))
        y = build.reshape(standardize(build, grouped, [1, 3], self.props.epsilon), shape)
        for name, op in (("gamma", ops.Mul()), ("beta", ops.Add())):
            if name in self.weights:
                y = build.add(op, y, along(x, [x.axes[axis]], self.weights[name]))
        return x.holding(y)


class NormalizationProps(NamedTuple):
    axis: Annotated[tuple[int, ...], list_of(INTEGER), "The axes with their own statistics"] = ()
    invert: Annotated[bool, BOOL, "Undo the normalization instead"] = False


class Normalization(Layer[NormalizationProps], type_name="normalization", extension=True):
    """(x - mean) / max(sqrt(variance), 1e-7), with fixed statistics."""

    weights_help = "mean and variance, each with the sizes of the listed axes in rising order"

    def weight_specs(self, shape: Shape) -> list[Weight]:
        sizes = _sizes(self.props.axis, shape) or (1,)
        return [Weight("mean", sizes, "zeros", trained=False), Weight("variance", sizes, "ones", trained=False)]

    def lower(self, build: Builder, x: Value) -> Value:
        axes, variance = _rising(self.props.axis, x.rank), self.weights["variance"]
        if not variance.min() >= 0:
            raise DataError("variance is negative or NaN", fix="check that the weights belong to this model")
        mean, deviation = along(x, axes, self.weights["mean"]), np.maximum(np.sqrt(variance), 1e-7)
        if self.props.invert:
            return x.holding(build.add(ops.Add(), build.add(ops.Mul(), x.tensor, along(x, axes, deviation)), mean))
        return x.holding(build.add(ops.Mul(), build.add(ops.Sub(), x.tensor, mean), along(x, axes, 1 / deviation)))
