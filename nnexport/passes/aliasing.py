"""Works around a fault in LiteRT's memory planner, which can let an op overwrite values that are still needed.

A RESHAPE shares its operand's memory, and ADD, MUL and the like write over theirs. Before allowing that, the planner
counts the readers of the first and the last tensor in the shared memory, but not of those in between.
"""

from collections import Counter

from nnexport import ops
from nnexport.graph import Constant, Graph, Node, Tensor
from nnexport.passes.rewriting import indices


def guard_shared_memory(graph: Graph) -> None:
    """Give each op that could overwrite another's operand a copy to work on. The graph may be quantized."""
    reads = Counter([*graph.outputs, *(tensor for node in graph.nodes for tensor in node.inputs)])
    exposed: set[Tensor] = set()  # views of a tensor whose other readers the planner may overlook
    for node in graph.nodes:
        if not node.op.reuses_memory:
            continue
        if isinstance(node.op, ops.Movement):
            source = node.inputs[0]
            producer = graph.producer(source)
            if source in exposed or (reads[source] > 1 and producer and producer.op.reuses_memory):
                exposed.add(node.output)
            continue
        for index, operand in enumerate(node.inputs):
            if operand in exposed and reads[operand] == 1 and operand.size == node.output.size:
                graph.set_input(node, index, _copy(graph, operand, node))


def _copy(graph: Graph, tensor: Tensor, reader: Node) -> Tensor:
    copy = Tensor(graph.unique_name(f"{tensor.name}:copy"), tensor.shape, tensor.dtype, tensor.quantization)
    whole = [Constant.of(indices(values)) for values in ([0] * tensor.rank, tensor.shape)]
    return graph.insert(Node(ops.Slice(), [tensor, *whole], [copy], reader.layers)).output
