"""Reads a file back and holds each op against its description."""

from collections.abc import Mapping
from pathlib import Path

from nnexport import flatbuffer
from nnexport.errors import ShapeError
from nnexport.files import PathLike, reading
from nnexport.graph import Target
from nnexport.ops import Opaque
from nnexport.verification.verdict import Finding, Verdict


def verify(
    model: flatbuffer.Data | PathLike,
    expect: str | None = None,
    target: str | Target = "litert",
    max_op_versions: Mapping[str, int] | None = None,
) -> Verdict:
    if not isinstance(model, flatbuffer.Data):
        with reading(Path(model)):
            return verify(Path(model).read_bytes(), expect, target, max_op_versions)
    graph = flatbuffer.with_static_shapes(flatbuffer.read_contents(model).subgraphs[0]).graph
    faults, unchecked = [], []
    for node in graph.nodes:
        if isinstance(node.op, Opaque):
            unchecked.append(Finding(node.name, node.op.code, "nnexport does not know this op"))
            continue
        try:
            if [shape for shape, _ in node.op.infer(node.inputs)] != [tensor.shape for tensor in node.outputs]:
                raise ShapeError("the results have other shapes than the inputs give")
        except ShapeError as error:
            faults.append(Finding(node.name, node.op.code, error.cause))
    return Verdict(graph, tuple(faults), tuple(unchecked))
