"""What the ops that read a model's input tell about it: its batch, its channels, and whether it holds indices."""

from nnexport import ops
from nnexport.analysis.walks import Read, reads_of
from nnexport.graph import Constant, DType, Graph, Node, Shape, Tensor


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

    def keeps_axes(node: Node, _: Tensor) -> bool:
        return isinstance(node.op, ops.Elementwise | ops.Conversion | ops.Cast | ops.Pad)

    for _, reader, _ in reads_of(graph, tensor, keeps_axes):
        if isinstance(reader.op, ops.Transpose) and (order := getattr(reader.inputs[1], "data", None)) is not None:
            return (int(order[-1]) % len(order) - len(order), -1)
        if isinstance(reader.op, ops.Conv2D | ops.DepthwiseConv2D | ops.TransposeConv | ops.Pool2D):
            return (-1,)
    return (-1, first)


def table_rows(graph: Graph, tensor: Tensor) -> int | None:
    """For an input that is used only as indices, the rows of the largest table that it looks up.

    A value at or above this is out of range for every table, so data that holds one is certainly wrong.
    """

    def keeps_values(node: Node, _: Tensor) -> bool:
        return isinstance(node.op, ops.Movement | ops.Cast) and not node.op.index_bounds(node)

    lengths = [_lengths_indexed(read) for read in reads_of(graph, tensor, keeps_values) if not read.passes_on]
    return max(map(max, lengths)) if lengths and all(lengths) else None


def index_limit(graph: Graph, tensor: Tensor) -> int | None:
    """The rows of the smallest table that the input's values reach as indices, even by way of arithmetic.

    Made-up inputs stay below this, so that no lookup fails. For integers that reach no table, it is the number of
    classes of their one-hot encoding, so that each class is tried. Else None.
    """

    def feeds_result(node: Node, read: Tensor) -> bool:
        return isinstance(node.op, ops.Movement | ops.Elementwise | ops.Cast) and read in node.operands

    reads = list(reads_of(graph, tensor, feeds_result))
    lengths = [length for read in reads for length in _lengths_indexed(read)]
    if not lengths and tensor.dtype is not DType.FLOAT32:
        tables = [x for read in reads if isinstance(read.reader.op, ops.Equal) for x in read.reader.inputs]
        lengths = [x.size for x in tables if _lists_classes(x)]
    return min(lengths, default=None)


def path_to_integer_casts(graph: Graph, tensor: Tensor) -> list[Node]:
    """The nodes that see a float input, if all that they do is move it and cast it to an integer; else none.

    Such an input holds whole numbers in a float type, as the input of a Keras embedding does. It may also be compared
    with a whole number, as that embedding's mask does.
    """

    def only_moves(node: Node, read: Tensor) -> bool:
        return isinstance(node.op, ops.Movement) and node.operands == [read]

    def casts_to_integer(node: Node) -> bool:
        return isinstance(node.op, ops.Cast) and node.output.dtype in (DType.INT32, DType.INT64)

    def compares_with_whole(read: Read) -> bool:
        others = [other for other in read.reader.inputs if other is not read.tensor]
        return isinstance(read.reader.op, ops.Comparison) and all(map(_holds_int32, others))

    reads = list(reads_of(graph, tensor, only_moves))
    uses = [read.reader for read in reads if not read.passes_on and not compares_with_whole(read)]
    moved = {tensor, *(result for read in reads if read.passes_on for result in read.reader.outputs)}
    if moved.isdisjoint(graph.outputs) and uses and all(map(casts_to_integer, uses)):
        return [read.reader for read in reads]
    return []


def pixel_casts(graph: Graph) -> dict[Tensor, Node]:
    """The 8-bit inputs that are only cast to float, each with that cast. A scale of 1 holds such values exactly."""
    readers = {
        tensor: graph.only_reader(tensor) for tensor in graph.inputs if tensor.dtype in (DType.UINT8, DType.INT8)
    }
    return {
        tensor: node
        for tensor, node in readers.items()
        if node and isinstance(node.op, ops.Cast) and node.output.dtype is DType.FLOAT32
    }


def _lists_classes(tensor: Tensor) -> bool:
    return isinstance(tensor, Constant) and tensor.size > 1 and tensor.data.ravel().tolist() == [*range(tensor.size)]


def _holds_int32(tensor: Tensor) -> bool:
    return isinstance(tensor, Constant) and bool((abs(tensor.data) < 2**31).all() and not (tensor.data % 1).any())


def _lengths_indexed(read: Read) -> Shape:
    """The lengths of the table's axes, if this read takes the tensor as indices into one."""
    return read.reader.op.index_bounds(read.reader).get(read.tensor, ())
