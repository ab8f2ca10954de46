"""Mathematical functions of one operand."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from nnexport.graph import Array, Channels, Kernels, Rescaling, Rule, Unquantized
from nnexport.ops.base import Elementwise, by_width


class Unary(Elementwise):
    quantization: ClassVar[Rule] = Rescaling()
    function: ClassVar[Callable[..., Any]]

    def compute(self, *inputs: Array) -> list[Array]:
        return [np.asarray(type(self).function(inputs[0]), inputs[0].dtype)]


class FloatOnly(Unary):
    quantization = Unquantized()
    kernels = Kernels(litert="f32", micro="f32", ethos_u="")


class Abs(Unary, code="ABS", options="AbsOptions"):
    function = np.abs
    kernels = Kernels(litert="f32 i8 i16")
    versions = by_width(2, 3)
    channels = Channels.KEEPS


class Neg(FloatOnly, code="NEG", options="NegOptions"):
    """The integer kernels ignore zero points and scales."""

    function = np.negative


class Exp(Unary, code="EXP", options="ExpOptions"):
    function = np.exp
    kernels = Kernels(litert="f32 i8 i16", micro="f32")
    versions = by_width(2, 2)


class Log(Unary, code="LOG"):
    function = np.log
    kernels = Kernels(litert="f32 i8 i16", micro="f32")
    versions = by_width(2, 2)


class Sqrt(Unary, code="SQRT"):
    function = np.sqrt
    kernels = Kernels(litert="f32 i8 i16", micro="f32", ethos_u="")
    versions = by_width(2, 2)


class Rsqrt(Unary, code="RSQRT"):
    kernels = Kernels(litert="f32 i8 i16")
    versions = by_width(2, 3)

    @staticmethod
    def function(x: Array) -> Array:
        return np.asarray(1 / np.sqrt(x))


class Square(FloatOnly, code="SQUARE", options="SquareOptions"):
    function = np.square


class Sin(FloatOnly, code="SIN"):
    function = np.sin


class Cos(FloatOnly, code="COS", options="CosOptions"):
    function = np.cos


class Floor(FloatOnly, code="FLOOR"):
    function = np.floor
