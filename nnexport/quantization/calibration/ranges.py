"""Range methods: from what was observed to the interval that each activation's scale covers."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nnexport import progress
from nnexport.analysis.interval import EVERYTHING, Interval, Range
from nnexport.analysis.regions import has_control
from nnexport.analysis.weight_structure import is_compressed
from nnexport.datasets import Dataset
from nnexport.graph import Array, Graph, Tensor
from nnexport.quantization.calibration.caps import cap_interval
from nnexport.quantization.calibration.headroom import tail_lengths, with_headroom
from nnexport.quantization.calibration.lstm import state_ranges
from nnexport.quantization.calibration.observers import Extremes, activations, observe
from nnexport.quantization.calibration.squashed import clip_squashed
from nnexport.quantization.equalization.activations import remove_identity_depthwise, rewrite_nodes
from nnexport.quantization.equalization.bias_absorption import align_biases, shiftable
from nnexport.quantization.equalization.factors import Scaling, rescale
from nnexport.quantization.preparation import Prepared
from nnexport.schemes import CalibrationProps

# An int16 range is this many times the observed one. Doubling costs one of 16 bits, and in return new records that
# exceed the calibration data are not clipped.
_INT16_HEADROOM = 2.0

# For ranges=mse: the histogram's size, and the shares of the observed range to try at each end. Finer is slower.
_BINS = 1024
_CLIPS = np.linspace(1, 0.2, 17)


class Calibrated(NamedTuple):
    """The result of calibration, from which a quantized graph can be built for any plan."""

    graph: Graph  # float, and equivalent to the source
    extremes: dict[Tensor, Extremes]
    ranges: dict[Tensor, Range]
    means: Mapping[Tensor, Array] = {}  # of each channel, for the tensors that weighted ops read


def build_calibrated(
    prepared: Prepared,
    extremes: Mapping[Tensor, Extremes],
    scaling: Scaling,
    data: Dataset,
    means: Mapping[Tensor, Array] | None = None,
) -> Calibrated:
    """A copy of the prepared graph with the scaling's factors folded in, and a range for each of its activations."""
    graph = prepared.graph.copy()
    # A factor of 1 gets the shifted tensors renamed like the scaled ones, since neither holds the source's values.
    shifted = {node.output: np.ones(node.output.shape[-1]) for node in shiftable(graph, prepared)}
    renamed = rescale(graph, shifted | scaling.factors)
    rewrite_nodes(graph, remove_identity_depthwise, lambda node: node.output not in prepared.pinned)
    equalized = {
        renamed.get(tensor, tensor): Extremes(*(side / scaling.factors.get(tensor, 1) for side in found))
        for tensor, found in extremes.items()
    }
    tuned = {renamed.get(tensor, tensor): interval for tensor, interval in scaling.intervals.items()}
    ranges = _choose_ranges(graph, equalized, tuned, prepared, data) | state_ranges(graph, data)
    ranges |= {tensor: Range(interval, interval, pinned=True) for tensor, interval in prepared.pinned.items()}
    align_biases(graph, shiftable(graph, prepared), ranges)
    scaled_means = {renamed.get(t, t): mean / scaling.factors.get(t, 1) for t, mean in (means or {}).items()}
    return Calibrated(graph, equalized, ranges, scaled_means)


def _choose_ranges(
    graph: Graph,
    extremes: Mapping[Tensor, Extremes],
    tuned: dict[Tensor, Interval],
    prepared: Prepared,
    data: Dataset,
) -> dict[Tensor, Range]:
    """By the method that `ranges=` names. Each tensor gets a narrow range for 8 bits and a wide one for 16."""
    props = prepared.props
    narrow = wide = full = {tensor: extremes[tensor].overall for tensor in activations(graph)}
    if props.ranges in ("percentile", "moving_average"):
        found = _from_record_extremes(graph, props, data)
        narrow = wide = {tensor: interval.clipped(full[tensor]) for tensor, interval in found.items()}
    elif props.ranges == "mse":
        narrow = _least_mse(graph, full, data)
    elif props.ranges == "auto":
        narrow = full | tuned
        narrow |= _with_headroom(graph, narrow, prepared.useful, data)
        wide = {tensor: interval.times(_INT16_HEADROOM).hull(narrow[tensor]) for tensor, interval in full.items()}
    ranges = {tensor: Range(narrow[tensor], wide[tensor]) for tensor in full}
    if props.ranges == "auto" and has_control(graph):
        ranges |= clip_squashed(graph, ranges)
    for node in graph.nodes:  # the two sides of a cap share one range, which need not go beyond the cap
        if cap := cap_interval(graph, node, extremes):
            capped = ranges[node.output]
            ranges[node.inputs[0]] = ranges[node.output] = Range(capped.narrow.clipped(cap), capped.wide.clipped(cap))
    return ranges


def _least_mse(graph: Graph, full: Mapping[Tensor, Interval], data: Dataset) -> dict[Tensor, Interval]:
    """For each tensor, the interval whose clipping and 8-bit rounding errors have the least sum of squares."""
    counts = {tensor: np.zeros(_BINS) for tensor in full}
    for values in observe(graph, progress.track(data.feeds(), "choosing ranges", data.feed_count)):
        for tensor, value in values.items():
            if full[tensor].width:
                low, high = full[tensor]
                # Zeros are left out, since every range stores them exactly.
                bins = (np.clip(value[value != 0], low, high) - low) * ((_BINS - 0.5) / (high - low))
                counts[tensor] += np.bincount(bins.astype(np.intp), minlength=_BINS)
    return {tensor: _best_clip(full[tensor], counts[tensor]) for tensor in full}


def _best_clip(full: Interval, counts: Array) -> Interval:
    """Try every pair of ends. Rounding to a step of size d adds a mean squared error of d² / 12 to each value."""
    centres = full.low + (np.arange(_BINS) + 0.5) * full.width / _BINS
    lows, highs = full.low * _CLIPS[:, None], full.high * _CLIPS[:, None]
    below, above = np.square(np.maximum(lows - centres, 0)) @ counts, np.square(np.maximum(centres - highs, 0)) @ counts
    errors = below[:, None] + above + counts.sum() * np.square((highs.T - lows) / 255) / 12
    low, high = np.unravel_index(np.argmin(errors), errors.shape)
    return Interval(float(lows[low, 0]), float(highs[high, 0]))


def _record_extremes(graph: Graph, data: Dataset) -> tuple[list[Tensor], Array, Array]:
    """The activations, and their least and greatest values as (feeds, activations)."""
    tensors: list[Tensor] = []
    records = []
    for values in observe(graph, progress.track(data.feeds(), "choosing ranges", data.feed_count)):
        tensors = list(values)
        records.append(np.array([(value.min(), value.max()) for value in values.values()], np.float32))
    minima, maxima = np.moveaxis(np.array(records, np.float64), -1, 0)
    return tensors, minima, maxima


def _with_headroom(
    graph: Graph, intervals: Mapping[Tensor, Interval], useful: Mapping[Tensor, Interval], data: Dataset
) -> dict[Tensor, Interval]:
    """Only for a pruned or clustered model, where the methods that make up for clipped records are largely barred."""
    if not (any(tail_lengths(tensor.size, data.feed_count) for tensor in intervals) and is_compressed(graph)):
        return {}
    tensors, minima, maxima = _record_extremes(graph, data)
    widened = {}
    for tensor, lows, highs in zip(tensors, minima.T, maxima.T):
        low, high = interval = intervals[tensor]
        room = Interval(-with_headroom(-low, -lows, tensor.size), with_headroom(high, highs, tensor.size))
        widened[tensor] = room.clipped(useful.get(tensor, EVERYTHING)).hull(interval)
    return widened


def _from_record_extremes(graph: Graph, props: CalibrationProps, data: Dataset) -> dict[Tensor, Interval]:
    """The percentile and moving-average methods of the ONE compiler. Both see only each record's two extremes."""
    tensors, minima, maxima = _record_extremes(graph, data)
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
