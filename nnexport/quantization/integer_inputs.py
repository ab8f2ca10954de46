"""Inputs of whole numbers: indices, which no scale would keep exact, and 8-bit pixels, which a scale of 1 does."""

from dataclasses import replace

from nnexport import ops
from nnexport.graph import DType, Graph, Node, Tensor


def pixel_casts(graph: Graph) -> dict[Tensor, Node]:
    """The 8-bit inputs that are only cast to float, each with that cast."""
    readers = {
        tensor: graph.only_reader(tensor) for tensor in graph.inputs if tensor.dtype in (DType.UINT8, DType.INT8)
    }
    return {
        tensor: node
        for tensor, node in readers.items()
        if node and isinstance(node.op, ops.Cast) and node.output.dtype is DType.FLOAT32
    }


def make_indices_integer(graph: Graph) -> list[str]:
    """In place. Gives the names of the inputs that changed."""
    changed = []
    for position, tensor in enumerate(graph.inputs):
        if tensor.dtype is DType.FLOAT32 and (nodes := _way_to_casts(graph, tensor)):
            moved = [tensor, *(t for node in nodes if isinstance(node.op, ops.Movement) for t in node.outputs)]
            integer = {old: replace(old, dtype=DType.INT32) for old in moved}
            graph.inputs[position] = integer[tensor]
            for node in nodes:
                inputs, outputs = ([integer.get(t, t) for t in side] for side in (node.inputs, node.outputs))
                graph.rewire(node, inputs=inputs, outputs=outputs)
            for node in nodes:
                if isinstance(node.op, ops.Cast):
                    node.op = node.op.replace(in_data_type=DType.INT32)
                    if node.output.dtype is DType.INT32:
                        graph.substitute(node, node.inputs)
            changed.append(graph.input_names[position])
    return changed


def _way_to_casts(graph: Graph, start: Tensor) -> list[Node]:
    """The nodes that see `start`, if all they do is move it and cast it to an integer; else none."""
    nodes: list[Node] = []
    pending = [start]
    while pending:
        tensor = pending.pop()
        if tensor in graph.outputs:
            return []
        for reader in graph.readers(tensor):
            if isinstance(reader.op, ops.Movement) and reader.operands == [tensor]:
                pending += reader.outputs
            elif not (isinstance(reader.op, ops.Cast) and reader.output.dtype in (DType.INT32, DType.INT64)):
                return []
            nodes.append(reader)
    return nodes
