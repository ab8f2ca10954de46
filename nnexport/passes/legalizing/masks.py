"""Keeps the huge negative numbers of a softmax's mask from taking the whole range of an integer type."""

import numpy as np

from nnexport import ops
from nnexport.graph import Constant, Emitter, Graph, Node, Tensor
from nnexport.passes.legalizing.building import Ranges
from nnexport.passes.rewriting import is_plain

_NEGLIGIBLE = 14.0  # a logit this far below the largest has a probability under 1e-6
_HUGE = 4  # times what it takes


def bound_mask(graph: Graph, add: Node, ranges: Ranges) -> None:
    """If `add` masks the logits of a softmax, raise the mask to what still hides any score that was seen."""
    gain = _gain_to_softmax(graph, add.output)
    if gain <= 0:
        return

    def bounds(tensor: Tensor) -> tuple[float, float]:
        return (float(tensor.data.min()), float(tensor.data.max())) if isinstance(tensor, Constant) else ranges(tensor)

    mask, scores = sorted(add.inputs, key=bounds)
    low, high = bounds(scores)
    floor = min(bounds(mask)[1], 0) - (high - low) - _NEGLIGIBLE / gain
    if bounds(mask)[0] > _HUGE * floor:
        return
    if isinstance(mask, Constant):
        raised: Tensor = Constant.of(np.maximum(mask.data, np.float32(floor)), mask.name)
    else:
        raised = Emitter(graph, f"{add.name}:mask", add.layers).add(ops.Maximum(), mask, float(floor))
    graph.set_input(add, add.inputs.index(mask), raised)


def _gain_to_softmax(graph: Graph, tensor: Tensor) -> float:
    """The factor with which `tensor` becomes a softmax's exponents, or 0 if it does anything else."""
    gain = 1.0
    while (reader := graph.only_reader(tensor)) and is_plain(reader):
        factors = [t.data.item() for t in reader.inputs if isinstance(t, Constant) and t.size == 1]
        if isinstance(reader.op, ops.Softmax):
            return gain * reader.op.beta
        if reader.op == ops.Mul() and factors:
            gain *= factors[0]
        elif not isinstance(reader.op, ops.Reshape | ops.Transpose):
            break
        tensor = reader.output
    return 0.0
