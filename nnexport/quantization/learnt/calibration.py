"""Calibration of a model that has learnt ranges. Nothing is equalized or tuned, since that would undo the training."""

from collections.abc import Iterable, Mapping

import numpy as np

from nnexport import ops
from nnexport.analysis.inputs import pixel_casts
from nnexport.analysis.interval import Interval, Range
from nnexport.analysis.weight_structure import nearest_grid, weighted_nodes
from nnexport.datasets import Dataset
from nnexport.errors import UsageError, counted, listing, warn
from nnexport.graph import Constant, DType, Graph, Node, Tensor
from nnexport.quantization.calibration.observers import Extremes, activations
from nnexport.quantization.calibration.ranges import Calibrated, build_calibrated
from nnexport.quantization.config.plan import Plan, computes_on_floats
from nnexport.quantization.config.precisions import Precisions
from nnexport.quantization.equalization.factors import Scaling
from nnexport.quantization.learnt.implied import implied_ranges
from nnexport.quantization.preparation import legalize, prepare
from nnexport.quantization.rewrite.weights import weight_bounds


class _NeedsData(Exception):
    def __init__(self, labels: Iterable[str]) -> None:
        self.layers = listing(dict.fromkeys(f"'{label}'" for label in labels), most=12)


def calibrate_learnt(graph: Graph, precisions: Precisions, data: Dataset | None) -> tuple[Calibrated, list[str]]:
    """With notes for the summary. The data is read only if some range is neither learnt nor implied."""
    try:
        return _from_ranges_alone(graph.copy(), precisions), [
            "all ranges are the model's own, so nothing is calibrated"
        ]
    except _NeedsData as lack:
        if data is None:
            raise UsageError(
                f"the model has learnt no range for {lack.layers}",
                fix="give --data, on which only the missing ranges are calibrated",
            ) from None
        note = f"the model's own ranges are kept, and {lack.layers} calibrated for want of one"
    prepared = prepare(graph, precisions, data, may_balance=False)
    return build_calibrated(prepared, prepared.extremes(data), Scaling({}, {}), data), [note]


def _from_ranges_alone(graph: Graph, precisions: Precisions) -> Calibrated:
    def pinned() -> dict[Tensor, Interval]:
        pixels = {cast.output: Interval(*x.dtype.bounds) for x, cast in pixel_casts(graph).items()}
        return precisions.overrides.ranges(graph) | pixels

    before = implied_ranges(graph, pinned())
    _require_ranges(graph, precisions, before)

    def range_of(tensor: Tensor) -> Interval:
        if isinstance(tensor, Constant):
            return Interval.of(tensor.data)
        if tensor not in before:
            raise _NeedsData([tensor.name])
        return before[tensor]

    legalize(graph, precisions, range_of)
    pins = pinned()
    known = implied_ranges(graph, pins)
    _require_ranges(graph, precisions, known)  # the ops that stand in for a missing kernel have results too
    ranges = {tensor: Range(interval, interval, pinned=tensor in pins) for tensor, interval in known.items()}
    return Calibrated(graph, {tensor: Extremes(*np.array(known[tensor])[:, None]) for tensor in known}, ranges)


def _require_ranges(graph: Graph, precisions: Precisions, known: Mapping[Tensor, Interval]) -> None:
    """Only a tensor between ops that stay in float needs none."""
    integer = [n for n in graph.nodes if computes_on_floats(n) and precisions.dtypes(n) != (DType.FLOAT32,)]
    scheme = precisions.recipe.scheme
    needed = {tensor for node in integer for tensor in (*node.inputs, *node.outputs)}
    for ends, dtype in ((graph.inputs, scheme.input), (graph.outputs, scheme.output)):
        needed.update(ends if (dtype or scheme.io) is not DType.FLOAT32 else ())
    names = dict(zip(graph.inputs, graph.input_names)) | {t: node.label for node in graph.nodes for t in node.outputs}
    lacking = [names[tensor] for tensor in activations(graph) if tensor in needed and tensor not in known]
    lacking += [node.label for node in integer if isinstance(node.op, ops.SequenceLSTM)]  # for its cell state
    if lacking:
        raise _NeedsData(lacking)


def describe_weights(graph: Graph, plan: Plan) -> list[str]:
    """A note on the weights that are kept exactly, and a warning of those that have to be moved or rounded."""
    kept, moved, rounded = 0, dict[Node, int](), []
    for node, rows in weighted_nodes(graph).items():
        precision = plan.precision(graph, node)
        if precision.dtype is not DType.FLOAT32:
            top = weight_bounds(precision.weights)[1]
            scales = None if precision.weights is DType.UINT8 else nearest_grid(rows, top)
            if scales is None or not (precision.per_channel or scales.size == 1):
                rounded.append(node.label)
            elif count := np.count_nonzero(rows < -(top + 0.5) * scales[:, None]):
                moved[node] = int(count)
            else:
                kept += 1
    if rounded:
        warn(
            f"the weights of {listing(dict.fromkeys(rounded))} are rounded anew, since the model does not have them "
            "on a symmetric grid that this scheme can store"
        )
    if moved:
        warn(
            f"{listing(dict.fromkeys(node.label for node in moved))}: {counted(sum(moved.values()), 'weight')} moved "
            "up one step from the lowest integer, which kernels do not take; train with narrow_range=True to keep all"
        )
    return [f"the weights of {counted(kept, 'op')} are stored exactly as the model has them"] if kept else []
