"""Which ops lie inside which loop or branch, and how to see their values from outside."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from nnexport import ops
from nnexport.graph import Constant, DType, Graph, Node, Op, Tensor


@dataclass(eq=False)
class Region:
    """A loop or a branch."""

    name: str
    starts: list[Node] = field(default_factory=list)
    ends: list[Node] = field(default_factory=list)
    inside: set[Tensor] = field(default_factory=set)  # the results of its starts, its ops and the regions within it

    @property
    def is_loop(self) -> bool:
        return isinstance(self.ends[0].op, ops.LoopEnd)

    @property
    def condition(self) -> Tensor:
        return self.ends[0].inputs[2]


def regions(graph: Graph) -> list[Region]:
    """Each comes before those around it. Starts without an end, as in a part of a graph, make no region."""
    found: dict[str, Region] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.RegionStart | ops.RegionEnd):
            region = found.setdefault(node.op.region, Region(node.op.region))
            (region.starts if isinstance(node.op, ops.RegionStart) else region.ends).append(node)
    for region in found.values():
        pending, met = [node.output for node in region.starts], {region}
        while pending:
            if (tensor := pending.pop()) in region.inside:
                continue
            region.inside.add(tensor)
            for reader in graph.readers(tensor):
                if not isinstance(reader.op, ops.RegionStart | ops.RegionEnd):
                    pending += reader.outputs
                elif (inner := found[reader.op.region]) not in met:  # if any of it is inside, all of it is
                    met.add(inner)
                    pending += [node.output for node in (*inner.starts, *inner.ends)]
    return sorted((region for region in found.values() if region.ends), key=lambda region: len(region.inside))


def inner_tensors(graph: Graph) -> set[Tensor]:
    """The tensors that a run computes many times, or not at all."""
    return {tensor for region in regions(graph) for tensor in region.inside}


def has_control(graph: Graph) -> bool:
    """Whether the graph has a loop, a branch or a variable."""
    return any(isinstance(node.op, ops.Marker) for node in graph.nodes)


def linked_start(graph: Graph, node: Node) -> Node | None:
    """For the end of a carried value or the assignment of a variable, the node that gives its current value."""
    start = graph.producer(node.inputs[0]) if node.op.link is not None else None
    return start if start and start.op.link == node.op.link else None


def iterations(graph: Graph, loop: Region, condition: Tensor) -> int | None:
    """How often `condition` lets the body run, if it counts from one constant up to another."""
    test = graph.producer(condition)
    if test and isinstance(test.op, ops.LogicalAnd):
        return min(filter(None, (iterations(graph, loop, part) for part in test.inputs)), default=None)
    if test is None or not isinstance(test.op, ops.Less):
        return None
    end = next((end for end in loop.ends if end.inputs[0] is test.inputs[0]), None)
    start, add = (linked_start(graph, end), graph.producer(end.inputs[1])) if end else (None, None)
    if not (start and add and isinstance(add.op, ops.Add) and start.output in add.inputs):
        return None
    numbers = [start.inputs[0], test.inputs[1], *(tensor for tensor in add.inputs if tensor is not start.output)]
    values = [t.data.item() for t in numbers if isinstance(t, Constant) and t.size == 1 and t.dtype is DType.INT32]
    return len(range(*values)) if len(values) == 3 and values[2] > 0 else None


def run_counts(graph: Graph) -> dict[Tensor, int]:
    """How often a run computes each inner tensor. A loop whose length depends on the data counts once."""
    counts: dict[Tensor, int] = {}
    for region in regions(graph):
        times = (region.is_loop and iterations(graph, region, region.condition)) or 1
        counts.update({tensor: counts.get(tensor, 1) * times for tensor in region.inside})
    return counts


def carry_out(graph: Graph, tensors: Iterable[Tensor], fold: Op | None = None, neutral: float = 0) -> list[Tensor]:
    """Add ops that bring inner tensors out of their loops and branches, and give what stands for each outside.

        x in a loop    becomes    LoopEnd(kept, fold(kept, x)), where kept = LoopStart(neutral)

    Without `fold`, that is the value in the last iteration. It is `neutral` if the tensor was never computed.
    """
    outside = list(tensors)
    for region in regions(graph):
        if region.inside.isdisjoint(outside):
            continue
        sides = [graph.needed_for([end.inputs[side] for end in region.ends], region.inside) for side in (0, 1)]
        outside = [_carried_out(graph, region, t, fold, neutral, sides) if t in region.inside else t for t in outside]
        return carry_out(graph, outside, fold, neutral)  # they may lie in the next region out, which has just grown
    return outside


def _carried_out(
    graph: Graph, region: Region, tensor: Tensor, fold: Op | None, neutral: float, sides: list[set[Node]]
) -> Tensor:
    filled = np.full(tensor.shape, neutral, tensor.dtype.numpy)
    blank = Constant("", tensor.shape, tensor.dtype, tensor.quantization, data=filled)

    def add(op: Op, *inputs: Tensor) -> Tensor:
        result = Tensor(graph.unique_name(f"{tensor.name}:seen"), tensor.shape, tensor.dtype, tensor.quantization)
        return graph.insert(Node(op, list(inputs), [result])).output

    if not region.is_loop:
        values = (tensor if _runs_on(side, graph.producer(tensor)) else blank for side in sides)
        return add(ops.BranchEnd(region=region.name), *values, region.condition)
    slot = -len(graph)  # no other pair has it
    kept = add(ops.LoopStart(region=region.name, slot=slot), blank)
    updated = add(fold, kept, tensor) if fold else tensor
    return add(ops.LoopEnd(region=region.name, slot=slot), kept, updated, region.condition)


def _runs_on(side: set[Node], node: Node | None) -> bool:
    """An end that `carry_out` has added to an inner region has no reader yet, so the region's other ends tell."""
    if node and isinstance(node.op, ops.RegionEnd):
        return any(isinstance(other.op, ops.RegionEnd) and other.op.region == node.op.region for other in side)
    return node in side
