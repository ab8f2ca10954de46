"""Arithmetic in terms of the few operations that every target has."""

import numpy as np

from nnexport import ops
from nnexport.graph import Array, Constant, DType, Node, Op, Tensor
from nnexport.passes.legalizing.curves import approximate
from nnexport.passes.legalizing.expander import Expander, expands, is_float
from nnexport.passes.legalizing.poles import apply_by_spans, split_near_pole

# The largest exponent that is multiplied out. Each doubling costs up to two more MULs, and doubles the rounding error.
_MAX_PRODUCT_EXPONENT = 64


@expands(ops.Neg)
def negate(build: Expander, node: Node, op: Op) -> Tensor:
    """NEG(x)  becomes  MUL(x, -1)."""
    return build.mul(node.inputs[0], np.array(-1, node.dtype.numpy))


@expands(ops.Abs)
def absolute(build: Expander, node: Node, op: Op) -> Tensor:
    """ABS(x)  becomes  MAXIMUM(x, NEG(x))."""
    return build.add(ops.Maximum(), node.inputs[0], build.add(ops.Neg(), node.inputs[0]))


@expands(ops.Sub)
def subtract(build: Expander, node: Node, op: ops.Sub) -> Tensor:
    """SUB(a, b)  becomes  ADD(a, NEG(b))."""
    add = ops.Add(fused_activation_function=op.fused_activation_function)
    return build.add(add, node.inputs[0], build.add(ops.Neg(), node.inputs[1]))


@expands(ops.Mul)
def scale_as_dense(build: Expander, node: Node, op: ops.Mul) -> Tensor | None:
    """MUL(x, c)  becomes  FULLY_CONNECTED(x as a column, [[c]]). Declines unless c is one float."""
    x, factor = sorted(node.inputs, key=lambda tensor: isinstance(tensor, Constant))
    if not isinstance(factor, Constant) or factor.size > 1 or not is_float(node):
        return None
    dense = ops.FullyConnected(fused_activation_function=op.fused_activation_function)
    return build.add(dense, build.reshape(x, (x.size, 1)), factor.data.reshape(1, 1), [0.0])


@expands(ops.Square, ops.SquaredDifference)
def square(build: Expander, node: Node, op: Op) -> Tensor:
    """SQUARE(x)  becomes  MUL(x, x); SQUARED_DIFFERENCE(a, b) does the same with x = SUB(a, b)."""
    x = node.inputs[0] if isinstance(op, ops.Square) else build.add(ops.Sub(), *node.inputs)
    return build.mul(x, x)


@expands(ops.Div)
def divide(build: Expander, node: Node, op: ops.Div) -> Tensor | None:
    """DIV(x, d)  becomes  MUL(x, 1/d), with 1/d = sign(d) * RSQRT(ABS(d))**2. Declines for integer division."""
    x, divisor = node.inputs
    if not is_float(node):
        return None
    inverse = _reciprocal(build, divisor)
    if isinstance(x, Constant) and x.size == 1 and x.data.item() == 1:
        return build.clamped_like(inverse, op)
    return build.mul(x, inverse, op.fused_activation_function)


def _reciprocal(build: Expander, x: Tensor) -> Tensor:
    """1/x by way of RSQRT. At zero the quantized RSQRT saturates, where DIV would stop the interpreter."""
    if isinstance(x, Constant):
        return Constant.of(1 / x.data)
    bounds, size = build.range_of(x), build.add(ops.Abs(), x)  # the quantized RSQRT fails on a negative value
    if bounds:
        build.bounds[size] = (max(bounds[0], -bounds[1], 0), max(-bounds[0], bounds[1]))
    inverse_root = apply_by_spans(build, ops.Rsqrt(), size)
    magnitude = build.mul(inverse_root, inverse_root)
    if bounds and bounds[0] >= 0:
        return magnitude
    if bounds and bounds[1] <= 0:
        return build.mul(magnitude, -1.0)
    sign = build.mul(build.mul(x, inverse_root), inverse_root, ops.Activation.RELU_N1_TO_1)
    return build.mul(sign, magnitude)


@expands(ops.Div)
def divide_piecewise(build: Expander, node: Node, op: ops.Div) -> Tensor | None:
    """DIV(x, d)  becomes  MUL(x, a piecewise linear 1/d), for uint8, which has no RSQRT.

    Declines in float, and if the range of d is unknown or includes zero.
    """
    x, divisor = node.inputs
    bounds = build.range_of(divisor)
    if not bounds or bounds[0] <= 0 <= bounds[1] or not build.needs.is_integer or not is_float(node):
        return None
    inverse = approximate(build, divisor, np.reciprocal, *bounds)
    return inverse and build.mul(x, inverse, op.fused_activation_function)


def _exponent(node: Node) -> float | None:
    """The exponent of a float POW, if it is one constant for all elements and does not broadcast the base."""
    exponent = node.inputs[1]
    if not isinstance(exponent, Constant) or node.inputs[0].size != node.output.size or not is_float(node):
        return None
    return float(exponent.data.flat[0]) if np.ptp(exponent.data) == 0 else None


def _integer_power(build: Expander, x: Tensor, exponent: int) -> Tensor:
    """Exponentiation by squaring."""
    if exponent == 1:
        return x
    half = _integer_power(build, x, exponent // 2)
    even = build.mul(half, half)
    return build.mul(even, x) if exponent % 2 else even


@expands(ops.Pow)
def power_as_product(build: Expander, node: Node, op: Op) -> Tensor | None:
    """POW(x, 2.5)  becomes  x * x * SQRT(x); a negative exponent starts from 1/x or RSQRT(x).

    Declines unless the exponent is a constant multiple of 1/2, within `_MAX_PRODUCT_EXPONENT`.
    """
    x, exponent = node.inputs[0], _exponent(node)
    if exponent is None or (2 * exponent) % 1 or abs(exponent) > _MAX_PRODUCT_EXPONENT:
        return None
    if exponent == 0:
        return build.add(ops.Add(), build.mul(x, 0.0), 1.0)
    whole, is_half = int(abs(exponent)), bool(exponent % 1)
    if exponent < 0:
        if is_half:
            return _integer_power(build, build.add(ops.Rsqrt(), x), 2 * whole + 1)
        return _integer_power(build, build.add(ops.Div(), 1.0, x), whole)
    if not is_half:
        return _integer_power(build, x, whole)
    root = build.add(ops.Sqrt(), x)
    return build.mul(_integer_power(build, x, whole), root) if whole else root


@expands(ops.Elementwise)
def as_piecewise_linear(build: Expander, node: Node, op: Op) -> Tensor | None:
    """f(x)  becomes  a piecewise linear approximation over the calibrated range of x, for any element-wise f.

    Declines in float, without a range, if a second operand is not a scalar, or if the pieces cannot follow f.
    """
    varying = [tensor for tensor in node.inputs if not isinstance(tensor, Constant) or tensor.size > 1]
    if len(varying) != 1 or not build.needs.is_integer:
        return None
    x = varying[0]
    if not x.dtype is node.output.dtype is DType.FLOAT32:
        return None

    def function(values: Array) -> Array:
        inputs = [t.data.reshape(()) if isinstance(t, Constant) and t is not x else values for t in node.inputs]
        return (op.compute(*inputs) or [np.full_like(values, np.nan)])[0]

    bounds = build.range_of(x)
    return approximate(build, x, function, *np.clip(bounds, *op.saturates)) if bounds else None


@expands(ops.Pow)
def power_by_logarithm(build: Expander, node: Node, op: Op) -> Tensor | None:
    """POW(x, e)  becomes  EXP(LOG(x) * e). Declines unless x is known to be positive, or e is a constant fraction."""
    x, exponent = node.inputs
    bounds = build.range_of(x)
    # A fractional power of a negative number is undefined either way.
    is_fractional = isinstance(exponent, Constant) and bool((exponent.data % 1).all())
    if not is_float(node) or not (is_fractional or (bounds and bounds[0] > 0)):
        return None
    logarithm = build.mul(build.add(ops.Log(), x), exponent)
    if bounds and bounds[0] > 0 and (exponents := build.range_of(exponent)):
        corners = np.outer(np.log(bounds), exponents)
        build.bounds[logarithm] = (corners.min(), corners.max())
    return build.add(ops.Exp(), logarithm)


@expands(ops.Sqrt)
def sqrt_by_rsqrt(build: Expander, node: Node, op: Op) -> Tensor:
    """SQRT(x)  becomes  x * RSQRT(max(x, 1e-30)). The floor makes the root of 0 come out as 0, not as NaN."""
    x = node.inputs[0]
    return build.mul(x, build.add(ops.Rsqrt(), build.add(ops.Maximum(), x, 1e-30)))


@expands(ops.FloorDiv, ops.FloorMod)
def floor_by_truncating(build: Expander, node: Node, op: Op) -> Tensor | None:
    """FLOOR_DIV(a, b)  becomes  DIV(a, b), less 1 where that leaves a negative remainder; FLOOR_MOD is a - b * that.

    Declines unless a is int32 and b a positive constant, as where a counter wraps round.
    """
    a, b = node.inputs
    if node.dtype is not DType.INT32 or not (isinstance(b, Constant) and (b.data > 0).all()):
        return None
    truncated = build.add(ops.Div(), a, b)
    overshoots = build.add(ops.Less(), a, build.add(ops.Mul(), truncated, b))
    quotient = build.add(ops.Sub(), truncated, build.cast(overshoots, DType.INT32))
    return quotient if isinstance(op, ops.FloorDiv) else build.add(ops.Sub(), a, build.add(ops.Mul(), quotient, b))


EXPANSIONS = [
    negate,
    absolute,
    subtract,
    scale_as_dense,
    square,
    divide,
    divide_piecewise,
    floor_by_truncating,
    power_as_product,
    split_near_pole,
    as_piecewise_linear,
    power_by_logarithm,
    sqrt_by_rsqrt,
]
