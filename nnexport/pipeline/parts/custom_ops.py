"""Takes custom ops out of a graph so that the rest can be run, and puts them back untouched."""

from typing import NamedTuple

from nnexport import ops
from nnexport.analysis.regions import has_control, inner_tensors
from nnexport.analysis.subgraphs import subgraph
from nnexport.errors import NotSupportedError
from nnexport.graph import Constant, DType, Graph, Node, Signature, Tensor
from nnexport.ops.opaque import DETECTION
from nnexport.runtime import Runner


class Detached(NamedTuple):
    """A graph as the ops that are set aside and the rest.

        x -> A -> a -> CUSTOM -> c -> B -> y    leaves    x -> A -> a  and  c -> B -> y

    Where the rest must be calibrated, B is set aside too, unless Micro can be run to see what c holds.
    """

    source: Graph
    aside: list[Node]
    rest: Graph  # with further inputs and outputs where it meets the others

    @property
    def fed(self) -> list[Tensor]:
        """The inputs of the rest that the ops which were set aside compute."""
        return [tensor for tensor in self.rest.inputs if tensor not in self.source.inputs]

    def rejoined(self, built: Graph) -> Graph:
        """`built` is what `rest` has become. The ops that were set aside still read the types that they did."""
        whole, source = built.copy(), self.source
        new = dict(zip([*self.rest.inputs, *self.rest.outputs], [*built.inputs, *built.outputs]))
        read, fed = dict(new), self.fed
        for tensor in dict.fromkeys(tensor for node in self.aside for tensor in (*node.inputs, *node.outputs)):
            if tensor in new and new[tensor].dtype is not tensor.dtype:
                read[tensor] = real = Tensor(whole.unique_name(f"{tensor.name}:{tensor.dtype}"), tensor.shape)
                if tensor in fed:
                    whole.insert(Node(ops.Quantize(), [real], [new[tensor]], (tensor.name,)))
                else:
                    whole.insert(Node(ops.Dequantize(), [new[tensor]], [real], (tensor.name,)))
        for node in self.aside:
            inputs, outputs = ([read.get(t, t) for t in side] for side in (node.inputs, node.outputs))
            whole.insert(Node(node.op, inputs, outputs, node.layers))
        whole.inputs, whole.outputs = ([new.get(t, t) for t in side] for side in (source.inputs, source.outputs))
        whole.signature = source.named_signature
        return whole


def unrunnable_nodes(graph: Graph) -> list[Node]:
    """The custom ops that LiteRT has no kernel for. Only loading one can tell."""
    custom = _custom_nodes(graph)
    refused = set()
    for code, node in {node.op.code: node for node in custom}.items():
        try:
            Runner(subgraph([node], node.outputs))
        except NotSupportedError:
            refused.add(code)
    return [node for node in custom if node.op.code in refused]


def final_nodes(graph: Graph) -> list[Node]:
    """The ops that select among results and that no weighted op follows, as in a detector's post-processing.

    Its results are ranked and cut off, so a small error reorders them. What it reads is what shows the damage.
    """
    selecting = [node for node in graph.nodes if isinstance(node.op, ops.Opaque) and node.op.selects_results]
    return [
        node for node in selecting if (node.op.code == DETECTION or not has_control(graph)) and _is_final(graph, node)
    ]


def detach(graph: Graph, nodes: list[Node], with_dependents: bool) -> Detached:
    shapeless = any(not tensor.shape or getattr(node.op, "open_axes", ()) for node in nodes for tensor in node.outputs)
    aside = _with_dependents(graph, nodes) if with_dependents or shapeless else nodes
    inside = inner_tensors(graph)
    if any(isinstance(node.op, ops.Marker) or node.output in inside for node in aside):
        aside = graph.nodes  # a loop or a variable cannot be cut in two
    return _without(graph, aside, graph.inputs)


def detach_inner(graph: Graph, nodes: list[Node]) -> Detached:
    """Keeps in the rest what lies between `nodes` and later weighted ops, from where its values are real numbers."""
    aside = {*nodes, *_with_dependents(graph, [node for node in nodes if _is_final(graph, node)])}
    for node in graph.nodes:
        if any(graph.producer(tensor) in aside and tensor.dtype is not DType.FLOAT32 for tensor in node.inputs):
            aside.add(node)
    inputs = [tensor for tensor in graph.inputs if not aside.issuperset(graph.readers(tensor))]
    return _without(graph, [node for node in graph.nodes if node in aside], inputs)


def _without(graph: Graph, aside: list[Node], own_inputs: list[Tensor]) -> Detached:
    rest = graph.copy()
    for original, node in zip(graph.nodes, rest.nodes):
        if original in aside:
            rest.remove(node)
    rest.inputs = own_inputs + [tensor for node in aside for tensor in node.outputs if rest.readers(tensor)]
    wanted = dict.fromkeys([*graph.outputs, *(tensor for node in aside for tensor in node.inputs)])
    rest.outputs = [tensor for tensor in wanted if rest.producer(tensor)]
    names = dict(zip([*graph.inputs, *graph.outputs], [*graph.input_names, *graph.output_names]))
    inputs, outputs = (tuple(names.get(t, t.name) for t in side) for side in (rest.inputs, rest.outputs))
    rest.signature = Signature(graph.named_signature.key, inputs, outputs)
    return Detached(graph, aside, rest)


def _custom_nodes(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if isinstance(node.op, ops.Opaque) and node.op.custom]


def _is_final(graph: Graph, node: Node) -> bool:
    return not any(isinstance(later.op, ops.WeightedOp) for later in _with_dependents(graph, [node]))


def _with_dependents(graph: Graph, nodes: list[Node]) -> list[Node]:
    found = set(nodes)
    for node in graph.nodes:
        if any(graph.producer(tensor) in found for tensor in node.inputs if not isinstance(tensor, Constant)):
            found.add(node)
    return [node for node in graph.nodes if node in found]
