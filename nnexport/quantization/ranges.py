"""Range methods: from what was observed to the interval that each activation's scale covers."""

from collections.abc import Sequence

import numpy as np

from nnexport import progress
from nnexport.datasets import Dataset
from nnexport.graph import Array, Tensor
from nnexport.quantization.calibration import Feed, observe
from nnexport.quantization.interval import EVERYTHING, Interval, Range
from nnexport.quantization.preparation import Prepared
from nnexport.quantization.saturation import cap_interval
from nnexport.schemes import CalibrationProps

_HEADROOM = 2.0  # one of int16's bits buys safety on records that reach further than the calibration data
_BINS = 1024
_CLIPS = np.linspace(1, 0.2, 17)


def choose_ranges(prepared: Prepared, props: CalibrationProps, data: Dataset, sample: Sequence[Feed]) -> dict[Tensor, Range]:
    graph = prepared.graph
    full = {tensor: extremes.overall for tensor, extremes in prepared.extremes.items()}
    narrow = wide = full
    if props.ranges in ("percentile", "moving_average"):
        found = _from_record_extremes(prepared, props, data)
        narrow = wide = {tensor: interval.clipped(full[tensor]) for tensor, interval in found.items()}
    elif props.ranges == "mse":
        narrow = least_squares_intervals(prepared, sample)
    elif props.ranges == "auto":
        wide = {tensor: interval.times(_HEADROOM) for tensor, interval in full.items()}
    limits = {}
    for node in graph.nodes:
        if interval := cap_interval(graph, node, prepared.extremes):
            limits[node.inputs[0]] = limits[node.output] = interval
    ranges = {
        tensor: Range(*(side[tensor].clipped(limits.get(tensor, EVERYTHING)) for side in (narrow, wide)))
        for tensor in narrow
    }
    return ranges | {tensor: Range(interval, interval, pinned=True) for tensor, interval in prepared.stated.items()}


def least_squares_intervals(prepared: Prepared, sample: Sequence[Feed]) -> dict[Tensor, Interval]:
    """For each tensor, the interval whose clipping and 8-bit rounding errors have the least sum of squares."""
    full = {tensor: extremes.overall for tensor, extremes in prepared.extremes.items()}
    counts = {tensor: np.zeros(_BINS) for tensor in full}
    for values in observe(prepared.graph, progress.track(sample, "choosing ranges", len(sample))):
        for tensor, value in values.items():
            if full[tensor].width:
                low, high = full[tensor]
                bins = (np.clip(value[value != 0], low, high) - low) * ((_BINS - 0.5) / (high - low))  # zero is exact
                counts[tensor] += np.bincount(bins.astype(np.intp), minlength=_BINS)
    return {tensor: _best_clip(full[tensor], counts[tensor]) for tensor in full}


def _best_clip(full: Interval, counts: Array) -> Interval:
    centres = full.low + (np.arange(_BINS) + 0.5) * full.width / _BINS
    lows, highs = full.low * _CLIPS[:, None], full.high * _CLIPS[:, None]
    below, above = np.square(np.maximum(lows - centres, 0)) @ counts, np.square(np.maximum(centres - highs, 0)) @ counts
    errors = below[:, None] + above + counts.sum() * np.square((highs.T - lows) / 255) / 12
    low, high = np.unravel_index(np.argmin(errors), errors.shape)
    return Interval(float(lows[low, 0]), float(highs[high, 0]))


def _from_record_extremes(prepared: Prepared, props: CalibrationProps, data: Dataset) -> dict[Tensor, Interval]:
    """ONE's methods, which reduce the lists of each record's least and greatest value."""
    tensors: list[Tensor] = []
    records = []
    for values in observe(prepared.graph, progress.track(data.feeds(), "choosing ranges", data.feed_count)):
        tensors = list(values)
        records.append(np.array([(value.min(), value.max()) for value in values.values()], np.float32))
    minima, maxima = np.moveaxis(np.array(records, np.float64), -1, 0)
    if props.ranges == "percentile":
        lows, highs = np.percentile(minima, props.min_percentile, 0), np.percentile(maxima, props.max_percentile, 0)
    else:
        lows, highs = -_moving_average(-minima, props), _moving_average(maxima, props)
    return {tensor: Interval.of(np.array(ends)) for tensor, *ends in zip(tensors, lows, highs)}


def _moving_average(maxima: Array, props: CalibrationProps) -> Array:
    average, *later = np.maximum.reduceat(maxima, range(0, len(maxima), props.moving_avg_batch))
    for batch in later:
        average = (1 - props.moving_avg_const) * average + props.moving_avg_const * batch
    return np.asarray(average)
