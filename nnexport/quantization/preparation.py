"""Turns a float graph into an equivalent one that quantizes well and that the target has kernels for."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from nnexport import ops, passes
from nnexport.analysis.inputs import pixel_casts
from nnexport.analysis.interval import EVERYTHING, Interval
from nnexport.analysis.masks import greatest_logits, unmasked_intervals
from nnexport.analysis.regions import has_control
from nnexport.analysis.saturation import useful_intervals
from nnexport.datasets import Dataset
from nnexport.graph import Array, DType, Graph, Node, Tensor
from nnexport.passes.legalizing.masks import choice_as_mask
from nnexport.quantization.calibration.observers import Extremes, calibrate, true_intervals
from nnexport.quantization.config.plan import WIDE_JOIN, computes_on_floats
from nnexport.quantization.config.precisions import Precisions
from nnexport.quantization.equalization.activations import (
    affine_as_depthwise,
    equalize_through_hard_swish,
    equalize_through_relu6,
    equalize_through_self_gate,
    rewrite_nodes,
)
from nnexport.quantization.equalization.columns import scale_columns
from nnexport.quantization.equalization.groups import channel_groups
from nnexport.quantization.rewrite.empty_rows import floor_empty_rows
from nnexport.quantization.rewrite.float_edges import keep_edges_in_float
from nnexport.quantization.rewrite.increments import spell_increments
from nnexport.quantization.rewrite.wide_joins import keep_joins_wide, owners_apart_from_joins
from nnexport.quantization.transformers.rewrites import rewrite_transformer
from nnexport.schemes import CalibrationProps


class Prepared(NamedTuple):
    """A float graph that is ready to be calibrated, with the facts about it that need no data."""

    graph: Graph
    props: CalibrationProps
    useful: dict[Tensor, Interval]  # beyond these, the tensor's readers saturate, so clipping there is free
    pinned: dict[Tensor, Interval]  # ranges that the user or an 8-bit input has fixed
    groups: dict[Tensor, Array]  # which channels share an equalization factor; empty with balance=false
    range_owners: dict[Tensor, Tensor]  # for each tensor with no range of its own, the one whose range it takes
    is_transformer: bool = False  # whether its norms have been respelt

    def extremes(self, data: Dataset) -> dict[Tensor, Extremes]:
        """Run the records, and give each channel's extremes within its tensor's useful interval."""
        found = calibrate(self.graph, data.feeds(), data.feed_count)
        return {tensor: found[tensor].clipped(self.useful.get(tensor, EVERYTHING)) for tensor in found}


def prepare(
    graph: Graph, precisions: Precisions, data: Dataset, as_transformer: bool = False, may_balance: bool = True
) -> Prepared:
    """Rewrite `graph` in place. `as_transformer` allows the rewrites of `transformers/`.

    The data is read only where a rewrite depends on values: at a float input or output, at a norm or a mask, and for a
    function that has no kernel and is approximated over the range of its input.
    """
    props = precisions.recipe.scheme.calibration
    props = props if may_balance else props._replace(balance=False)

    def is_integer(node: Node) -> bool:
        return precisions.dtypes(node) != (DType.FLOAT32,)

    if rewrite_nodes(graph, choice_as_mask, is_integer):
        passes.optimize(graph)  # a constant condition makes a constant mask
    side_paths = rewrite_transformer(graph, precisions, data) if as_transformer and props.balance else {}
    spreads = keep_edges_in_float(graph, precisions, data)
    if keep_joins_wide(graph, precisions, data) and "ranges" not in precisions.recipe.scheme.stated:
        props = props._replace(ranges="minmax")  # tuning clips what is rare, as a detector's high scores are
    if rewrite_nodes(graph, affine_as_depthwise, lambda node: is_integer(node) and node.role != WIDE_JOIN):
        passes.optimize(graph)
    if spreads:
        scale_columns(graph, spreads, precisions.overrides.ranges(graph))
    floor_empty_rows(graph, precisions.dtypes, data)
    leaks = spell_increments(graph, lambda node: any(dtype.bits == 8 for dtype in precisions.dtypes(node)))
    before = useful_intervals(graph, {})  # the rewrites below hide where a hard swish saturates
    pinned = side_paths | leaks | precisions.overrides.ranges(graph)
    pinned |= {cast.output: Interval(*pixels.dtype.bounds) for pixels, cast in pixel_casts(graph).items()}
    if props.balance:
        for rewrite in (equalize_through_hard_swish, equalize_through_self_gate):
            rewrite_nodes(graph, rewrite, is_integer)
        rewrite_nodes(graph, equalize_through_relu6, lambda node: is_integer(node) and node.output not in pinned)
    unchanged = graph.copy()
    softmaxes = [] if has_control(graph) else [node for node in graph.nodes if isinstance(node.op, ops.Softmax)]
    winners = {softmax: greatest_logits(unchanged, softmax) for softmax in softmaxes}
    observed = cache(lambda: true_intervals(unchanged, data.feeds()))
    for softmax, greatest in winners.items():
        is_narrow = precisions.dtypes(softmax) in ((DType.INT8,), (DType.UINT8,))
        before |= unmasked_intervals(graph, softmax, greatest, lambda tensor: observed()[tensor], is_narrow)
    legalize(graph, precisions, lambda tensor: observed()[tensor])
    groups = channel_groups(graph, pinned) if props.balance else {}
    return Prepared(
        graph, props, useful_intervals(graph, before), pinned, groups, owners_apart_from_joins(graph), bool(side_paths)
    )


def legalize(graph: Graph, precisions: Precisions, ranges: Callable[[Tensor], Interval] | None = None) -> None:
    """Replace the ops that the target cannot run, in the types that they may be given, with ops that it can."""

    def dtypes(node: Node) -> tuple[DType, ...]:
        if isinstance(node.op, ops.Convolution3D) and precisions.of(node).weights in (DType.INT8, DType.INT4):
            return (*precisions.dtypes(node), DType.INT8)  # only its 2-D form takes integer weights, even on floats
        return precisions.dtypes(node) if computes_on_floats(node) else (node.dtype,)

    recipe = precisions.recipe
    # The cast of an 8-bit input becomes that input's scale.
    casts = set(pixel_casts(graph).values()) if precisions.default.dtype is not DType.FLOAT32 else set()
    passes.legalize(
        graph,
        recipe.target,
        dtypes,
        recipe.max_op_versions,
        ranges,
        precisions.may_stay_float,
        recipe.oldest_runtime,
        exempt=casts,
    )
