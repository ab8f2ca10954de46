"""Observers: run the float model on calibration records, and collect statistics of its activations."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial, reduce
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from nnexport import ops, progress
from nnexport.analysis.interval import Interval
from nnexport.analysis.regions import carry_out, inner_tensors
from nnexport.analysis.subgraphs import exposing
from nnexport.datasets import Dataset
from nnexport.errors import DataError
from nnexport.evaluation.executors import run_in_order, thread_pool
from nnexport.graph import Array, Constant, DType, Feed, Graph, Tensor
from nnexport.runtime import Runner

# Activation values in one feed for which a second thread pays. With fewer, handing a feed over takes longer than
# running it; with more, the feeds that wait their turn take too much memory. It changes no result.
_VALUES_WORTH_A_THREAD = range(200_000, 50_000_000)


class Extremes(NamedTuple):
    """The least and greatest value seen in each channel (the last axis) of a tensor, zero included."""

    low: Array
    high: Array

    @property
    def overall(self) -> Interval:
        return Interval(float(self.low.min(initial=0)), float(self.high.max(initial=0)))

    def hull(self, other: "Extremes") -> "Extremes":
        return Extremes(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def clipped(self, bounds: Interval) -> "Extremes":
        return Extremes(np.maximum(self.low, min(bounds.low, 0)), np.minimum(self.high, max(bounds.high, 0)))


def activations(graph: Graph) -> list[Tensor]:
    """The float tensors whose values depend on the input, and so need a calibrated range.

    One whose size depends on the data needs none: only ops that stay in float can write or read it.
    """
    sizeless = {
        tensor
        for node in graph.nodes
        if isinstance(node.op, ops.Opaque)
        for tensor, axes in zip(node.outputs, node.op.open_axes)
        if axes
    }
    return [
        tensor
        for tensor in graph.tensors
        if tensor.dtype is DType.FLOAT32
        and not (isinstance(tensor, Constant) or tensor.is_variable or tensor in sizeless)
    ]


def observe(graph: Graph, feeds: Iterable[Feed]) -> Iterator[dict[Tensor, Array]]:
    """The value of every activation, feed by feed and in order.

    One inside a loop or a branch has a further first axis: each element's least and greatest value over the
    iterations, or zeros if it was not computed.
    """
    computed, inside = [tensor for tensor in activations(graph) if graph.producer(tensor)], inner_tensors(graph)
    outer, inner = [t for t in computed if t not in inside], [t for t in computed if t in inside]
    watched = exposing(graph, outer)
    if inner:
        watched.outputs += carry_out(watched, inner, ops.Minimum(), np.inf)
        watched.outputs += carry_out(watched, inner, ops.Maximum(), -np.inf)
    runner = Runner(watched) if watched.outputs else None

    def run(feed: Feed) -> dict[Tensor, Array]:
        inputs = {tensor: value for tensor, value in zip(graph.inputs, feed) if tensor.dtype is DType.FLOAT32}
        results = runner.run(feed) if runner else []
        ends = zip(inner, results[len(outer) :], results[len(outer) + len(inner) :])
        spans = {tensor: np.where(low > high, np.float32(0), [low, high]) for tensor, low, high in ends}
        return inputs | dict(zip(outer, results)) | spans

    # A second thread runs the next feeds while the caller is busy with this one.
    pays = sum(tensor.size for tensor in watched.outputs) in _VALUES_WORTH_A_THREAD
    with thread_pool(1) if pays else nullcontext() as executor:
        yield from (values for _, values in run_in_order(executor, ((None, partial(run, feed)) for feed in feeds)))


def calibrate(graph: Graph, feeds: Iterable[Feed], count: int | None = None) -> dict[Tensor, Extremes]:
    """A min/max observer for each channel. One pass in constant memory, whose result ignores the feeds' order."""
    return _extremes(graph, observe(graph, progress.track(feeds, "calibrating", count)))


def calibrate_parts(graph: Graph, parts: Sequence[Dataset]) -> list[dict[Tensor, Extremes]]:
    """As `calibrate` for each part, in one pass over them all."""
    feeds = chain.from_iterable(part.feeds() for part in parts)
    observed = observe(graph, progress.track(feeds, "calibrating", sum(part.feed_count for part in parts)))
    return [_extremes(graph, islice(observed, part.feed_count)) for part in parts[:-1]] + [_extremes(graph, observed)]


def hull_of(*parts: Mapping[Tensor, Extremes]) -> dict[Tensor, Extremes]:
    return {tensor: reduce(Extremes.hull, (part[tensor] for part in parts)) for tensor in parts[0]}


def _extremes(graph: Graph, observed: Iterable[Mapping[Tensor, Array]]) -> dict[Tensor, Extremes]:
    lows = {tensor: np.zeros(tensor.shape, np.float32) for tensor in activations(graph)}
    highs = {tensor: np.zeros(tensor.shape, np.float32) for tensor in lows}
    # Keep the extremes of every element, and reduce to channels once. Reducing each record is many times slower.
    for values in observed:
        for tensor, value in values.items():
            low, high = value if value.ndim > tensor.rank else (value, value)
            np.minimum(lows[tensor], low, out=lows[tensor])
            np.maximum(highs[tensor], high, out=highs[tensor])
    extremes = {}
    for tensor in lows:
        low, high = by_channel(lows[tensor]).min(axis=0), by_channel(highs[tensor]).max(axis=0)
        if not np.isfinite([low, high]).all():
            raise DataError(
                f"layer {graph.producer(tensor)} gives NaN or infinity on the calibration data",
                fix="check the data, its preprocessing and the layer's weights",
            )
        extremes[tensor] = Extremes(low, high)
    return extremes


def true_intervals(graph: Graph, feeds: Iterable[Feed]) -> dict[Tensor, Interval]:
    """Each activation's least and greatest value, not widened to include zero as `Extremes` are.

    That matters when a function such as 1/x or log is approximated over the range, since it has a pole at zero.
    """
    found: dict[Tensor, Interval] = {}
    for values in observe(graph, feeds):
        for tensor, value in values.items():
            interval = Interval(float(value.min()), float(value.max()))
            found[tensor] = interval.hull(found.get(tensor, interval))
    return found


def affordable_feeds(within_budget: float, most: int) -> int:
    """How many feeds to sample. Even a model that is too large for the budget gets a few."""
    return max(4, min(most, int(within_budget)))


def by_channel(values: Array) -> Array:
    """The values as a matrix of (positions, channels)."""
    return values.reshape(-1, values.shape[-1] if values.ndim else 1)
