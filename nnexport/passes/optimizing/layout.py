"""Removes the TRANSPOSEs that a converter has left around each convolution of a channels-first model.

    CONV_2D -> TRANSPOSE -> ADD -> PAD -> TRANSPOSE -> CONV_2D    becomes    CONV_2D -> ADD -> PAD -> CONV_2D

Connected ops that can work in any order of the axes form an *island*. Each island as a whole takes the order that needs
the fewest TRANSPOSEs along its border. That takes one look at each op, where pushing single TRANSPOSEs along would
revisit a residual chain for every block.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nnexport import ops
from nnexport.errors import listing
from nnexport.graph import Constant, Emitter, Graph, Node, Shape, Tensor
from nnexport.passes.optimizing.movement import drop_reshape, merge_reshapes, merge_transposes
from nnexport.passes.optimizing.permuting import (
    Order,
    arrays_of,
    can_permute,
    inverse,
    order_of,
    permuted,
    permuted_constant,
    with_rank,
    working_rank,
)
from nnexport.passes.optimizing.regrouping import merged, near_convolutions, rules_within
from nnexport.passes.rewriting import change_op, indices, private_producer, producer_of, remove_dead_producers, sweep

_MOST_ORDERS = 3  # that are tried for an island, the commonest along its border first; each is one more look at it


def remove_transposes(graph: Graph) -> bool:
    """Tell whether anything changed. TRANSPOSEs that now move nothing are left for the rewrites of `movement`."""
    if not any(isinstance(node.op, ops.Transpose) for node in graph.nodes):
        return False
    rules, changed = [drop_reshape, merge_reshapes, merge_transposes, *rules_within(near_convolutions(graph))], False
    while sweep(graph, rules):
        changed = True
    regroupable = near_convolutions(graph)
    for nodes in list(_islands(graph)):
        island = _Island(graph, nodes, nodes[0].output in regroupable)
        best = min(island.orders(), key=island.cost)
        if best != island.unchanged:
            island.permute(best)
            changed = True
    return changed


def describe_transposes(graph: Graph) -> tuple[str, ...]:
    """For the summary, since each one copies a whole tensor, and some accelerators hand it to the CPU."""
    names = [f"'{node.name}'" for node in graph.nodes if isinstance(node.op, ops.Transpose)]
    return (f"TRANSPOSE ops that remain ({len(names)}): {listing(names, most=12)}",) if names else ()


def _islands(graph: Graph) -> Iterator[list[Node]]:
    """Each in running order. Nodes of one rank that read or write the same tensor of that rank belong together."""
    ranks = {node: working_rank(node) for node in graph.nodes if can_permute(node)}
    position = {node: at for at, node in enumerate(ranks)}
    seen: set[Tensor] = set()
    while ranks:
        first, rank = ranks.popitem()
        nodes = [first]
        for node in nodes:  # it grows
            for tensor in (*arrays_of(node), *node.outputs):
                if tensor.rank == rank and not isinstance(tensor, Constant) and tensor not in seen:
                    seen.add(tensor)
                    for other in (graph.producer(tensor), *graph.readers(tensor)):
                        if other and ranks.get(other) == rank:
                            del ranks[other]
                            nodes.append(other)
        yield sorted(nodes, key=position.__getitem__)


def _from_to(have: Order, want: Order) -> Order:
    """The TRANSPOSE that turns a tensor's form in one order into its form in another."""
    return tuple(have.index(axis) for axis in want)


def _moves_values(shape: Shape, have: Order, want: Order) -> bool:
    return [axis for axis in have if shape[axis] != 1] != [axis for axis in want if shape[axis] != 1]


class _Island:
    def __init__(self, graph: Graph, nodes: Sequence[Node], is_regroupable: bool) -> None:
        self.graph = graph
        self.is_regroupable = is_regroupable
        self.nodes = dict.fromkeys(nodes)
        self.rank = working_rank(nodes[0])
        self.unchanged = tuple(range(self.rank))
        touched = (tensor for node in nodes for tensor in (*arrays_of(node), *node.outputs))
        self.tensors = dict.fromkeys(tensor for tensor in touched if not isinstance(tensor, Constant))
        # The TRANSPOSEs along the border. One with both ends on the island, as in x + transpose(x), counts as any op.
        self.entries: dict[Tensor, Node] = {}
        self.exits: dict[Tensor, list[Node]] = {}
        for tensor in self.tensors:
            if tensor.rank == self.rank:
                if (entry := producer_of(graph, tensor, ops.Transpose)) and entry.inputs[0] not in self.tensors:
                    self.entries[tensor] = entry
                readers = (reader for reader in graph.readers(tensor) if reader.outputs and reader not in self.nodes)
                exits = (producer_of(graph, reader.output, ops.Transpose) for reader in readers)
                self.exits[tensor] = [node for node in exits if node and node.output not in self.tensors]

    def orders(self) -> list[Order]:
        """Those worth trying. The present one comes first, so that it wins a tie."""
        counts = Counter(inverse(order_of(entry)) for entry in self.entries.values())
        counts.update(order_of(node) for exits in self.exits.values() for node in exits)
        orders = [order for order, _ in counts.most_common(_MOST_ORDERS)]
        if orders and self._normalizes_last_axis():
            orders = [order for order in orders if order[-1] == self.rank - 1]
        return [self.unchanged, *orders]

    def cost(self, order: Order) -> float:
        """The number of TRANSPOSEs along the border that would move values.

        One after a PAD counts a little more, since it keeps the padding from folding into the convolution.
        """
        total = 0.0
        for tensor in self.tensors:
            producer, readers = self.graph.producer(tensor), self.graph.readers(tensor)
            exits, have = self.exits.get(tensor, []), tuple(range(tensor.rank))
            inner = sum(reader in self.nodes for reader in readers)
            wanted = {order_of(node) for node in exits}
            if tensor in self.graph.outputs or inner + len(exits) < len(readers):
                wanted.add(have)
            if producer in self.nodes and (found := permuted(producer, order)):
                have = found.result_order
                if self._merges_ahead(tensor, have):
                    continue
                if isinstance(producer.op, ops.Pad):
                    after_pad = sum(_moves_values(tensor.shape, have, order_of(node)) for node in exits)
                    total += after_pad / len(self.tensors)
            elif tensor in self.entries:
                have = inverse(order_of(self.entries[tensor]))
            elif inner == len(readers) and self._merges_behind(tensor, order):
                continue
            if inner and tensor.rank == self.rank:
                wanted.add(order)
            elif inner:  # it is broadcast, from its present form
                wanted.add(tuple(range(tensor.rank)))
                total += _moves_values(with_rank(tensor, self.rank), self.unchanged, order)
            total += sum(_moves_values(tensor.shape, have, want) for want in wanted)
        return total

    def permute(self, order: Order) -> None:
        graph = self.graph
        forms: dict[Tensor, Tensor] = {}  # in the new order
        constants: dict[tuple[Tensor, bool], Tensor] = {}
        for node in self.nodes:
            found, inputs = permuted(node, order), list(node.inputs)
            assert found
            arrays = set(arrays_of(node))
            is_broadcast = isinstance(node.op, ops.Binary | ops.PRelu) and any(
                tensor.rank == self.rank and not isinstance(tensor, Constant) for tensor in inputs
            )
            for at, tensor in enumerate(node.inputs):
                if at in found.parameters:
                    inputs[at] = Constant.of(found.parameters[at])
                elif tensor not in arrays:
                    continue
                elif isinstance(tensor, Constant):
                    if (tensor, is_broadcast) not in constants:
                        constants[tensor, is_broadcast] = permuted_constant(tensor, order, is_broadcast)
                    inputs[at] = constants[tensor, is_broadcast]
                else:
                    if tensor not in forms:
                        forms[tensor] = self._bring_in(tensor, order, node)
                    inputs[at] = forms[tensor]
            old, node.op = node.outputs, found.op
            graph.rewire(node, inputs=inputs, outputs=[self._new_result(t, found.result_order) for t in old])
            for tensor, new in zip(old, node.outputs):
                if new is not tensor:
                    back = Constant.of(indices(inverse(found.result_order)))
                    graph.insert(Node(ops.Transpose(), [new, back], [tensor], node.layers))
                if tensor.rank == self.rank:
                    forms[tensor] = new
                    for leaving in self.exits[tensor]:
                        change_op(graph, leaving, leaving.op, new, indices(_from_to(order, order_of(leaving))))
        remove_dead_producers(graph, self.tensors)

    def _merges_behind(self, tensor: Tensor, order: Order) -> bool:
        """Whether a TRANSPOSE of `tensor` into `order` would merge with an earlier one, across a RESHAPE."""
        reshape = producer_of(self.graph, tensor, ops.Reshape)
        first = reshape and private_producer(self.graph, reshape.inputs[0], ops.Transpose)
        if not (first and self.is_regroupable) or tensor.rank != self.rank or tensor in self.graph.outputs:
            return False
        return bool(tensor.size and merged(first.inputs[0].shape, order_of(first), tensor.shape, order))

    def _merges_ahead(self, tensor: Tensor, order: Order) -> bool:
        """The same for the TRANSPOSE that takes a result back from `order`, and a later one."""
        reshape = self.graph.only_reader(tensor)
        second = reshape and isinstance(reshape.op, ops.Reshape) and self.graph.only_reader(reshape.output)
        if not (second and self.is_regroupable and isinstance(second.op, ops.Transpose) and tensor.size):
            return False
        shape = tuple(tensor.shape[axis] for axis in order)
        return bool(merged(shape, inverse(order), second.inputs[0].shape, order_of(second)))

    def _normalizes_last_axis(self) -> bool:
        """The quantizer finds a layer norm only along the last axis, which is worth more than a TRANSPOSE."""
        has_root = any(isinstance(node.op, ops.Rsqrt | ops.Sqrt | ops.Pow) for node in self.nodes)
        return has_root and any(
            isinstance(node.op, ops.Mean | ops.Sum) and node.op.axes(node.inputs) == {self.rank - 1}
            for node in self.nodes
        )

    def _bring_in(self, tensor: Tensor, order: Order, reader: Node) -> Tensor:
        """The form in `order` of a tensor from outside."""
        if entry := self.entries.get(tensor):
            emit = Emitter(self.graph, entry.name, entry.layers)
            return emit.add(ops.Transpose(), entry.inputs[0], indices(_from_to(inverse(order_of(entry)), order)))
        if tensor.size == 1 and tensor.rank < self.rank:
            return tensor
        emit = Emitter(self.graph, f"{reader.name}:transpose", reader.layers)
        if tensor.rank < self.rank:
            tensor = emit.add(ops.Reshape(), tensor, indices(with_rank(tensor, self.rank)))
        return emit.add(ops.Transpose(), tensor, indices(order))

    def _new_result(self, tensor: Tensor, order: Order) -> Tensor:
        """It keeps the name, which stored configurations hold, unless the old form is still needed."""
        if list(order) == sorted(order):
            return tensor
        exits = self.exits.get(tensor, [])
        is_needed = tensor.rank < self.rank or tensor in self.graph.outputs
        is_needed |= any(reader not in self.nodes and reader not in exits for reader in self.graph.readers(tensor))
        name = self.graph.unique_name(f"{tensor.name}:permuted") if is_needed else tensor.name
        return replace(tensor, name=name, shape=tuple(tensor.shape[axis] for axis in order))
