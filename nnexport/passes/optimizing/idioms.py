"""Spellings that frameworks use for what one op does."""

from collections.abc import Iterator
from math import inf, isclose

import numpy as np

from nnexport import ops
from nnexport.graph import Constant, DType, Graph, Node, Tensor, layers_of
from nnexport.ops.base import integers
from nnexport.ops.conv import Convolution
from nnexport.passes.optimizing.affine import affine_of
from nnexport.passes.optimizing.clamps import interval_of
from nnexport.passes.rewriting import (
    absorb,
    activation_of,
    become,
    indices,
    merging,
    private_producer,
    rewrites,
)

_LONGEST_GATE = 5  # scale, shift, both bounds and another scale


@rewrites(ops.Mul)
def hard_swish(graph: Graph, node: Node, op: ops.Mul) -> bool:
    """A multiple of x times a multiple of relu6(x + 3), however the scalars and bounds are spread over ops."""
    if any(isinstance(tensor, Constant) for tensor in node.inputs):
        return False
    for linear, gate in (node.inputs, node.inputs[::-1]):
        for x, scaling in _scalar_chains(graph, linear):
            gating = next((chain for source, chain in _scalar_chains(graph, gate) if source is x), None)
            if not gating:
                continue
            slope, offset, *unbounded = _as_ramp(scaling)
            gain, middle, low, high = _as_ramp(gating)
            is_gate = isclose(middle, 3 * gain, rel_tol=1e-6) and isclose(high, 6 * gain, rel_tol=1e-6)
            if is_gate and gain > 0 and low == offset == 0 and unbounded == [-inf, inf]:
                emit = merging(graph, *gating, *scaling, node)
                graph.replace(node, emit.add(op, emit.add(ops.HardSwish(), x), 6 * gain * slope))
                return True
    return False


def _scalar_chains(graph: Graph, tensor: Tensor) -> Iterator[tuple[Tensor, list[Node]]]:
    """Each tensor from which `tensor` follows by private scalar arithmetic and clamps, with the nodes between."""
    chain: list[Node] = []
    yield tensor, chain
    while len(chain) < _LONGEST_GATE and (node := private_producer(graph, tensor)):
        affine = affine_of(node)
        step = affine if affine and affine.scale.size == affine.shift.size == 1 else interval_of(node)
        if not step:
            return
        tensor, chain = step.source, [node, *chain]
        yield tensor, chain


def _as_ramp(chain: list[Node]) -> tuple[float, float, float, float]:
    """The slope, offset and bounds for which the chain computes clip(slope * x + offset, low, high)."""
    slope, offset, low, high = 1.0, 0.0, -inf, inf
    for node in chain:
        if affine := affine_of(node):
            scale, shift = affine.scale.item(), affine.shift.item()
            slope, offset = slope * scale, offset * scale + shift
            low, high = sorted((low * scale + shift, high * scale + shift))
        interval = interval_of(node)
        floor, ceiling = interval[1:] if interval else activation_of(node.op).bounds
        low, high = min(max(low, floor), ceiling), min(max(high, floor), ceiling)
    return slope, offset, low, high


@rewrites(ops.BatchToSpaceND)
def dilated_convolution(graph: Graph, node: Node, op: ops.BatchToSpaceND) -> bool:
    """A convolution between SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND is dilated by their blocks."""
    conv = private_producer(graph, node.inputs[0])
    if not conv or not isinstance(inner := conv.op, Convolution) or inner.padding is not ops.Padding.VALID:
        return False
    spread = private_producer(graph, conv.inputs[0], ops.SpaceToBatchND)
    is_dense = inner.stride_h == inner.stride_w == inner.dilation_h_factor == inner.dilation_w_factor == 1
    blocks = integers(node.inputs[1])
    if not spread or not is_dense or integers(spread.inputs[1]) != blocks:
        return False
    margins = indices(integers(spread.inputs[2])) - indices(integers(node.inputs[2]))
    if margins.min() < 0:
        return False
    image = spread.inputs[0]
    if margins.any():
        image = merging(graph, conv).add(ops.Pad(), image, indices([0, 0, *margins, 0, 0]).reshape(4, 2))
    conv.layers = layers_of(conv, spread)
    become(
        graph, conv, inner.replace(dilation_h_factor=blocks[0], dilation_w_factor=blocks[1]), image, *conv.inputs[1:]
    )
    graph.remove(spread)
    absorb(graph, [conv], node)
    return True


@rewrites(Convolution)
def padded_convolution(graph: Graph, node: Node, op: Convolution) -> bool:
    """A PAD that adds what SAME padding would."""
    pad = graph.producer(node.inputs[0])
    if not pad or not isinstance(pad.op, ops.Pad) or op.padding is not ops.Padding.VALID:
        return False
    image, same = pad.inputs[0], op.replace(padding=ops.Padding.SAME)
    batch, (top, _), (left, _), channels = pad.op.amounts(pad.inputs)
    if any(batch + channels):
        return False
    window_h, window_w = op.window(node.inputs[1])
    same_top = same.padding.amounts(image.shape[1], window_h, op.stride_h)[0]
    same_left = same.padding.amounts(image.shape[2], window_w, op.stride_w)[0]
    if (top, left) != (same_top, same_left) or same.shapes([image, *node.inputs[1:]]) != [node.output.shape]:
        return False
    node.layers = layers_of(node, pad)
    become(graph, node, same, image, *node.inputs[1:])
    return True


@rewrites(ops.AveragePool2D)
def global_pool_as_mean(graph: Graph, node: Node, op: ops.AveragePool2D) -> bool:
    """MEAN can give its result a finer scale, where a pool has to keep its operand's."""
    image = node.inputs[0]
    covers = op.filter_height >= image.shape[1] and op.filter_width >= image.shape[2]
    if not covers or node.output.shape[1:3] != (1, 1) or op.fused_activation_function:
        return False
    become(graph, node, ops.Mean(keep_dims=True), image, indices([1, 2]))
    return True


@rewrites(ops.BatchMatMul)
def product_as_dense(graph: Graph, node: Node, op: ops.BatchMatMul) -> bool:
    """FULLY_CONNECTED has more kernels, takes a bias, and gives each column a scale of its own."""
    x, matrix = node.inputs
    if not isinstance(matrix, Constant) or matrix.dtype is not DType.FLOAT32 or op.adj_x:
        return False
    if matrix.rank > x.rank or set(matrix.shape[:-2]) - {1}:
        return False
    weights = matrix.data.reshape(matrix.shape[-2:])
    view = Constant.of(weights if op.adj_y else weights.T, matrix.name)  # not a copy, so shared weights stay shared
    become(graph, node, ops.FullyConnected(keep_num_dims=x.rank > 2), x, view, np.zeros(view.shape[0], np.float32))
    return True


@rewrites(ops.Div)
def divide_by_root(graph: Graph, node: Node, op: ops.Div) -> bool:
    """RSQRT and MUL have integer kernels on every target; SQRT and DIV do not."""
    x, divisor = node.inputs
    root = private_producer(graph, divisor, ops.Sqrt)
    if not root or x is divisor:
        return False
    inverse = merging(graph, root).add(ops.Rsqrt(), root.inputs[0])
    become(graph, node, ops.Mul(fused_activation_function=op.fused_activation_function), x, inverse)
    return True
