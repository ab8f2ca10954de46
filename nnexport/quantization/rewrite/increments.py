"""Lets an 8-bit state add up increments that are smaller than its own steps, by compensated summation (Kahan, 1965).

An LSTM's memory may span 30 while a step of the sequence moves it by 0.05. Rounded at every step, it would lose all
such increments. So the update is first spelt as a sum, in float; and once the scales are known, what rounding takes
from one increment is carried along and added to the next.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nnexport import ops
from nnexport.analysis.interval import Interval
from nnexport.analysis.producers import private_producer, producer_of
from nnexport.graph import Constant, DType, Emitter, Graph, Node, Op, Quantization, Tensor
from nnexport.passes.rewriting import remove_dead_producers

ACCUMULATE = "accumulate"  # the role of ADD(state, increment)
_INCREMENT = "increment"  # the role of the ops before it


def spell_increments(graph: Graph, wanted: Callable[[Node], bool]) -> dict[Tensor, Interval]:
    """Spell each gated update of a loop's value or a variable as a sum. Gives the ranges that should be pinned.

    f * s + b                  becomes    s + (b - (1 - f) * s)     an LSTM's memory
    m * new + (1 - m) * s      becomes    s + m * (new - s)         a mask, if `new` can be spelt as a sum too
    SELECT(m, new, s)          likewise                             a mask as TensorFlow's converter writes it

    It leaves a GRU's z * s + (1 - z) * new alone. That state cannot outgrow `new`, and the sum would round more often.
    """
    pinned: dict[Tensor, Interval] = {}
    for end in graph.nodes:
        if isinstance(end.op, ops.LoopEnd | ops.AssignVariable):
            state, updated = end.inputs[:2]
            if state.dtype is DType.FLOAT32 and (node := producer_of(graph, updated)) and wanted(node):
                _spell(graph, updated, state, pinned)
    return pinned


def _spell(graph: Graph, updated: Tensor, state: Tensor, pinned: dict[Tensor, Interval]) -> Tensor | None:
    """Make `updated` the sum of `state` and an increment, and give that increment. None if it is no gated update."""
    node = producer_of(graph, updated)
    if node is None or any(tensor.shape != state.shape for tensor in node.operands):
        return None
    build = Emitter(graph, f"{node.name}:{_INCREMENT}", node.layers, _INCREMENT)
    if node.op == ops.Add():
        increment = _gated_increment(build, node, state, pinned)
    else:
        increment = _chosen_increment(build, node, state, pinned)
    if increment:
        former, node.role = node.inputs, ACCUMULATE
        graph.replace(node, build.add(ops.Add(), state, increment))
        remove_dead_producers(graph, former)
    return increment


def _chosen_increment(build: Emitter, node: Node, state: Tensor, pinned: dict[Tensor, Interval]) -> Tensor | None:
    """What `node` adds to `state`, if it chooses between that and a gated update of it."""
    broadcasts = isinstance(node.op, ops.Select) and node.inputs[0].rank in (0, state.rank)  # just as SELECT_V2 does
    if not (broadcasts or isinstance(node.op, ops.SelectV2)) or node.operands.count(state) != 1:
        return None
    [new] = (operand for operand in node.operands if operand is not state)
    if not (unmasked := _spell(build.graph, new, state, pinned)):
        return None
    # A product can have the finer steps that `carry_remainder` gives it, where a choice has those of its operands.
    mask = build.add(ops.SelectV2(), node.inputs[0], *(float(operand is new) for operand in node.operands))
    return build.add(ops.Mul(), unmasked, mask)


def _gated_increment(build: Emitter, node: Node, state: Tensor, pinned: dict[Tensor, Interval]) -> Tensor | None:
    """What the ADD `node` adds to `state`, if one of its terms is that times a gate."""
    graph = build.graph
    for kept, added in (node.inputs, node.inputs[::-1]):
        gate = _other_factor(graph, kept, state)
        if gate is None or isinstance(gate, Constant):
            continue
        if (mask := _complement(graph, gate)) and (new := _other_factor(graph, added, mask)):
            unmasked = _spell(graph, new, state, pinned)
            return unmasked and build.add(ops.Mul(), unmasked, mask)
        product = producer_of(graph, added, ops.Mul)
        if product and any(_complement(graph, factor) is gate for factor in product.inputs):
            return None
        leak = build.add(ops.Sub(), 1.0, gate)
        if producer_of(graph, gate, ops.Logistic):  # on the gate's own steps, so that a small leak stays exact
            pinned[leak] = Interval(0, 1)
        return build.add(ops.Sub(), added, build.add(ops.Mul(), leak, state))
    return None


def _other_factor(graph: Graph, product: Tensor, factor: Tensor) -> Tensor | None:
    """x, if `product` is x * factor and has only one reader."""
    node = private_producer(graph, product, ops.Mul)
    if node and node.op == ops.Mul() and factor in node.inputs:
        return node.inputs[node.inputs[0] is factor]
    return None


def _complement(graph: Graph, tensor: Tensor) -> Tensor | None:
    """x, if `tensor` is 1 - x."""
    node = graph.producer(tensor)
    if node and node.op == ops.Sub() and isinstance(one := node.inputs[0], Constant) and np.all(one.data == 1):
        return node.inputs[1]
    return None


def carry_remainder(graph: Graph, node: Node) -> None:
    """Compensate an 8-bit ADD that has the role `ACCUMULATE`, with one more value that is carried like the state.

        new = s + d    becomes    due = d + remainder;  new = s + due;  next remainder = due - (new - s)

    Declines if the increment's steps cannot be finer than the state's.
    """
    (state, increment), new = node.inputs, node.output
    start, source, end = graph.producer(state), graph.producer(increment), _end_of(graph, state, new)
    if not (start and source and end and graph.only_reader(increment) and (fine := _finer_steps(state, increment))):
        return
    assert state.quantization
    dtype, whole_steps = state.dtype, Quantization.of(state.quantization.scale, fine.zero_point)

    def add(op: Op, *inputs: Tensor, parameters: Quantization = fine) -> Tensor:
        result = Tensor(graph.unique_name(f"{new.name}:remainder"), new.shape, dtype, parameters)
        return graph.insert(Node(op.for_dtype(dtype), list(inputs), [result], node.layers)).output

    # A stateful layer's loop starts from a variable and ends in it, and the remainder has to go the same way.
    carriers = [(start, end)]
    if (read := graph.producer(start.inputs[0])) and (assign := _end_of(graph, start.inputs[0], end.output)):
        carriers.insert(0, (read, assign))
    remainder: Tensor = Constant("", new.shape, dtype, fine, data=fine.quantize(np.zeros(new.shape), dtype))
    endings = []
    for first, last in carriers:
        is_loop = isinstance(first.op, ops.LoopStart)
        link = {"slot": -len(graph)} if is_loop else {"variable": graph.unique_name(f"{node.label}:remainder")}
        remainder = add(first.op.replace(**link), remainder)
        endings.append((last.op.replace(**link), remainder, last.inputs[2:]))
    graph.rewire(source, outputs=[replace(increment, quantization=fine)])
    due = add(ops.Add(), source.output, remainder)
    graph.rewire(node, inputs=[state, due])
    remainder = add(ops.Sub(), due, add(ops.Sub(), new, state, parameters=whole_steps))
    for op, current, condition in reversed(endings):
        remainder = add(op, current, remainder, *condition)


def _end_of(graph: Graph, current: Tensor, updated: Tensor) -> Node | None:
    """The node that makes `updated` the next value of `current`, if there is one."""
    return next((n for n in graph.readers(updated) if n.op.link and n.inputs[:2] == [current, updated]), None)


def _finer_steps(state: Tensor, increment: Tensor) -> Quantization | None:
    """For the increment, with room for the remainder. The scale divides the state's, so only the sum is rounded."""
    assert state.quantization and increment.quantization
    step, (low, high) = state.quantization.scale, Interval.covered_by(increment.quantization, state.dtype)
    needed = Interval(low - step / 2, high + step / 2)
    parts = step / needed.scale(state.dtype)
    return needed.times(parts / int(parts)).parameters(state.dtype) if parts >= 2 else None
