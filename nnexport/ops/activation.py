"""Activation functions."""

from collections.abc import Sequence
from math import erf, inf, pi, sqrt
from typing import ClassVar

import numpy as np

from nnexport.graph import (
    Array,
    Channels,
    DType,
    Fixed,
    Kernels,
    Node,
    Op,
    Ratio,
    Rescaling,
    Rule,
    Shape,
    Shared,
    Target,
    Tensor,
)
from nnexport.ops.base import Activation, Elementwise, broadcast, by_width, require


class Clamp(Elementwise):
    """Limits its operand to `saturates`."""

    quantization: ClassVar[Rule] = Rescaling()
    fused_as: ClassVar[Activation | None] = None

    def compute(self, *inputs: Array) -> list[Array]:
        return [np.asarray(np.clip(inputs[0], *self.saturates), inputs[0].dtype)]


class Relu(Clamp, code="RELU"):
    saturates = (0.0, inf)
    fused_as = Activation.RELU
    versions = by_width(2, 3) | {DType.UINT8: 2}
    channels = Channels.KEEPS


class Relu6(Clamp, code="RELU6"):
    saturates = (0.0, 6.0)
    fused_as = Activation.RELU6
    quantization = Shared()  # Micro's kernel does not rescale
    versions = by_width(2, 3)


class ReluN1To1(Clamp, code="RELU_N1_TO_1"):
    saturates = (-1.0, 1.0)
    fused_as = Activation.RELU_N1_TO_1
    kernels = Kernels(litert="f32 i8 u8", micro="")


class Relu0To1(Clamp, code="RELU_0_TO_1"):
    saturates = (0.0, 1.0)
    kernels = Kernels(litert="f32 i8 u8", micro="")


class LeakyRelu(Elementwise, code="LEAKY_RELU", options="LeakyReluOptions"):
    alpha: float
    quantization = Rescaling()
    versions = by_width(1, 2)
    channels = Channels.KEEPS

    def compute(self, *inputs: Array) -> list[Array]:
        return [np.asarray(np.where(inputs[0] > 0, inputs[0], inputs[0] * self.alpha), inputs[0].dtype)]


class PRelu(Op, code="PRELU"):
    """The int16 kernels disagree between targets on the type of the slopes, so none is claimed."""

    arity = (2, 2)
    quantization = Rescaling()
    kernels = Kernels(litert="f32 i8 u8", micro="f32 i8", ethos_u="i8")

    def shapes(self, inputs: Sequence[Tensor]) -> list[Shape]:
        shape = inputs[0].shape
        require(broadcast([shape, inputs[1].shape]) == shape, "the slopes do not fit the input")
        return [shape]

    def compute(self, *inputs: Array) -> list[Array]:
        return [np.asarray(np.where(inputs[0] > 0, inputs[0], inputs[0] * inputs[1]), inputs[0].dtype)]


class Elu(Elementwise, code="ELU"):
    quantization = Rescaling()
    kernels = Kernels(litert="f32 i8", micro="f32 i8", ethos_u="i8")
    saturates = (-12.0, inf)

    def compute(self, *inputs: Array) -> list[Array]:
        return [np.asarray(np.maximum(inputs[0], 0) + np.expm1(np.minimum(inputs[0], 0)), inputs[0].dtype)]

    def is_fragile(self, node: Node, target: Target, dtype: DType) -> bool:
        """LiteRT's reference kernels, which stand in for a device's, have no ELU."""
        return target is not Target.LITERT or dtype is not DType.FLOAT32


class Gelu(Elementwise, code="GELU", options="GeluOptions"):
    approximate: bool = False
    quantization = Rescaling()
    kernels = Kernels(micro="", ethos_u="i8")
    versions = by_width(2, 1) | {DType.UINT8: 2}
    saturates = (-5.0, inf)

    def compute(self, *inputs: Array) -> list[Array]:
        x = inputs[0].astype(np.float64)
        if self.approximate:
            curve = np.tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))
        else:
            curve = np.vectorize(erf, otypes=[float])(x / sqrt(2))
        return [np.asarray(x * (1 + curve) / 2, inputs[0].dtype)]


class HardSwish(Elementwise, code="HARD_SWISH", options="HardSwishOptions"):
    quantization = Rescaling()
    kernels = Kernels(litert="f32 i8 u8", micro="f32 i8", ethos_u="i8")
    saturates = (-3.0, inf)

    def compute(self, *inputs: Array) -> list[Array]:
        return [np.asarray(inputs[0] * np.clip(inputs[0] + 3, 0, 6) / 6, inputs[0].dtype)]


class Logistic(Elementwise, code="LOGISTIC"):
    quantization = Fixed(0, 1)
    versions = by_width(2, 3)
    saturates = (-12.0, 12.0)  # flat to within half a step of int16

    def compute(self, *inputs: Array) -> list[Array]:
        return [np.asarray(np.exp(-np.logaddexp(0, -inputs[0])), inputs[0].dtype)]


class Tanh(Elementwise, code="TANH"):
    quantization = Fixed(-1, 1)
    versions = by_width(2, 3)
    saturates = (-6.0, 6.0)

    def compute(self, *inputs: Array) -> list[Array]:
        return [np.asarray(np.tanh(inputs[0]), inputs[0].dtype)]


class Softmax(Op, code="SOFTMAX", options="SoftmaxOptions"):
    """Along the last axis."""

    beta: float = 1.0
    quantization = Fixed(0, 1)
    versions = by_width(2, 3)

    def ratios(self, node: Node, dtype: DType) -> list[Ratio]:
        """The 8-bit kernels abort unless beta times the input scale is above 2^-26."""
        return [] if dtype is DType.INT16 else [Ratio((node.inputs[0],), 2.0**-17 / max(self.beta, 1e-30), inf)]


class LogSoftmax(Op, code="LOG_SOFTMAX", options="LogSoftmaxOptions"):
    quantization = Fixed(-255 / 16, 1 / 16)
    kernels = Kernels(litert="f32 i8 u8", micro="f32 i8", ethos_u="")
    versions = by_width(2, 1)

    def ratios(self, node: Node, dtype: DType) -> list[Ratio]:
        return [Ratio((node.inputs[0],), 2.0**-21, inf)]


class L2Normalization(Op, code="L2_NORMALIZATION", options="L2NormOptions"):
    quantization = Fixed(-1, 1)
    kernels = Kernels(litert="f32 i8 u8", micro="f32 i8", ethos_u="")
    versions = by_width(2, 1)
