"""The builder with which layers, model readers and the legalizing passes add ops to a graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnexport import errors, ops
from nnexport.graph import Array, Constant, DType, Emitter, Graph, Node, Op, Shape, Tensor
from nnexport.lowering.forms import FormsByLayer, compact, unrolled
from nnexport.lowering.value import Axes, Port, Value, channels_last_axes, sample_axis
from nnexport.ops.base import axis_of


class Lowering:
    """A graph under construction, and what the layers lowered so far have put out."""

    def __init__(
        self,
        *,
        source_batch: int = 1,
        shapes_only: bool = False,
        graph: Graph | None = None,
        forms: FormsByLayer = unrolled,
    ) -> None:
        self.graph = Graph() if graph is None else graph
        self.source_batch = source_batch  # the batch size that the model's file states
        self.shapes_only = shapes_only  # the weights are placeholders, and the graph will not be run
        self.forms = compact if shapes_only else forms  # that a recurrent layer may take
        self.inputs: dict[str, list[Value]] = {}  # by layer
        self.outputs: dict[str, list[Value]] = {}
        self.read_outputs: dict[str, set[int]] = {}  # by layer; of one that is not listed, any may be read
        self.images: set[Tensor] = set()  # tensors that some layer has read as a channels-first image
        self.transposed: dict[tuple[Tensor, Axes], Tensor] = {}  # each transpose so far, by its operand and order

    def add_input(self, name: str, port: Port, channels_last: bool = False) -> Value:
        rank = len(port.shape)
        axes = channels_last_axes(rank) if channels_last else tuple(range(rank))
        tensor = Tensor(self.graph.unique_name(name), tuple(port.shape[axis] for axis in axes), port.dtype)
        self.graph.inputs.append(tensor)
        return Value(tensor, axes, channels_last)


class Builder(Emitter):
    """Adds the ops of one layer. `add(op, *tensors)` gives the op's result; the rest are common idioms.

    An idiom that would change nothing, such as a reshape to the same shape, adds no op.
    """

    def __init__(self, lowering: Lowering, name: str, layers: tuple[str, ...] | None = None) -> None:
        super().__init__(lowering.graph, name, (name,) if layers is None else layers)
        self.lowering = lowering
        self.nodes: list[Node] = []  # all that this builder has added

    def _emit(self, op: Op, inputs: Sequence[Tensor], name: str) -> Sequence[Tensor]:
        self.nodes.append(self.graph.add(op, inputs, name, self.layers, self.role))
        return self.nodes[-1].outputs

    def _add_auxiliary(self, suffix: str, op: Op, *inputs: Tensor) -> Tensor:
        """An op named `layer:suffix`, which leaves the layer's own name to the op that does its work."""
        return self._emit(op, inputs, f"{self.name}:{suffix}")[0]

    def constant(self, values: Any) -> Constant:
        """One float32 constant that several ops can read. An array of that type is not copied."""
        return Constant.of(np.asarray(values, np.float32))

    def is_read(self, output: int) -> bool:
        """Whether anything may read this one of the layer's outputs."""
        return output in self.lowering.read_outputs.get(self.name, [output])

    def warn(self, message: str) -> None:
        if not self.lowering.shapes_only:
            errors.warn(f"layer '{self.name}': {message}")

    # Idioms on tensors, whose axes count as they are stored.

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        if tensor.shape == tuple(shape):
            return tensor
        return self._add_auxiliary("reshape", ops.Reshape(), tensor, _int32(shape))

    def transpose(self, tensor: Tensor, order: Sequence[int]) -> Tensor:
        """Emitted once for all readers, and as a reshape if only axes of size 1 move."""
        if _keeps_memory_order(tensor.shape, order):
            return self.reshape(tensor, [tensor.shape[axis] for axis in order])
        key, known = (tensor, tuple(order)), self._reusable_transposes()
        if key not in known:
            known[key] = self._add_auxiliary("transpose", ops.Transpose(), tensor, _int32(order))
        return known[key]

    def _reusable_transposes(self) -> dict[tuple[Tensor, Axes], Tensor]:
        return self.lowering.transposed

    def slice(self, tensor: Tensor, axis: int, start: int, size: int) -> Tensor:
        if (start, size) == (0, tensor.shape[axis]):
            return tensor
        starts, sizes = [0] * tensor.rank, list(tensor.shape)
        starts[axis], sizes[axis] = start, size
        return self.add(ops.Slice(), tensor, starts, sizes)

    def strided_slice(self, tensor: Tensor, sources: Sequence[range]) -> Tensor:
        """The entries at evenly spaced positions along each axis, which may run backwards."""
        if all(positions == range(size) for positions, size in zip(sources, tensor.shape)):
            return tensor
        ends = [positions[-1] + (1 if positions.step > 0 else -1) for positions in sources]
        # The kernel reads an end of -1 as the last entry, so a run down to entry 0 needs its end left open.
        op = ops.StridedSlice(end_mask=sum(1 << axis for axis, end in enumerate(ends) if end < 0))
        starts, steps = zip(*((positions.start, positions.step) for positions in sources))
        return self.add(op, tensor, _int32(starts), _int32(ends), _int32(steps))

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return parts[0] if len(parts) == 1 else self.add(ops.Concatenation(axis=axis), *parts)

    def pad(self, tensor: Tensor, amounts: Sequence[Sequence[int]]) -> Tensor:
        """Adds zeros; `amounts` has a (before, after) pair for each axis."""
        return self.add(ops.Pad(), tensor, _int32(amounts)) if any(map(any, amounts)) else tensor

    def cast(self, tensor: Tensor, dtype: DType) -> Tensor:
        if tensor.dtype is dtype:
            return tensor
        return self._add_auxiliary("cast", ops.Cast(in_data_type=tensor.dtype, out_data_type=dtype), tensor)

    def mul(self, tensor: Tensor, factor: Any, activation: ops.Activation = ops.Activation.NONE) -> Tensor:
        """Always a MUL, even by 1, since it may be there for the sake of its fused activation."""
        return self.add(ops.Mul(fused_activation_function=activation), tensor, factor)

    def scale(self, tensor: Tensor, factor: float) -> Tensor:
        return tensor if factor == 1 else self.mul(tensor, float(factor))

    def shift(self, tensor: Tensor, offset: float) -> Tensor:
        return tensor if offset == 0 else self.add(ops.Add(), tensor, float(offset))

    def dense(self, tensor: Tensor, weights: Array, bias: Array | None = None) -> Tensor:
        """`tensor @ weights + bias` along the last axis; `weights` is (inputs, outputs)."""
        op = ops.FullyConnected(keep_num_dims=tensor.rank != 2)
        return self.add(op, tensor, weights.T, *([] if bias is None else [bias]))

    # Idioms on values, whose axes count as the user sees them.

    def arrange(self, x: Value, axes: Sequence[int]) -> Value:
        """The same value, stored in the order `axes`."""
        return Value(self.transpose(x.tensor, [x.axes.index(axis) for axis in axes]), tuple(axes), x.is_image)

    def plain(self, x: Value) -> Tensor:
        """The tensor with its axes in the user's order."""
        return self.arrange(x, range(x.rank)).tensor

    def reshaped(self, x: Value, shape: Sequence[int]) -> Value:
        """The values in the user's memory order, under another shape."""
        tensor = x.tensor if _keeps_memory_order(x.shape, x.axes) else self.plain(x)
        return Value.of(self.reshape(tensor, shape))

    def channels_last(self, x: Value, data_format: str = "channels_first") -> Value:
        """An image or sequence of the given format, stored as the kernels need it. Emits nothing if it already is."""
        if data_format == "channels_last":
            return self.arrange(x, range(x.rank))._replace(is_image=False)
        if x.axes == tuple(range(x.rank)):
            self.lowering.images.add(x.tensor)
        return self.arrange(x, channels_last_axes(x.rank))._replace(is_image=True)

    def move_last(self, x: Value, axis: int) -> Value:
        """The same value with the user's `axis` stored last."""
        last = axis_of(axis, x.rank)
        return x if x.axes[-1] == last else self.arrange(x, [*(a for a in range(x.rank) if a != last), last])

    def with_last(self, x: Value, axis: int) -> Value:
        """`move_last` for a layer, which must not work along the batch axis."""
        return self.move_last(x, sample_axis(axis, x.rank))

    def broadcast(self, *values: Value) -> list[Value]:
        """The values at one rank, with any new axes in front as in numpy, and in the layout of the largest."""
        return self._in_one_layout(values, new_axes_at=0)

    def align(self, *values: Value) -> list[Value]:
        """The values at one rank, with any new axes after the batch, and in the layout of the largest."""
        return self._in_one_layout(values, new_axes_at=1)

    def _in_one_layout(self, values: Sequence[Value], new_axes_at: int) -> list[Value]:
        rank = max(x.rank for x in values)
        ranked = [
            x
            if x.rank == rank
            else self.reshaped(x, (*x.shape[:new_axes_at], *(1,) * (rank - x.rank), *x.shape[new_axes_at:]))
            for x in values
        ]
        largest = max(ranked, key=lambda x: (x.tensor.size, x.is_image))  # the one that costs most to transpose
        return [largest.holding(self.arrange(x, largest.axes).tensor) for x in ranked]


def _int32(values: Any) -> Constant:
    return Constant.of(np.array(values, np.int32))


def _keeps_memory_order(shape: Shape, order: Sequence[int]) -> bool:
    long_axes = [axis for axis in order if shape[axis] != 1]
    return long_axes == sorted(long_axes)
