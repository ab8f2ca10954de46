"""Turns the inline loops, branches and variables of a module into the subgraphs and operators that a file has."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from nnexport import ops
from nnexport.analysis.regions import Region, carry_out, has_control, regions
from nnexport.graph import Constant, DType, Graph, Module, Node, Tensor


class Handle(Tensor):
    """What VAR_HANDLE gives: a variable's number, which the file types as a resource."""


def outlined(model: Graph | Module) -> list[Graph]:
    """The file's subgraphs: first one for each signature, then those that they call. The model is left alone."""
    graphs = Module.of(model).graphs
    subgraphs = list(graphs)
    # Each CALL_ONCE of the same subgraph shares one flag, so a second signature does not reset the variables.
    reads = {
        node.op: (graph, node) for graph in graphs for node in graph.nodes if isinstance(node.op, ops.ReadVariable)
    }
    if reads:
        subgraphs.append(_initializer(reads.values()))
    for index, graph in enumerate(graphs):
        if has_control(graph):
            subgraphs[index] = _Outliner(graph.copy(), subgraphs).signature(initializer=len(graphs))
    return subgraphs


def _initializer(reads: Iterable[tuple[Graph, Node]]) -> Graph:
    initializer = Graph()
    for graph, read in reads:
        for node in filter(graph.needed_for(read.inputs).__contains__, graph.nodes):
            if not initializer.producer(node.output):
                initializer.insert(node.copy())
        initializer.insert(Node(ops.Opaque(name="ASSIGN_VARIABLE"), [_handle(initializer, read), read.inputs[0]], []))
    return initializer


def _handle(graph: Graph, access: Node) -> Tensor:
    assert isinstance(access.op, ops.VariableOp)
    names = (("container", b""), ("shared_name", access.op.variable.encode()))
    op = ops.Opaque(name="VAR_HANDLE", table="VarHandleOptions", values=names)
    return graph.insert(Node(op, [], [Handle("", (), DType.INT32)])).output


def _like(tensor: Tensor) -> Tensor:
    return Tensor("", tensor.shape, tensor.dtype, tensor.quantization)


def _copy(tensor: Tensor, result: Tensor) -> Node:
    return Node(ops.Reshape(), [tensor, Constant.of(np.array(tensor.shape, np.int32))], [result])


class _Outliner:
    def __init__(self, graph: Graph, subgraphs: list[Graph]) -> None:
        self.graph, self.subgraphs = graph, subgraphs
        self.signature_names = graph.named_signature
        graph.outputs = carry_out(graph, graph.outputs)  # only a graph that was made to be observed has inner ones
        self.region_of = {end: region for region in regions(graph) for end in region.ends}
        self.positions = {node: position for position, node in enumerate(graph.nodes)}
        self.calls: dict[Region, Node] = {}

    def signature(self, initializer: int) -> Graph:
        source, result = self.graph, self.graph.blank()
        result.signature, result.inputs, result.outputs = self.signature_names, source.inputs, source.outputs
        if any(isinstance(node.op, ops.ReadVariable) for node in source.nodes):
            options = (("init_subgraph_index", initializer),)
            result.insert(Node(ops.Opaque(name="CALL_ONCE", table="CallOnceOptions", values=options), [], []))
        assignments = [node for node in source.nodes if isinstance(node.op, ops.AssignVariable)]
        nodes, _ = self._collect([*source.outputs, *(node.output for node in assignments)], None)
        read = {tensor for node in nodes for tensor in node.inputs}.union(source.outputs)
        handles: dict[object, Tensor] = {}
        for node in nodes:
            if not isinstance(node.op, ops.VariableOp):
                result.insert(node)
                continue
            handle = handles[node.op.link] = handles.get(node.op.link) or _handle(result, node)
            if isinstance(node.op, ops.ReadVariable):
                result.insert(Node(ops.Opaque(name=node.op.code), [handle], node.outputs))
                continue
            result.insert(Node(ops.Opaque(name=node.op.code), [handle, node.inputs[1]], []))
            if node.output in read:
                result.insert(_copy(node.inputs[1], node.output))
        return result

    def _collect(self, results: Iterable[Tensor], region: Region | None) -> tuple[list[Node], list[Tensor]]:
        """The ops that compute `results` within `region`, each inner region as one, and what they read from outside."""
        found: dict[Node, int] = {}
        captured: list[Tensor] = []
        pending, seen = list(results), {start.output for start in region.starts} if region else set()
        while pending:
            if (tensor := pending.pop()) in seen or isinstance(tensor, Constant):
                continue
            seen.add(tensor)
            source = self.graph.producer(tensor)
            # Weights that are only widened stay with their reader, which saves copying them in each iteration.
            is_weight = source and isinstance(source.op, ops.Dequantize) and isinstance(source.inputs[0], Constant)
            if region and tensor not in region.inside and not is_weight:
                captured.append(tensor)
            elif source:
                if source in self.region_of:
                    node = self._call(self.region_of[source])
                    source = self.region_of[source].ends[-1]
                else:
                    node = _copy(source.inputs[0], tensor) if isinstance(source.op, ops.RegionStart) else source
                found[node] = self.positions[source]
                pending += () if isinstance(node.op, ops.ReadVariable) else node.inputs
        return [node.copy() for node in sorted(found, key=found.__getitem__)], captured

    def _call(self, region: Region) -> Node:
        if region not in self.calls:
            self.calls[region] = self._while(region) if region.is_loop else self._if(region)
        return self.calls[region]

    def _while(self, loop: Region) -> Node:
        """What the loop reads from outside becomes further carried values, which the body hands on unchanged."""
        by_link = {start.op.link: start for start in loop.starts}
        starts, updated = [by_link[end.op.link] for end in loop.ends], [end.inputs[1] for end in loop.ends]
        (test, tested), (body, used) = self._collect([loop.condition], loop), self._collect(updated, loop)
        captured = list(dict.fromkeys([*tested, *used]))
        inputs = [*(start.output for start in starts), *captured]
        options = (
            ("cond_subgraph_index", self._add(inputs, test, [loop.condition])),
            ("body_subgraph_index", self._add(inputs, body, updated, captured)),
        )
        return Node(
            ops.Opaque(name="WHILE", table="WhileOptions", values=options),
            [*(start.inputs[0] for start in starts), *captured],
            [*(end.output for end in loop.ends), *(replace(tensor, name="") for tensor in captured)],
        )

    def _if(self, branch: Region) -> Node:
        """A constant result becomes a further operand.

        Without XNNPACK, LiteRT computes a copy of a constant once, into memory of its own. If that is a result of
        the branch, it later frees the caller's tensor instead, which corrupts the heap.
        """
        sides = [[end.inputs[side] for end in branch.ends] for side in (0, 1)]
        parts = [self._collect(results, branch) for results in sides]
        passed: dict[Tensor, Tensor] = {t: _like(t) for results in sides for t in results if isinstance(t, Constant)}
        sides = [[passed.get(tensor, tensor) for tensor in results] for results in sides]
        captured = list(dict.fromkeys(tensor for _, used in parts for tensor in used))
        inputs = [*(start.output for start in branch.starts), *captured, *passed.values()]
        indices = [self._add(inputs, nodes, results) for (nodes, _), results in zip(parts, sides)]
        options = tuple(zip(("then_subgraph_index", "else_subgraph_index"), indices))
        return Node(
            ops.Opaque(name="IF", table="IfOptions", values=options),
            [branch.condition, *(start.inputs[0] for start in branch.starts), *captured, *passed],
            [end.output for end in branch.ends],
        )

    def _add(
        self, inputs: list[Tensor], nodes: list[Node], results: list[Tensor], handed_on: Sequence[Tensor] = ()
    ) -> int:
        """Add a subgraph, and give its number.

        LiteRT lets a result share memory with the caller's tensors. So one that is an input, a constant or another
        result gets a copy of its own.
        """
        graph = Graph(inputs)
        for node in nodes:
            graph.insert(node)
        for tensor in results:
            if tensor in graph.outputs or not graph.producer(tensor):
                tensor = graph.insert(_copy(tensor, _like(tensor))).output
            graph.outputs.append(tensor)
        graph.outputs += handed_on
        self.subgraphs.append(graph)
        return len(self.subgraphs) - 1
