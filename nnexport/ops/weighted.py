"""What convolutions and dense ops have in common: each result is a row of weights times a patch of the input."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from nnexport.graph import Array, Backward, Channels, Constant, DType, Node, Target, Tensor, Weighted
from nnexport.ops.base import NPU_AXIS, Fusing, require

MICRO_CHANNEL_BYTES = 8  # a multiplier and a shift


class WeightedOp(Fusing):
    """The weights are input 1, and the bias, if there is one, follows the data and the weights."""

    arity = (2, 3)
    quantization: ClassVar[Weighted] = Weighted(channel_axis=0)
    channels = Channels.ABSORBS
    data_input: ClassVar[int] = 0
    bias_input: ClassVar[int] = 2
    needs_finite_constants = True
    offers_narrow_accumulator: ClassVar[bool] = False  # all of LiteRT's int16 kernels are right with an int32 bias

    def operands(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return [inputs[self.data_input]]

    def bias(self, inputs: Sequence[Tensor]) -> Tensor | None:
        return inputs[self.bias_input] if len(inputs) > self.bias_input else None

    def constants(self, node: Node) -> tuple[Array, Array] | None:
        """The node's weights and bias (zeros if it has none), or None if either is computed as the model runs."""
        weights, bias = node.inputs[1], self.bias(node.inputs)
        if not isinstance(weights, Constant) or not isinstance(bias, Constant | None):
            return None
        channels = weights.shape[self.quantization.channel_axis]
        return weights.real, bias.real.reshape(-1) if bias else np.zeros(channels, np.float32)

    def with_constants(self, node: Node, weights: Tensor, bias: Tensor | None) -> list[Tensor]:
        """The node's inputs with other weights and another bias."""
        return [node.inputs[0], weights, *node.inputs[2 : self.bias_input], *([bias] if bias else [])]

    def groups(self, node: Node) -> int:
        """The number of channel blocks that are computed independently of each other."""
        return 1

    def as_matrices(self, node: Node, weights: Array) -> Array:
        """Weights as (groups, outputs in a group, values in a patch); a patch runs over taps, then channels."""
        groups = self.groups(node)
        return weights.reshape(groups, len(weights) // groups, -1)

    def from_matrices(self, node: Node, matrices: Array) -> Array:
        return matrices.reshape(node.inputs[1].shape)

    def patches(self, node: Node, records: Array, positions: Array) -> Array:
        """What the weights multiply at each of `positions`, as (groups, positions, values in a patch).

        `records` stacks several values of the data input; a position counts along all their results but the last axis.
        """
        raise NotImplementedError

    def reads_padding(self, node: Node) -> bool:
        """Whether some patch holds zeros that the op makes up, which a shift of its operand does not reach."""
        return False

    def backward(self, node: Node) -> Backward:
        if not (constants := self.constants(node)):
            return super().backward(node)
        data, weights = node.operands[0], constants[0]
        matrices = self.as_matrices(node, weights)
        groups, outputs, _ = matrices.shape
        width = weights.shape[1] if weights.ndim == 2 else data.shape[-1]
        by_tap = np.ascontiguousarray(matrices.reshape(groups, outputs, -1, width // groups).transpose(2, 0, 1, 3))
        # The patches of an image of cell numbers tell which cell each tap reads; cell 0 is the padding.
        numbers = np.repeat(np.arange(1, data.size // width + 1, dtype=np.int32), width).reshape(1, *data.shape)
        positions = np.arange(node.output.size // (groups * outputs))
        cells = self.patches(node, numbers, positions)[0, :, :: width // groups].T.copy()

        def scattered(_: Sequence[Array], __: Sequence[Array], after: Sequence[Array]) -> list[Array]:
            g = after[0].reshape(-1, groups, outputs)
            total = np.zeros((data.size // width + 1, width), np.float32)
            for tap, read in zip(by_tap, cells):
                if tap[0].size == 1:
                    total[read] += g[:, :, 0] * tap[:, 0, 0]
                else:
                    total[read] += (g.transpose(1, 0, 2) @ tap).transpose(1, 0, 2).reshape(-1, width)
            return [total[1:].reshape(data.shape)]

        return scattered

    def scale_outputs(self, weights: Array, factors: Array) -> Array:
        """Weights that give each output channel times its factor."""
        shape = [-1 if axis == self.quantization.channel_axis else 1 for axis in range(weights.ndim)]
        # Row-major, as in the file. A reader's weights are often a transposed view, which every write would copy.
        return np.multiply(weights, factors.astype(np.float32).reshape(shape), order="C")

    def scale_inputs(self, node: Node, weights: Array, factors: Array) -> Array:
        """Weights that act as if each channel of the data were multiplied by its factor."""
        matrices = self.as_matrices(node, weights)
        groups, outputs, _ = matrices.shape
        by_channel = factors.astype(np.float32).reshape(groups, 1, 1, -1)
        return self.from_matrices(node, matrices.reshape(groups, outputs, -1, by_channel.shape[-1]) * by_channel)

    def macs(self, node: Node) -> int:
        weights = node.inputs[1]
        return node.output.size * weights.size // weights.shape[self.quantization.channel_axis]

    def limitation(self, node: Node, target: Target, dtype: DType) -> str | None:
        weights = node.inputs[1]
        is_long = target is Target.ETHOS_U and weights.size > NPU_AXIS * weights.shape[self.quantization.channel_axis]
        return f"more than {NPU_AXIS:,} weights for one result" if is_long else None

    def unsupported_weights(
        self, target: Target, dtype: DType, weights: DType, per_channel: bool, node: Node | None = None
    ) -> str | None:
        """Why `target` cannot run this op with such weights on activations of `dtype`, or None if it can.

        Only `node` tells whether a CONV_2D is grouped.
        """
        is_hybrid = dtype is DType.FLOAT32 and weights in (DType.INT8, DType.INT4)
        if is_hybrid and not per_channel and self.needs_channel_scales(node):
            return f"the {self.code} kernel for {dtype} activations needs a scale for each channel of these weights"
        if weights is DType.INT4:
            works = self.takes_int4(target, dtype, per_channel)
        elif dtype is DType.FLOAT32:
            works = weights is DType.FLOAT32 or (weights is DType.INT8 and target is Target.LITERT)
        elif dtype is DType.UINT8:
            works = weights is DType.UINT8 and not per_channel
        else:
            works = weights is DType.INT8
        kind = f"{'per-channel ' if per_channel else ''}{weights} weights"
        return None if works else f"{target} has no correct {self.code} kernel for {dtype} activations with {kind}"

    def needs_channel_scales(self, node: Node | None) -> bool:
        """Whether the kernel for float activations and integer weights reads a scale for each channel regardless."""
        return node is not None and self.groups(node) > 1

    def takes_int4(self, target: Target, dtype: DType, per_channel: bool) -> bool:
        return target is Target.LITERT or (target is Target.MICRO and dtype is DType.INT8)

    def takes_weight_zero_point(self, node: Node) -> bool:
        """Whether the kernel honours a zero point of the weights. The others ignore or refuse one."""
        return node.inputs[1].dtype is DType.UINT8

    def needs_like_bias_scales(self, node: Node, target: Target) -> bool:
        """Whether the bias must have a scale for each channel exactly if the weights do, as XNNPACK demands."""
        return target is Target.LITERT and node.dtype is DType.INT8

    def miscomputes_bias(self, node: Node, target: Target) -> bool:
        """Whether the kernel accepts a bias of this type, yet gives wrong results with it."""
        return False

    def accumulator(self, node: Node, target: Target) -> DType:
        """The type in which the integer kernel sums."""
        if bias := self.bias(node.inputs):
            return bias.dtype
        is_narrow = vars(self).get("quantized_bias_type") is DType.INT32
        return DType.INT64 if node.dtype is DType.INT16 and not is_narrow else DType.INT32

    def for_dynamic_range(self) -> "WeightedOp":
        """This op with the options that suit integer weights on float activations."""
        return self

    def rescaled_channels(self, node: Node) -> int:
        """The channels for which Micro keeps a rescale factor. A convolution reserves them even in float."""
        return node.output.shape[-1]

    def micro_persistent(self, node: Node) -> int:
        return MICRO_CHANNEL_BYTES * self.rescaled_channels(node)

    def micro_scratch(self, node: Node) -> int:
        """Int4 weights are unpacked for each run."""
        return node.inputs[1].size if node.inputs[1].dtype is DType.INT4 else 0

    def check_bias(self, inputs: Sequence[Tensor], channels: int) -> None:
        bias = self.bias(inputs)
        require(
            bias is None or bias.size == channels, f"the bias does not have one value for each of {channels} channels"
        )
