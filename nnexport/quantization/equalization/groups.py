"""Finds the groups of channels that must share one equalization factor for the model's results to stay the same.

For example, channel 3 of both operands of a residual ADD and channel 3 of its result are one group. Each op's
`channel_rule` says how factors pass through it.
"""

from collections.abc import Collection

import numpy as np

from nnexport import ops
from nnexport.analysis.sharing import capped_node, owns_weights
from nnexport.analysis.weight_structure import has_clustered_weights
from nnexport.graph import Array, Channels, Constant, DType, Graph, Node, Tensor
from nnexport.quantization.calibration.observers import by_channel

UNSCALED = 0  # the group of channels whose factor has to stay 1

# Each multiplication by a gate adds a term to a channel's factor, and each term adds a pass to the search for factors.
# Three cover a hard swish followed by squeeze-and-excite. Further gates are left unscaled.
_MOST_TERMS = 3


def channel_groups(graph: Graph, pinned: Collection[Tensor], free: Collection[Tensor] = ()) -> dict[Tensor, Array]:
    """For each activation that can be scaled, its channels' group numbers as an array of (terms, channels).

    Most tensors have one term. In y = x * gate, the factor of y is the product of those of x and of the gate, so y has
    the terms of both. Any positive factor for each group leaves the model's outputs exact.

    `free` has the inputs and outputs whose factors the caller will undo.
    """
    sets = _UnionFind(graph)
    for tensor in free:
        if not graph.producer(tensor):
            sets.start_groups(tensor)
    for node in graph.nodes:
        sets.visit(node)
    for tensor in (*(output for output in graph.outputs if output not in free), *pinned):
        sets.pin(sets.of(tensor))
    # A factor for each channel would give each its own set of values.
    for node in filter(has_clustered_weights, graph.nodes):
        sets.pin(sets.of(node.operands[0]))
        sets.pin(sets.of(node.output))
    roots = np.array([sets.root(label) for label in range(len(sets.parents))])
    return {tensor: roots[labels] for tensor, labels in sets.labels.items() if roots[labels].any()}


class _UnionFind:
    """A weighted op gives each of its output channels a new label. Other ops pass labels on, and merge their groups."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.parents = [UNSCALED]
        self.labels: dict[Tensor, Array] = {}

    def of(self, tensor: Tensor) -> Array:
        return self.labels.get(tensor, np.zeros((1, _width(tensor)), np.int64))

    def root(self, label: int) -> int:
        while self.parents[label] != label:
            self.parents[label] = self.parents[self.parents[label]]
            label = self.parents[label]
        return label

    def tie(self, first: Array, second: Array) -> None:
        """Merge the groups channel by channel. The lower root wins, so that `UNSCALED` stays a root."""
        first, second = np.broadcast_arrays(first, second)
        differ = first != second
        for pair in set(zip(first[differ].tolist(), second[differ].tolist())):
            low, high = sorted(map(self.root, pair))
            self.parents[high] = low

    def pin(self, labels: Array) -> None:
        """Fix the factors of these groups at 1."""
        self.tie(labels, np.array(UNSCALED))

    def start_groups(self, tensor: Tensor) -> None:
        """Give each of the tensor's channels a group of its own."""
        start = len(self.parents)
        self.parents += range(start, start + _width(tensor))
        self.labels[tensor] = np.arange(start, len(self.parents))[None]

    def visit(self, node: Node) -> None:
        rule = node.op.channel_rule(node) if node.dtype is DType.FLOAT32 else Channels.BLOCKS
        variables = [tensor for tensor in node.operands if not isinstance(tensor, Constant)]
        if rule is Channels.ABSORBS and owns_weights(self.graph, node):
            self._absorb(node)
        elif rule is Channels.MULTIPLIES and len(set(variables)) == 2:
            self._multiply(node)
        elif (rule is Channels.KEEPS and variables) or (rule is Channels.MULTIPLIES and len(variables) == 1):
            self._keep(node, variables)
        elif rule is Channels.KEEPS and all(self.graph.only_reader(table) for table in node.operands):
            self.start_groups(node.output)  # a lookup, whose table takes the factors
        elif not (rule is Channels.MOVES and variables == node.operands and self._move(node)):
            for tensor in node.inputs:
                if tensor in self.labels:
                    self.pin(self.labels[tensor])
        # Of the fused activation functions, only ReLU lets a factor through.
        if isinstance(node.op, ops.Fusing) and node.op.fused_activation_function > ops.Activation.RELU:
            self.pin(self.of(node.output))

    def _absorb(self, node: Node) -> None:
        """Weights can undo any factors on their input and give their output any others, so new groups start here."""
        data = node.operands[0]
        if isinstance(node.op, ops.FullyConnected) and node.inputs[1].shape[1] % _width(data):
            self.pin(self.of(data))  # one weight would meet different channels in different rows of the data
        self.start_groups(node.output)

    def _multiply(self, node: Node) -> None:
        """The product has the terms of both operands: first the data's, then the gate's."""

        def gate_likeness(tensor: Tensor) -> tuple[bool, int, bool]:
            producer = self.graph.producer(tensor)
            return not self.of(tensor).any(), -tensor.size, bool(producer and capped_node(self.graph, producer))

        terms = [row for tensor in sorted(node.operands, key=gate_likeness) for row in self.of(tensor)]
        labels = np.stack([np.broadcast_to(row, _width(node.output)) for row in terms])
        self.pin(labels[_MOST_TERMS:])
        self.labels[node.output] = labels[:_MOST_TERMS]

    def _keep(self, node: Node, operands: list[Tensor]) -> None:
        """All operands and the result need the same factors. Products cannot be tied, so only first terms stay free."""
        labels = self.of(operands[0])
        for other in map(self.of, operands[1:]):
            self.pin(labels[1:])
            self.pin(other[1:])
            self.tie(labels[0], other[0])
        self.labels[node.output] = np.broadcast_to(labels, (len(labels), _width(node.output)))

    def _move(self, node: Node) -> bool:
        """Follow the channels through an op that only rearranges values, by running it on their numbers.

        Returns False if a channel of a result mixes values of several channels, since no single factor fits it then.
        """
        operands = node.operands
        if not any(tensor in self.labels for tensor in operands) or not all(tensor.rank for tensor in operands):
            return False
        numbers = dict(
            zip(operands, np.split(np.arange(sum(map(_width, operands))), np.cumsum([*map(_width, operands)])))
        )
        moved = node.op.compute(
            *(t.data if isinstance(t, Constant) else np.broadcast_to(numbers[t], t.shape) for t in node.inputs)
        )
        if moved is None or not all((by_channel(sources) == by_channel(sources)[:1]).all() for sources in moved):
            return False
        depth = max(len(self.of(tensor)) for tensor in operands)
        joined = np.hstack([np.pad(labels, [(0, depth - len(labels)), (0, 0)]) for labels in map(self.of, operands)])
        self.labels.update({tensor: joined[:, by_channel(sources)[0]] for tensor, sources in zip(node.outputs, moved)})
        return True


def _width(tensor: Tensor) -> int:
    return tensor.shape[-1] if tensor.shape else 1
