"""Element-wise ops on two operands, which broadcast."""

from collections.abc import Sequence
from math import inf
from typing import ClassVar

import numpy as np

from nnexport.graph import (
    Array,
    Channels,
    Constant,
    DType,
    Kernels,
    Node,
    Ratio,
    Rescaling,
    Rule,
    Shape,
    Shared,
    Target,
    Tensor,
    Unquantized,
)
from nnexport.ops.base import MANY, Elementwise, Fusing, broadcast, by_target, by_width, require

_WITH_INDICES = Kernels(litert="f32 i8 i16 u8 i32 i64", micro="f32 i8 i16 i32")


def _broadcasts_many_axes(node: Node) -> bool:
    return node.output.rank > 4 and node.inputs[0].shape != node.inputs[1].shape


class Binary(Elementwise):
    arity = (2, 2)
    quantization: ClassVar[Rule] = Rescaling()
    function: ClassVar[np.ufunc]

    def shapes(self, inputs: Sequence[Tensor]) -> list[Shape]:
        left, right = inputs
        return [left.shape if left.shape == right.shape else broadcast([left.shape, right.shape])]

    def limitation(self, node: Node, target: Target, dtype: DType) -> str | None:
        both_grow = all(operand.shape != node.output.shape for operand in node.inputs)
        is_beyond = target is Target.ETHOS_U and node.output.rank > 4 and both_grow
        return "more than 4 axes where both operands broadcast" if is_beyond else None

    def compute(self, *inputs: Array) -> list[Array]:
        result = self.function(*inputs)
        if isinstance(self, Fusing) and self.fused_activation_function:
            result = np.clip(result, *self.fused_activation_function.bounds)
        return [np.asarray(result, inputs[0].dtype)]


class Additive(Binary, Fusing):
    pot_scale_int16: bool = False  # true would confine int16 to power-of-two scales
    kernels = _WITH_INDICES
    channels = Channels.KEEPS
    reuses_memory = True

    def ratios(self, node: Node, dtype: DType) -> list[Ratio]:
        """XNNPACK takes nothing below 2^-10, and the optimized 8-bit kernel wraps a sum that passes 16 bits."""
        low, high = (0.0, 2.0**13) if dtype is DType.INT16 else (2.0**-10, 2.0**6)
        return [Ratio((operand,), low, high) for operand in node.inputs]

    def safe_ratios(self, node: Node) -> list[Ratio]:
        """Where the kernels abort, whatever the values."""
        return [Ratio((operand,), 0.0, 2.0**14 if node.dtype is DType.INT16 else 2.0**19) for operand in node.inputs]

    def limitation(self, node: Node, target: Target, dtype: DType) -> str | None:
        skips_clamp = target is Target.MICRO and dtype is DType.INT32 and self.fused_activation_function
        return "a fused activation" if skips_clamp else super().limitation(node, target, dtype)


class Add(Additive, code="ADD", options="AddOptions"):
    function = np.add
    versions = by_width(2, 3) | {DType.INT64: 4}
    newest_version = 6

    def slope(self, index: int, inputs: Sequence[Array], result: Array) -> float:
        return 1.0


class Sub(Additive, code="SUB", options="SubOptions"):
    function = np.subtract
    versions = by_width(2, 5) | {DType.INT64: 4}

    def version(self, node: Node) -> int:
        return max(super().version(node), 3 if _broadcasts_many_axes(node) else 1)

    def slope(self, index: int, inputs: Sequence[Array], result: Array) -> float:
        return -1.0 if index else 1.0


class Mul(Binary, Fusing, code="MUL", options="MulOptions"):
    function = np.multiply
    kernels = _WITH_INDICES
    versions = by_width(2, 4) | {DType.INT64: 5}
    channels = Channels.MULTIPLIES
    reuses_memory = True
    newest_version = 8
    needs_finite_constants = True

    def ratios(self, node: Node, dtype: DType) -> list[Ratio]:
        """XNNPACK takes nothing below 2^-16; a rescaled product wraps past 16 bits, or for int16 past 32."""
        return [Ratio(tuple(node.inputs), *((0.0, 1.0) if dtype is DType.INT16 else (2.0**-16, 0.5)))]

    def is_fragile(self, node: Node, target: Target, dtype: DType) -> bool:
        """A steep ramp that ends in a clamp cannot keep its steps within `ratios`."""
        if dtype.bits != 8 or self.fused_activation_function.bounds[1] == inf:
            return False
        return any(isinstance(t, Constant) and t.size == 1 and abs(t.real.item()) >= 64 for t in node.inputs)

    def safe_ratios(self, node: Node) -> list[Ratio]:
        """Where even the reference kernels overflow."""
        return [Ratio(tuple(node.inputs), 0.0, 2.0**15)]

    def version(self, node: Node) -> int:
        left, right, result = (tensor.quantization for tensor in (*node.inputs, node.output))
        amplifies = left and right and result and left.scale * right.scale >= result.scale
        return max(super().version(node), 3 if amplifies else 1)

    def slope(self, index: int, inputs: Sequence[Array], result: Array) -> Array:
        return inputs[1 - index]


class Div(Binary, Fusing, code="DIV", options="DivOptions"):
    """The quantized kernels stop at a divisor of zero, and are wrong for a dividend one step away from zero."""

    function = np.divide
    kernels = Kernels(litert="f32 i32", micro="f32 i32", ethos_u="")
    reuses_memory = True
    newest_version = 2

    def version(self, node: Node) -> int:
        return 2 if _broadcasts_many_axes(node) else 1


class Extremum(Binary, options="MaximumMinimumOptions"):
    quantization = Shared()
    kernels = _WITH_INDICES
    versions = by_width(2, 4)
    channels = Channels.KEEPS

    def slope(self, index: int, inputs: Sequence[Array], result: Array) -> Array:
        return np.asarray(inputs[index] == result)

    def version(self, node: Node) -> int:
        return max(super().version(node), 3 if _broadcasts_many_axes(node) else 1)


class Maximum(Extremum, code="MAXIMUM"):
    function = np.maximum

    def flat_beyond(self, node: Node) -> tuple[float, float]:
        return max((float(t.real.min()) for t in node.inputs if isinstance(t, Constant)), default=-inf), inf


class Minimum(Extremum, code="MINIMUM"):
    function = np.minimum

    def flat_beyond(self, node: Node) -> tuple[float, float]:
        return -inf, min((float(t.real.max()) for t in node.inputs if isinstance(t, Constant)), default=inf)


class SquaredDifference(Binary, code="SQUARED_DIFFERENCE", options="SquaredDifferenceOptions"):
    kernels = Kernels(litert="f32 i8")
    versions = by_width(2, 1)

    def compute(self, *inputs: Array) -> list[Array]:
        return [np.asarray(np.square(inputs[0] - inputs[1]))]

    def ratios(self, node: Node, dtype: DType) -> list[Ratio]:
        return [Ratio((operand, operand), 0.0, 2.0**-12 if dtype is DType.INT16 else 2.0**6) for operand in node.inputs]


class Pow(Binary, code="POW", options="PowOptions"):
    function = np.power
    quantization = Unquantized()
    kernels = Kernels(litert="f32 i32", micro="", ethos_u="")


class FloorDivision(Binary):
    """The kernels stop at a divisor of zero."""

    quantization = Unquantized()
    max_ranks = by_target(litert=4, micro=4)
    has_rough_gradient = True  # a step has no useful slope


class FloorDiv(FloorDivision, code="FLOOR_DIV", options="FloorDivOptions"):
    function = np.floor_divide
    kernels = Kernels(litert="f32 i32", micro="f32", ethos_u="")
    newest_version = 3

    def compute(self, *inputs: Array) -> list[Array]:
        """For floats the kernels round the quotient first, so that 1 // 0.1 is 10, and not 9 as in numpy."""
        return (
            [np.asarray(np.floor(inputs[0] / inputs[1]))] if inputs[0].dtype.kind == "f" else super().compute(*inputs)
        )

    def version(self, node: Node) -> int:
        return 2 if node.dtype is DType.FLOAT32 else 1


class FloorMod(FloorDivision, code="FLOOR_MOD", options="FloorModOptions"):
    """The result has the divisor's sign."""

    function = np.mod
    kernels = Kernels(litert="f32 i32 i64", micro="f32", ethos_u="")
    newest_version = 2


class Atan2(Binary, code="ATAN2", options="ATan2Options"):
    """Inputs are y, then x."""

    function = np.arctan2
    quantization = Unquantized()
    kernels = Kernels(litert="f32", micro="", ethos_u="")

    def limitation(self, node: Node, target: Target, dtype: DType) -> str | None:
        return "operands of different shapes" if node.inputs[0].shape != node.inputs[1].shape else None


class AddN(Elementwise, code="ADD_N", options="AddNOptions"):
    """The sum of operands of one shape."""

    arity = (2, MANY)
    kernels = Kernels(litert="f32 i32", micro="f32", ethos_u="")

    def shapes(self, inputs: Sequence[Tensor]) -> list[Shape]:
        require(all(tensor.shape == inputs[0].shape for tensor in inputs), "expected inputs of one shape")
        return [inputs[0].shape]

    def compute(self, *inputs: Array) -> list[Array]:
        return [np.asarray(np.sum(inputs, axis=0), inputs[0].dtype)]

    def slope(self, index: int, inputs: Sequence[Array], result: Array) -> float:
        return 1.0

    def micro_scratch(self, node: Node) -> int:
        """A pointer to each operand."""
        return 8 * len(node.inputs)
