"""What the ops that read an input tell about it."""

from collections.abc import Callable, Iterator

from nnexport import ops
from nnexport.graph import Graph, Node, Tensor


def batch_size(graph: Graph) -> int:
    """The length of the leading axis that all inputs and outputs share; 1 if they have no such axis."""
    leading = {tensor.shape[:1] for tensor in (*graph.inputs, *graph.outputs)}
    shared = len(leading) == 1 and () not in leading and any(tensor.rank > 1 for tensor in graph.inputs)
    return max(1, graph.inputs[0].shape[0]) if shared else 1


def channel_axes(graph: Graph, tensor: Tensor) -> tuple[int, ...]:
    """The axes that may hold the channels of an input, likeliest first. They count from the end."""
    if tensor.rank < 3:
        return (-1,)
    first = 1 - tensor.rank if tensor.rank > 3 or batch_size(graph) == tensor.shape[0] else -3

    def keeps_axes(node: Node) -> bool:
        return isinstance(node.op, ops.Elementwise | ops.Quantize | ops.Dequantize | ops.Cast | ops.Pad)

    for _, reader in _first_readers(graph, tensor, keeps_axes):
        if isinstance(reader.op, ops.Transpose) and (order := getattr(reader.inputs[1], "data", None)) is not None:
            return (int(order[-1]) % len(order) - len(order), -1)
        if isinstance(reader.op, ops.Conv2D | ops.DepthwiseConv2D | ops.TransposeConv | ops.Pool2D):
            return (-1,)
    return (-1, first)


def table_rows(graph: Graph, tensor: Tensor) -> int | None:
    """For an input that is used only as indices, the rows of the largest table that it looks up."""

    def keeps_values(node: Node) -> bool:
        return isinstance(node.op, ops.Movement | ops.Cast) and not isinstance(node.op, ops.Gather)

    rows = 0
    for read, reader in _first_readers(graph, tensor, keeps_values):
        if not isinstance(reader.op, ops.Gather) or read is reader.inputs[0]:
            return None
        rows = max(rows, reader.inputs[0].shape[reader.op.axis])
    return rows or None


def _first_readers(graph: Graph, start: Tensor, passes_on: Callable[[Node], bool]) -> Iterator[tuple[Tensor, Node]]:
    """The nodes that do more with `start` than pass it on, each with the tensor in which it arrives."""
    pending, seen = [start], {start}
    while pending:
        tensor = pending.pop()
        for reader in graph.readers(tensor):
            if passes_on(reader):
                pending += [result for result in reader.outputs if result not in seen]
                seen.update(reader.outputs)
            else:
                yield tensor, reader
