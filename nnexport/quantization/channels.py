"""Works out, from the ops' descriptions, which channels of which tensors have to carry the same factor."""

from collections.abc import Collection

import numpy as np

from nnexport import ops
from nnexport.graph import Array, Channels, Constant, DType, Graph, Node, Tensor
from nnexport.quantization.calibration import by_channel
from nnexport.quantization.plan import capped_node

UNSCALED = 0  # the class of channels whose factor has to stay 1


def channel_classes(graph: Graph, pinned: Collection[Tensor]) -> dict[Tensor, Array]:
    """For each activation, the class of each channel. Any positive factor for each class leaves the outputs exact."""
    classes = _Classes(graph)
    for node in graph.nodes:
        classes.visit(node)
    for tensor in (*graph.outputs, *pinned):
        classes.pin(tensor)
    roots = np.array([classes.root(label) for label in range(len(classes.parents))])
    return {tensor: roots[labels] for tensor, labels in classes.labels.items()}


class _Classes:
    """A union-find over labels, which weighted ops hand out and the others pass on."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.parents = [UNSCALED]
        self.labels: dict[Tensor, Array] = {}

    def of(self, tensor: Tensor) -> Array:
        return self.labels.get(tensor, np.zeros(tensor.shape[-1:] or 1, np.int64))

    def root(self, label: int) -> int:
        while (parent := self.parents[label]) != label:
            self.parents[label] = label = self.parents[parent]
        return label

    def tie(self, first: Array, second: Array) -> None:
        first, second = np.broadcast_arrays(first, second)
        differ = first != second
        for pair in set(zip(first[differ].tolist(), second[differ].tolist())):
            low, high = sorted(map(self.root, pair))
            self.parents[high] = low

    def pin(self, tensor: Tensor) -> None:
        self.tie(self.of(tensor), np.array(UNSCALED))

    def visit(self, node: Node) -> None:
        rule = node.op.channel_rule(node) if node.dtype is DType.FLOAT32 else Channels.BLOCKS
        variables = [tensor for tensor in node.operands if not isinstance(tensor, Constant)]
        if rule is Channels.ABSORBS and self._owns_weights(node):
            self._absorb(node)
        elif rule is Channels.MULTIPLIES and len(variables) == 2:
            data, gate = sorted(variables, key=self._gate_likeness)
            self.pin(gate)
            self._keep(node, [data])
        elif rule in (Channels.KEEPS, Channels.MULTIPLIES) and variables:
            self._keep(node, variables)
        elif rule is Channels.MOVES and variables == node.operands:
            self._move(node)
        else:
            for tensor in node.inputs:
                if tensor in self.labels:
                    self.pin(tensor)
        if isinstance(node.op, ops.Fusing) and node.op.fused_activation_function > ops.Activation.RELU:
            self.pin(node.output)

    def _owns_weights(self, node: Node) -> bool:
        """Shared weights would have to be copied for each use."""
        constants = node.op.constants(node) if isinstance(node.op, ops.WeightedOp) else None
        return constants is not None and self.graph.only_reader(node.inputs[1]) is node

    def _absorb(self, node: Node) -> None:
        data, weights = node.operands[0], node.inputs[1]
        if isinstance(node.op, ops.FullyConnected) and weights.shape[1] % (data.shape[-1:] or (1,))[0]:
            self.pin(data)  # its rows do not line up with the channels
        start = len(self.parents)
        self.parents += range(start, start + node.output.shape[-1])
        self.labels[node.output] = np.arange(start, len(self.parents))

    def _gate_likeness(self, tensor: Tensor) -> tuple[bool, int, bool]:
        producer = self.graph.producer(tensor)
        capped = producer is not None and capped_node(self.graph, producer) is not None
        return not self.of(tensor).any(), -tensor.size, capped

    def _keep(self, node: Node, operands: list[Tensor]) -> None:
        labels = np.broadcast_to(self.of(operands[0]), node.output.shape[-1:] or 1)
        for other in operands[1:]:
            self.tie(labels, self.of(other))
        self.labels[node.output] = labels

    def _move(self, node: Node) -> None:
        """Run the op on the labels themselves, and see which of them meet in each channel of the results."""
        operands = node.operands
        if not any(self.of(tensor).any() for tensor in operands):
            return
        values = [
            tensor.data if isinstance(tensor, Constant) else np.broadcast_to(self.of(tensor), tensor.shape or 1)
            for tensor in node.inputs
        ]
        moved = node.op.compute(*values) if all(tensor.rank for tensor in operands) else None
        if moved is None or not all((by_channel(labels) == by_channel(labels)[:1]).all() for labels in moved):
            for tensor in operands:
                self.pin(tensor)
        else:
            self.labels.update({tensor: by_channel(labels)[0].copy() for tensor, labels in zip(node.outputs, moved)})
