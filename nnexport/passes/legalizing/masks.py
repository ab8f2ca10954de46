"""Keeps the huge negative numbers of a softmax's mask from taking the whole range of an integer type."""

import numpy as np

from nnexport import ops
from nnexport.graph import Constant, Emitter, Graph, Node, Tensor
from nnexport.passes.legalizing.building import Ranges

_NEGLIGIBLE = 14.0  # a logit this far below the largest has a probability under 1e-6
_HUGE = 4  # times what it takes


def bound_mask(graph: Graph, add: Node, ranges: Ranges) -> None:
    """If `add` masks the logits of a softmax, raise the mask to what still hides any score that was seen."""
    softmax = graph.only_reader(add.output)
    if not softmax or not isinstance(softmax.op, ops.Softmax) or softmax.op.beta <= 0:
        return

    def bounds(tensor: Tensor) -> tuple[float, float]:
        return (float(tensor.data.min()), float(tensor.data.max())) if isinstance(tensor, Constant) else ranges(tensor)

    mask, scores = sorted(add.inputs, key=bounds)
    low, high = bounds(scores)
    floor = min(bounds(mask)[1], 0) - (high - low) - _NEGLIGIBLE / softmax.op.beta
    if bounds(mask)[0] > _HUGE * floor:
        return
    if isinstance(mask, Constant):
        raised: Tensor = Constant.of(np.maximum(mask.data, np.float32(floor)), mask.name)
    else:
        raised = Emitter(graph, f"{add.name}:mask", add.layers).add(ops.Maximum(), mask, float(floor))
    graph.set_input(add, add.inputs.index(mask), raised)
