"""Scales for weights and biases, chosen so that no bias saturates and no accumulator overflows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnexport import ops
from nnexport.analysis.interval import Interval
from nnexport.analysis.weight_structure import nearest_grid, weight_rows
from nnexport.graph import Array, Constant, DType, Node, Quantization, Ratio
from nnexport.ops.accumulator import LEAST_RESCALE, MOST_NPU_BIAS, MOST_RESCALE, SUM_LIMITS
from nnexport.quantization.config.plan import Precision

# The rescale factor is input scale * weight scale / output scale. The kernels take it only within bounds, and the
# margins here and on the sums keep rounding from carrying a value past them.
_LEAST_RESCALE = 4 * LEAST_RESCALE
# At this factor, one step of a weight moves an int16 result by about one step, so weights may be made that coarse to
# fit a 32-bit sum. Higher puts more ops on the fast kernels, at a cost in accuracy.
_HARMLESS_RESCALE = 2.0**-14
_SUM_LIMITS = {DType.INT32: 0.95 * SUM_LIMITS[DType.INT32], DType.INT64: 0.95 * MOST_NPU_BIAS}
# The shares of a channel's largest weight that are tried as the end of its int4 range. More take longer.
_INT4_CLIPS = np.linspace(0.5, 1, 11, dtype=np.float32)


class Use(NamedTuple):
    """One op's view of its weights: the activation scales on either side, and its real bias."""

    input_scale: float
    output_scale: float
    bias: Array


def weight_ratios(node: Node) -> list[Ratio]:
    """Keeps the rescale factor in bounds whatever type the weights get; int4's steps are the coarsest."""
    weights = node.inputs[1]
    largest = float(max(weights.data.max(), -weights.data.min())) if isinstance(weights, Constant) else 0
    return [Ratio(tuple(node.operands), 0, 0.9 * MOST_RESCALE * 7 / largest)] if largest else []


def weight_bounds(dtype: DType) -> tuple[int, int]:
    """Signed weights leave out the least value, which the kernels' paired products could overflow on."""
    low, high = dtype.bounds
    return (-high if low else 0), high


def weight_parameters(
    op: ops.WeightedOp,
    weights: Array,
    precision: Precision,
    uses: Sequence[Use] = (),
    accumulator: DType = DType.INT32,
    keeps_grid: bool = False,
) -> Quantization:
    rows = weight_rows(op, weights)
    if precision.weights is DType.UINT8:
        natural = Interval.of(rows).parameters(DType.UINT8)
        scales, zero_point = natural.scales, natural.zero_point
    else:
        scales, zero_point = _symmetric_scales(rows if precision.per_channel else rows.reshape(1, -1), precision), 0
        learnt = nearest_grid(rows, weight_bounds(precision.weights)[1]) if keeps_grid else None
        if learnt is not None and (precision.per_channel or learnt.size == 1):
            scales = learnt
    for use in uses:
        least = _least_scales(rows, use, precision.dtype, accumulator)
        scales = np.maximum(scales, least if scales.size > 1 else least.max())
    return Quantization.of(np.maximum(scales, 1e-18), zero_point, op.quantization.channel_axis)


def fits_narrow_accumulator(op: ops.WeightedOp, weights: Array, precision: Precision, uses: Sequence[Use]) -> bool:
    """Whether 32 bits hold any int16 sum at no cost in accuracy. Those kernels are some twenty times faster."""
    scales = weight_parameters(op, weights, precision).scales
    return all(
        (
            _least_scales(weight_rows(op, weights), use, precision.dtype, DType.INT32)
            <= np.maximum(scales, _HARMLESS_RESCALE * use.output_scale / use.input_scale)
        ).all()
        for use in uses
    )


def round_weights(weights: Array, dtype: DType, parameters: Quantization) -> Constant:
    stored = np.clip(parameters.quantize(weights, dtype), *weight_bounds(dtype))
    return Constant("", weights.shape, dtype, parameters, data=stored)


def rounded_weights(node: Node, precision: Precision) -> Constant:
    """For an op that sums in float, where no bias or accumulator bounds the scales."""
    weights = node.inputs[1]
    assert isinstance(node.op, ops.WeightedOp) and isinstance(weights, Constant)
    return round_weights(weights.data, precision.weights, weight_parameters(node.op, weights.data, precision))


def round_bias(bias: Array, input_scale: float, weights: Quantization, dtype: DType) -> Constant:
    parameters = Quantization.of(weights.scales * np.float32(input_scale))
    return Constant("", bias.shape, dtype, parameters, data=parameters.quantize(bias, dtype))


def _symmetric_scales(rows: Array, precision: Precision) -> Array:
    top = weight_bounds(precision.weights)[1]
    scales: Array = np.maximum(rows.max(axis=1), -rows.min(axis=1)) / top
    if precision.weights is not DType.INT4:
        return scales
    # With only 15 levels, clipping the largest weights pays: take the scale with the least squared error.
    trials = np.maximum(scales, 1e-18) * _INT4_CLIPS[:, None]
    errors = [np.square(np.clip(np.rint(rows / s[:, None]), -top, top) * s[:, None] - rows).sum(axis=1) for s in trials]
    return np.asarray(trials[np.argmin(errors, axis=0), np.arange(len(rows))])


def _least_scales(rows: Array, use: Use, dtype: DType, accumulator: DType) -> Array:
    """For each channel, the finest weight scale at which no input can overflow the accumulator.

    It matters for a channel with tiny weights: their natural scale is so fine that the bias would not fit 32 bits.
    """
    reach = 2.0**15 if dtype is DType.INT16 else 255.0
    limit = _SUM_LIMITS[accumulator]
    # Rounding adds at most half a step to a weight, and at most doubles it.
    added = reach * rows.shape[1] / 2
    products = reach * np.abs(rows).sum(axis=1, dtype=np.float64)
    bias = np.abs(use.bias.astype(np.float64)) / use.input_scale
    fitting = (products + bias) / (limit - added) if added < limit / 2 else (2 * products + bias) / limit
    return np.asarray(np.maximum(fitting, _LEAST_RESCALE * use.output_scale / use.input_scale))
