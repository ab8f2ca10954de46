"""Pooling on channels-last images. Padded cells never count."""

from collections.abc import Sequence

from nnexport.graph import Channels, Node, Shape, Shared, Tensor
from nnexport.ops.base import Fusing, Padding, by_width, require_rank


class Pool2D(Fusing, options="Pool2DOptions"):
    padding: Padding
    filter_height: int
    filter_width: int
    stride_h: int
    stride_w: int
    quantization = Shared()
    versions = by_width(2, 3)
    channels = Channels.KEEPS

    def shapes(self, inputs: Sequence[Tensor]) -> list[Shape]:
        require_rank(inputs[0], 4)
        batch, height, width, channels = inputs[0].shape
        height = self.padding.output_size(height, self.filter_height, self.stride_h)
        width = self.padding.output_size(width, self.filter_width, self.stride_w)
        return [(batch, height, width, channels)]

    def only_reshapes(self, node: Node) -> bool:
        single_cell = self.filter_height == self.filter_width == 1
        return single_cell and node.inputs[0].shape == node.output.shape and not self.fused_activation_function


class AveragePool2D(Pool2D, code="AVERAGE_POOL_2D"):
    pass


class MaxPool2D(Pool2D, code="MAX_POOL_2D"):
    pass
