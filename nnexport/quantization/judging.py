"""Scores quantized graphs in a way that a few records suffice for. It guides choices and is never reported."""

from collections.abc import Iterable
from math import sqrt
from typing import TYPE_CHECKING

from nnexport import ops
from nnexport.datasets import Dataset
from nnexport.evaluation import Evaluator
from nnexport.graph import Graph, Tensor

if TYPE_CHECKING:
    from concurrent.futures import Executor


class Judge:
    """The mean absolute error of the outputs, with probabilities judged by their logits.

    After a softmax only the records near a boundary show any error, so a search would fit itself to those few.
    """

    def __init__(self, reference: Graph, data: Dataset, executor: "Executor | None" = None) -> None:
        self._noise = 1 / sqrt(len(data))
        self._evaluator = Evaluator(_before_softmax(reference), data, executor=executor)

    def errors(self, candidates: Iterable[Graph]) -> list[float]:
        return self._evaluator.evaluate_many(map(_before_softmax, candidates))

    def bears_out(self, method: Graph, plain: Graph) -> bool:
        """Errors on a few records are noisy, so the fewer there are, the more clearly the plain way has to win."""
        with_method, without = self.errors([method, plain])
        return with_method <= without * (1 + self._noise)


def _before_softmax(graph: Graph) -> Graph:
    cut = graph.copy()
    cut.signature = graph.named_signature
    cut.outputs = [logits_of(graph, tensor) or tensor for tensor in graph.outputs]
    cut.prune()
    return cut


def logits_of(graph: Graph, tensor: Tensor) -> Tensor | None:
    """What the softmax reads, if `tensor` holds its probabilities."""
    while (node := graph.producer(tensor)) and node.operands:
        tensor = node.operands[0]
        if isinstance(node.op, ops.Softmax):
            return tensor
        if not isinstance(node.op, ops.Quantize | ops.Dequantize | ops.Reshape | ops.Transpose):
            break
    return None
