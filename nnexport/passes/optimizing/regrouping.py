"""Moves and merges the TRANSPOSEs that a RESHAPE keeps apart, as around a 1-D convolution or a channel shuffle.

An axis that is split or merged is followed as *runs*: so many values, so far apart in the memory of the first tensor.
Only the surroundings of convolutions are touched. Attention has such chains too, but its analysis relies on them.
"""

from collections.abc import Iterable
from functools import partial
from math import prod
from typing import NamedTuple

from nnexport import ops
from nnexport.graph import Emitter, Graph, Node, Op, Shape, Tensor, layers_of
from nnexport.ops.conv import Convolution
from nnexport.passes.optimizing.permuting import Order, can_permute, inverse, order_of
from nnexport.passes.rewriting import Rewrite, fused_emitter, indices, private_producer, producer_of

_SPATIAL = (Convolution, ops.TransposeConv, ops.Conv3D, ops.Conv3DTranspose)
_ALONG_ROWS = (ops.Softmax, ops.LogSoftmax, ops.L2Normalization)


class _Run(NamedTuple):
    size: int
    stride: int


def near_convolutions(graph: Graph) -> set[Tensor]:
    """The tensors that reach a convolution, in either direction, through no op that mixes their values as a matrix."""
    nodes = [node for node in graph.nodes if isinstance(node.op, _SPATIAL)]
    seen = set(nodes)
    tensors: set[Tensor] = set()
    for node in nodes:  # it grows
        for tensor in {*node.operands, *node.outputs} - tensors:
            tensors.add(tensor)
            for other in filter(None, (graph.producer(tensor), *graph.readers(tensor))):
                if other not in seen:
                    seen.add(other)
                    if isinstance(other.op, (ops.Transpose, ops.Reshape, *_ALONG_ROWS)) or can_permute(other):
                        nodes.append(other)
    return tensors


def rules_within(tensors: set[Tensor]) -> list[Rewrite]:
    """The rewrites of this module, for the patterns that end in one of `tensors`."""

    def confined(rule: Rewrite, graph: Graph, node: Node, op: Op) -> bool:
        return node.output in tensors and node.output.size > 0 and rule.edit(graph, node, op)

    return [rule._replace(edit=partial(confined, rule)) for rule in _RULES]


def merge_across_reshape(graph: Graph, node: Node, op: Op) -> bool:
    """Let one TRANSPOSE do the work of two.

        x -> TRANSPOSE -> RESHAPE -> TRANSPOSE    becomes    x -> RESHAPE -> TRANSPOSE -> RESHAPE

    Declines if the RESHAPE cuts across an axis, as from 4x6 to 6x4, or if a tensor on the way is shared.
    """
    reshape = private_producer(graph, node.inputs[0], ops.Reshape)
    first = reshape and private_producer(graph, reshape.inputs[0], ops.Transpose)
    if not (reshape and first):
        return False
    x = first.inputs[0]
    if not (found := merged(x.shape, order_of(first), reshape.output.shape, order_of(node))):
        return False
    emit = fused_emitter(graph, first, reshape, node)
    moved = emit.add(ops.Transpose(), emit.add(ops.Reshape(), x, indices(found[0])), indices(found[1]))
    graph.replace(node, emit.add(ops.Reshape(), moved, indices(node.output.shape)))
    return True


def transpose_after_reshape(graph: Graph, node: Node, op: Op) -> bool:
    """Bring a TRANSPOSE next to the ops that work on fewer axes, where the layout pass can see it.

        x -> TRANSPOSE -> RESHAPE    becomes    x -> RESHAPE -> TRANSPOSE

    Declines if the RESHAPE adds axes or merges some that lie apart in x, or if the TRANSPOSE's result is shared.
    """
    first = private_producer(graph, node.inputs[0], ops.Transpose)
    if not first or node.output.rank > first.output.rank:
        return False
    if not (found := _swapped(first.inputs[0].shape, order_of(first), node.output.shape)):
        return False
    emit = fused_emitter(graph, first, node)
    reshaped = emit.add(ops.Reshape(), first.inputs[0], indices(found[0]))
    graph.replace(node, emit.add(ops.Transpose(), reshaped, indices(found[1])))
    return True


def transpose_before_reshape(graph: Graph, node: Node, op: Op) -> bool:
    """The same on the way back to more axes.

        x -> RESHAPE -> TRANSPOSE    becomes    x -> TRANSPOSE -> RESHAPE

    Declines unless the RESHAPE adds axes, and the TRANSPOSE keeps together those that were one in x.
    """
    reshape = producer_of(graph, node.inputs[0], ops.Reshape)
    if not reshape or (x := reshape.inputs[0]).rank >= node.output.rank:
        return False
    if not (found := _swapped(node.output.shape, inverse(order_of(node)), x.shape)):
        return False
    emit = Emitter(graph, node.name, layers_of(reshape, node))
    moved = emit.add(ops.Transpose(), x, indices(inverse(found[1])))
    graph.replace(node, emit.add(ops.Reshape(), moved, indices(node.output.shape)))
    return True


def transpose_after_softmax(graph: Graph, node: Node, op: Op) -> bool:
    """x -> TRANSPOSE -> SOFTMAX    becomes    x -> SOFTMAX -> TRANSPOSE, if the last axis stays last.

    TensorFlow swaps the axis of a softmax with the last one, which leaves height and width swapped as well.
    """
    first = private_producer(graph, node.inputs[0], ops.Transpose)
    if not first or order_of(first)[-1:] != (node.output.rank - 1,):
        return False
    emit = fused_emitter(graph, first, node)
    graph.replace(node, emit.add(ops.Transpose(), emit.add(op, first.inputs[0]), first.inputs[1]))
    return True


_RULES = [
    Rewrite((ops.Transpose,), merge_across_reshape),
    Rewrite((ops.Transpose,), transpose_before_reshape),
    Rewrite((ops.Reshape,), transpose_after_reshape),
    Rewrite(_ALONG_ROWS, transpose_after_softmax),
]


def merged(shape: Shape, first: Order, between: Shape, second: Order) -> tuple[Shape, Order] | None:
    """The shape and the one TRANSPOSE that order the values as `first`, a RESHAPE to `between`, and `second` do."""
    if (axes := _regrouped(shape, first, between)) is None:
        return None
    runs = [run for axis in second for run in axes[axis]]
    # A batch stays an axis of its own, even of one record, so that its size can be opened later.
    batch = _Run(shape[0], prod(shape[1:])) if shape and between and shape[0] == between[second[0]] else None
    if batch and (batch.size == 1 or runs[0] == batch):
        runs = [batch, *_joined(run for run in runs if run != batch)]
    else:
        runs = _joined(runs)
    stored = sorted(runs, key=lambda run: -run.stride)
    return tuple(run.size for run in stored), tuple(map(stored.index, runs))


def _swapped(shape: Shape, order: Order, after: Shape) -> tuple[Shape, Order] | None:
    """The shape and the TRANSPOSE that give what `order` and a RESHAPE to `after` give. Axes of size 1 do not move."""
    axes = _regrouped(shape, order, after)
    if axes is None or any(len(runs) > 1 for runs in axes):
        return None
    moving = [axis for axis, runs in enumerate(axes) if runs]
    places = dict(zip(sorted(moving, key=lambda axis: -axes[axis][0].stride), moving))
    found = tuple(places.get(axis, axis) for axis in range(len(after)))
    return tuple(after[axis] for axis in inverse(found)), found


def _regrouped(shape: Shape, order: Order, after: Shape) -> list[list[_Run]] | None:
    """The runs that make up each axis once `shape` is transposed and reshaped. None if an axis ends within a step."""
    runs = _joined(_Run(shape[axis], prod(shape[axis + 1 :])) for axis in order if shape[axis] > 1)
    axes: list[list[_Run]] = []
    for wanted in after:
        axes.append([])
        while wanted > 1:
            size, stride = runs.pop(0)
            taken = min(size, wanted)
            if size % taken or wanted % taken:
                return None
            axes[-1].append(_Run(taken, stride * size // taken))
            runs[:0] = [_Run(size // taken, stride)] if taken < size else []
            wanted //= taken
    return axes


def _joined(runs: Iterable[_Run]) -> list[_Run]:
    """With neighbours that also follow each other in memory as one."""
    joined: list[_Run] = []
    for run in runs:
        if joined and joined[-1].stride == run.size * run.stride:
            run = _Run(joined.pop().size * run.size, run.stride)
        joined.append(run)
    return joined
