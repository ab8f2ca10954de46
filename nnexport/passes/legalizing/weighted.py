"""Convolutions and dense ops without the options that a kernel or its older versions lack."""

import numpy as np

from nnexport import ops
from nnexport.graph import Constant, Node, Tensor
from nnexport.ops.conv import Convolution
from nnexport.passes.legalizing.building import Builder, expands


@expands(ops.FullyConnected)
def plain_dense(build: Builder, node: Node, op: ops.FullyConnected) -> Tensor:
    """On rows, and with a bias."""
    x, weights = node.inputs[:2]
    units, width = weights.shape
    bias = op.bias(node.inputs) or np.zeros(units, np.float32)
    return build.add(op.replace(keep_num_dims=False), build.reshape(x, (x.size // width, width)), weights, bias)


@expands(ops.Conv2D)
def group_by_group(build: Builder, node: Node, op: ops.Conv2D) -> Tensor | None:
    groups = op.groups(node)
    if groups == 1:
        return None
    x, weights, bias = node.inputs
    units, depth = weights.shape[0] // groups, weights.shape[3]
    if depth == 1:
        options = {name: getattr(op, name) for name in Convolution.fields}
        depthwise = ops.DepthwiseConv2D(depth_multiplier=units, **options)
        return build.add(depthwise, x, build.transpose(weights, [3, 1, 2, 0]), bias)
    parts = [
        build.add(
            op,
            build.cut(x, 3, group * depth, depth),
            build.cut(weights, 0, group * units, units),
            build.cut(bias, 0, group * units, units),
        )
        for group in range(groups)
    ]
    return build.join(parts, 3)


@expands(Convolution)
def dilation_as_zeros(build: Builder, node: Node, op: Convolution) -> Tensor | None:
    x, weights, bias = node.inputs
    if not isinstance(weights, Constant) or op.dilation_h_factor == op.dilation_w_factor == 1:
        return None
    spread = np.zeros((weights.shape[0], *op.window(weights), weights.shape[3]), np.float32)
    spread[:, :: op.dilation_h_factor, :: op.dilation_w_factor] = weights.data
    return build.add(op.replace(dilation_h_factor=1, dilation_w_factor=1), x, spread, bias)


@expands(ops.TransposeConv)
def bias_and_activation_apart(build: Builder, node: Node, op: ops.TransposeConv) -> Tensor | None:
    bare, bias = op.replace(fused_activation_function=ops.Activation.NONE), op.bias(node.inputs)
    if not bias:
        return build.clamped_like(build.add(bare, *node.inputs), op) if bare != op else None
    add = ops.Add(fused_activation_function=op.fused_activation_function)
    return build.add(add, build.add(bare, *node.inputs[:3]), bias)


EXPANSIONS = [plain_dense, group_by_group, dilation_as_zeros, bias_and_activation_apart]
