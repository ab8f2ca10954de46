"""Scores quantized graphs in a way that a few records suffice for. It guides choices and is never reported."""

import numpy as np

from nnexport import ops
from nnexport.datasets import Dataset
from nnexport.graph import Array, Graph, Tensor
from nnexport.runtime import Runner


class Judge:
    """The mean absolute error in the outputs, with probabilities judged by their logits.

    After a softmax only the records near a boundary show any error, so a search would fit itself to those few.
    """

    def __init__(self, reference: Graph, data: Dataset) -> None:
        self._feeds = list(data.feeds())
        self._is_logits = [_logits(reference, tensor) is not None for tensor in reference.outputs]
        self._expected = self._outputs(reference)

    def __call__(self, candidate: Graph) -> float:
        errors = zip(self._expected, self._outputs(candidate))
        return float(np.mean([np.abs(found - expected).mean() for expected, found in errors]))

    def _outputs(self, graph: Graph) -> list[Array]:
        cut = graph.copy()
        cut.signature = None
        cut.outputs = [_logits(graph, tensor) or tensor for tensor in graph.outputs]
        cut.prune()
        runner = Runner(cut)
        stacks = [np.stack(values).astype(np.float64) for values in zip(*(runner.run(feed) for feed in self._feeds))]
        return [x - x.mean(axis=-1, keepdims=True) if centre else x for x, centre in zip(stacks, self._is_logits)]


def _logits(graph: Graph, tensor: Tensor) -> Tensor | None:
    while node := graph.producer(tensor):
        tensor = node.operands[0] if node.operands else tensor
        if isinstance(node.op, ops.Softmax):
            return tensor
        if not isinstance(node.op, ops.Quantize | ops.Dequantize | ops.Reshape | ops.Transpose):
            break
    return None
