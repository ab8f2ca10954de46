"""What an op has to be told to do the same work on operands whose axes are in another order."""

from collections.abc import Sequence
from typing import NamedTuple

from nnexport import ops
from nnexport.graph import Array, Constant, Node, Op, Tensor
from nnexport.ops.base import integer, integers
from nnexport.passes.rewriting import indices, is_plain

Order = tuple[int, ...]  # as TRANSPOSE takes it: for each new axis, the old one


class Permuted(NamedTuple):
    op: Op
    parameters: dict[int, Array]  # the inputs that change, by position
    result_order: Order  # of the results' axes; shorter than the operands' if the op drops some


def inverse(order: Order) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))


def order_of(transpose: Node) -> Order:
    assert isinstance(transpose.op, ops.Transpose)
    return tuple(transpose.op.permutation(transpose.inputs))


def arrays_of(node: Node) -> list[Tensor]:
    """The inputs whose axes move: the operands, and the condition of a choice."""
    return node.inputs if isinstance(node.op, ops.Elementwise | ops.Select) else node.operands


def working_rank(node: Node) -> int:
    """The number of axes that the op works on; operands with fewer are broadcast."""
    return max(tensor.rank for tensor in arrays_of(node))


def can_permute(node: Node) -> bool:
    if not is_plain(node) or not node.operands or working_rank(node) < 2:
        return False
    is_known = all(isinstance(tensor, Constant) for tensor in set(node.inputs).difference(arrays_of(node)))
    return is_known and permuted(node, tuple(range(working_rank(node)))) is not None


def permuted(node: Node, order: Order) -> Permuted | None:
    """The node's op for operands that are transposed by `order`. None if it needs its axes as they are."""
    op, inputs = node.op, node.inputs

    def moved(*axes: int) -> list[int]:
        return [order.index(axis % len(order)) for axis in axes]

    def reordered(values: Sequence[object]) -> Array:
        return indices([values[axis] for axis in order])

    def without(dropped: set[int]) -> Order:
        kept = [axis for axis in order if axis not in dropped]
        return tuple(sorted(kept).index(axis) for axis in kept)

    match op:
        case ops.Elementwise() | ops.PRelu() | ops.Cast():
            return Permuted(op, {}, order)
        case ops.Select() if inputs[0].shape == inputs[1].shape:
            return Permuted(op, {}, order)
        case ops.Concatenation():
            return Permuted(op.replace(axis=moved(op.axis)[0]), {}, order)
        case ops.Gather() if inputs[1].rank == 1 and not op.batch_dims:
            return Permuted(op.replace(axis=moved(op.axis)[0]), {}, order)
        case ops.Split() | ops.SplitV() | ops.Cumsum():
            at = op.parameter_inputs[-1]
            return Permuted(op, {at: indices(moved(integer(inputs[at]))[0])}, order)
        case ops.ReverseV2() if inputs[1].size == 1:  # the kernels need several axes to stay next to each other
            return Permuted(op, {1: indices(moved(*integers(inputs[1])))}, order)
        case ops.Padder():
            return Permuted(op, {1: reordered(op.amounts(inputs))}, order)
        case ops.Slice() | ops.Tile():
            return Permuted(op, {at: reordered(integers(inputs[at])) for at in op.parameter_inputs}, order)
        case ops.StridedSlice() if not op.shrink_axis_mask and not op.new_axis_mask:
            spans = op.sources(inputs)
            bounds = zip(*((span.start, span.stop, span.step) for span in spans))
            is_forwards = all(span.step > 0 for span in spans)
            return (
                Permuted(ops.StridedSlice(), dict(enumerate(map(reordered, bounds), 1)), order) if is_forwards else None
            )
        case ops.Reduction():
            axes = op.axes(inputs)
            return Permuted(op, {1: indices(sorted(moved(*axes)))}, order if op.keep_dims else without(axes))
        case ops.ArgExtremum():
            axis = integer(inputs[1]) % len(order)
            return Permuted(op, {1: indices(moved(axis)[0])}, without({axis}))
    return None


def with_rank(tensor: Tensor, rank: int) -> tuple[int, ...]:
    """The shape that `tensor` has when it is broadcast to `rank` axes."""
    return (1,) * (rank - tensor.rank) + tensor.shape


def permuted_constant(constant: Constant, order: Order, is_broadcast: bool) -> Constant:
    """Where the op broadcasts it, a value for each channel becomes a plain vector."""
    if constant.size == 1 and constant.rank < len(order):
        return constant
    data = constant.data.reshape(with_rank(constant, len(order))).transpose(order)
    if is_broadcast and data.size == data.shape[-1]:
        data = data.reshape(-1)
    return Constant.of(data.copy(), constant.name)
