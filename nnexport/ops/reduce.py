"""Reductions. The second input lists the axes."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from nnexport.graph import (
    Array,
    Channels,
    DType,
    Kernels,
    Node,
    Op,
    Rescaling,
    Rule,
    Shape,
    Shared,
    Tensor,
    Unquantized,
)
from nnexport.ops.base import axis_of, by_width, integer, integers


class Reduction(Op, options="ReducerOptions"):
    keep_dims: bool = False
    arity = (2, 2)
    parameter_inputs = (1,)
    quantization: ClassVar[Rule] = Rescaling()
    versions = by_width(2, 3)
    channels = Channels.KEEPS
    function: ClassVar[Callable[..., Any]]

    def axes(self, inputs: Sequence[Tensor]) -> set[int]:
        return {axis_of(axis, inputs[0].rank) for axis in integers(inputs[1])}

    def shapes(self, inputs: Sequence[Tensor]) -> list[Shape]:
        axes = self.axes(inputs)
        sizes = enumerate(inputs[0].shape)
        return [tuple(1 if axis in axes else size for axis, size in sizes if self.keep_dims or axis not in axes)]

    def compute(self, *inputs: Array) -> list[Array]:
        x, axes = inputs
        unique = tuple({int(axis) % x.ndim for axis in axes.flat})
        return [np.asarray(type(self).function(x, axis=unique, keepdims=self.keep_dims), x.dtype)]

    def channel_rule(self, node: Node) -> Channels:
        return Channels.BLOCKS if node.inputs[0].rank - 1 in self.axes(node.inputs) else self.channels

    def only_reshapes(self, node: Node) -> bool:
        return node.inputs[0].size == node.output.size


class Mean(Reduction, code="MEAN"):
    function = np.mean


class Sum(Reduction, code="SUM"):
    """The reference kernel does not rescale, and a sum outgrows its operand's range, so it is claimed in float only."""

    function = np.sum
    kernels = Kernels(litert="f32 i32 i64", micro="f32", ethos_u="")
    versions = by_width(2, 1)


class Selection(Reduction):
    quantization = Shared()
    kernels = Kernels(litert="f32 i8 i16 u8 i32 i64", micro="f32 i8")


class ReduceMax(Selection, code="REDUCE_MAX"):
    function = np.max


class ReduceMin(Selection, code="REDUCE_MIN"):
    function = np.min


class ReduceProd(Reduction, code="REDUCE_PROD"):
    function = np.prod
    quantization = Unquantized()
    kernels = Kernels(litert="f32 i32 i64", micro="", ethos_u="")
    channels = Channels.BLOCKS


class ArgMax(Op, code="ARG_MAX", options="ArgMaxOptions"):
    output_type: DType = DType.INT32
    arity = (2, 2)
    parameter_inputs = (1,)
    quantization = Rescaling()
    kernels = Kernels(litert="f32 i8 u8 i32", micro="f32 i8", ethos_u="i8")
    versions = by_width(2, 1)

    def shapes(self, inputs: Sequence[Tensor]) -> list[Shape]:
        shape = inputs[0].shape
        axis = axis_of(integer(inputs[1]), len(shape))
        return [shape[:axis] + shape[axis + 1 :]]

    def result_dtype(self, inputs: Sequence[Tensor]) -> DType:
        return self.output_type
