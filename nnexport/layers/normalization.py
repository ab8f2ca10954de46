"""Batch, layer and L2 normalization."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from nnexport import ops
from nnexport.errors import DataError, ShapeError
from nnexport.graph import Array, Constant, Shape, Tensor
from nnexport.layers.base import Layer
from nnexport.layers.keys import AXIS, Decay, Initializer, show_shape
from nnexport.layers.weights import Weight
from nnexport.lowering import Builder, Value, sample_axis
from nnexport.properties import BOOL, EXTENSION, POSITIVE_FLOAT, list_of, real

Epsilon = Annotated[float, POSITIVE_FLOAT, "Added to the variance"]
Center = Annotated[bool, BOOL, EXTENSION, "False leaves out beta"]
Scale = Annotated[bool, BOOL, EXTENSION, "False leaves out gamma"]


class BatchNormalizationProps(NamedTuple):
    epsilon: Epsilon = 0.001
    moving_mean_initializer: Initializer = "zeros"
    moving_variance_initializer: Initializer = "ones"
    beta_initializer: Initializer = "zeros"
    gamma_initializer: Initializer = "ones"
    momentum: Annotated[float, real(0, 1, exclusive=True), "Training only"] = 0.99
    axis: Annotated[
        int | None, AXIS, "The axis with its own statistics; by default 1, or the last if that is 1 long"
    ] = None
    weight_decay: Decay = 0.0
    bias_decay: Decay = 0.0
    center: Center = True
    scale: Scale = True


class LayerNormalizationProps(NamedTuple):
    axis: Annotated[tuple[int, ...], list_of(AXIS), "The axes that the mean and variance span"]
    epsilon: Epsilon = 0.001
    gamma_initializer: Initializer = "ones"
    beta_initializer: Initializer = "zeros"
    weight_decay: Decay = 0.0
    bias_decay: Decay = 0.0
    center: Center = True
    scale: Scale = True


def _affine_specs(props: BatchNormalizationProps | LayerNormalizationProps, shape: Shape) -> list[Weight]:
    gamma, beta = Weight("gamma", shape, props.gamma_initializer), Weight("beta", shape, props.beta_initializer)
    return [gamma] * props.scale + [beta] * props.center


def along(x: Value, axes: Sequence[int], values: Array) -> Constant:
    """`values`, which span the user's `axes` in rising order, as a constant that broadcasts against `x`."""
    return x.constant(values.reshape([size if axis in axes else 1 for axis, size in enumerate(x.shape)]))


def standardize(build: Builder, x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    """Mean 0 and variance 1 over the stored `axes`, in the form that the pattern solver recognizes."""
    mean = ops.Mean(keep_dims=True)
    centred = build.add(ops.Sub(), x, build.add(mean, x, sorted(axes)))
    variance = build.add(mean, build.add(ops.Mul(), centred, centred), sorted(axes))
    return build.add(ops.Mul(), centred, build.add(ops.Rsqrt(), build.add(ops.Add(), variance, float(epsilon))))


class BatchNormalization(Layer[BatchNormalizationProps], type_name="batch_normalization"):
    """(x - moving_mean) / sqrt(moving_variance + epsilon) * gamma + beta."""

    weights_help = "moving_mean, moving_variance, gamma and beta, each as long as the axis"

    def axis(self, shape: Shape) -> int:
        default = 1 if shape[1:2] > (1,) else -1
        return sample_axis(default if self.props.axis is None else self.props.axis, len(shape))

    def weight_specs(self, shape: Shape) -> list[Weight]:
        size = (shape[self.axis(shape)],)
        return [
            Weight("moving_mean", size, self.props.moving_mean_initializer, trained=False),
            Weight("moving_variance", size, self.props.moving_variance_initializer, trained=False),
            *_affine_specs(self.props, size),
        ]

    def lower(self, build: Builder, x: Value) -> Value:
        weights, axes = self.weights, [self.axis(x.shape)]
        factor = offset = weights["moving_mean"]
        if not build.lowering.shapes_only:
            with np.errstate(all="ignore"):  # damaged weights are named by the checks that follow
                variance = weights["moving_variance"].astype(np.float64) + self.props.epsilon
                factor = (weights.get("gamma", 1.0) / np.sqrt(variance)).astype(np.float32)
                offset = weights.get("beta", 0.0) - weights["moving_mean"] * factor
            if not variance.min() > 0:
                raise DataError("moving_variance is negative or NaN", fix="check that the weights belong to this model")
        scaled = build.add(ops.Mul(), x.tensor, along(x, axes, factor))
        return x.holding(build.add(ops.Add(), scaled, along(x, axes, offset)))


class LayerNormalization(Layer[LayerNormalizationProps], type_name="layer_normalization"):
    """Gives each sample mean 0 and variance 1 over some axes, then applies gamma and beta."""

    weights_help = "gamma and beta, each with the sizes of the listed axes in rising order"

    def axes(self, rank: int) -> list[int]:
        return sorted({sample_axis(axis, rank) for axis in self.props.axis})

    def weight_specs(self, shape: Shape) -> list[Weight]:
        return _affine_specs(self.props, tuple(shape[axis] for axis in self.axes(len(shape))))

    def lower(self, build: Builder, x: Value) -> Value:
        axes = self.axes(x.rank)
        y = standardize(build, x.tensor, [x.stored_axis(axis) for axis in axes], self.props.epsilon)
        for name, op in (("gamma", ops.Mul()), ("beta", ops.Add())):
            if name in self.weights:
                y = build.add(op, y, along(x, axes, self.weights[name]))
        return x.holding(y)


class L2NormProps(NamedTuple):
    epsilon: Annotated[float, POSITIVE_FLOAT, "Added to the norm"] = 0.001


class L2Norm(Layer[L2NormProps], type_name="preprocess_l2norm"):
    """Divides each vector by its length plus epsilon."""

    def lower(self, build: Builder, x: Value) -> Value:
        if any(size != 1 for size in x.shape[1:-1]):
            raise ShapeError(f"an input of {show_shape(x.shape)} is not a vector", fix="flatten it first")
        squares = build.add(ops.Mul(), x.tensor, x.tensor)
        norm = build.add(ops.Sqrt(), build.add(ops.Sum(keep_dims=True), squares, [x.stored_axis(-1)]))
        return x.holding(build.add(ops.Div(), x.tensor, build.add(ops.Add(), norm, float(self.props.epsilon))))
